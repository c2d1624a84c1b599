"""Is hvbench the fastest way to train these models on these CPUs? Each part holds it against its peers.

A part keeps its finished measurements in FOLDER, so it goes on where it was interrupted; after changing the code, add
--again. FOLDER/speed.md shows all parts that have run. The exit status says if this call's parts met their targets.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.speed.page import PartResult, page_text, this_machine, write_result
from benchmarks.speed.part import Options, Part
from benchmarks.speed.parts import deep_mnist, first_step, hosts, monitoring, to_target, transformer, wait_free
from benchmarks.speed.store import Store
from hvbench.config.run import ExchangeConfig
from hvbench.errors import UserError
from hvbench.terminal import say

PARTS = (
    deep_mnist.ONE_HOST,
    deep_mnist.TWO_HOSTS,
    to_target.PART,
    transformer.FLOAT32,
    transformer.BFLOAT16,
    first_step.PART,
    wait_free.PART,
    monitoring.PART,
    hosts.PART,
)


def run_part(part: Part, folder: Path, options: Options, again: bool) -> PartResult:
    say(f"Part {part.name}")
    machine = this_machine()
    conditions = part.conditions(options)
    store = Store(folder / part.name)
    store.claim(f"{conditions}, on {machine}", again)
    findings = part.measure(store, options)
    result = PartResult(
        findings=findings, machine=machine, conditions=conditions, commits=store.commits, duration_s=store.duration_s
    )
    write_result(folder, part, result)
    return result


def main(folder: Path, names: list[str] | None, options: Options, again: bool) -> bool:
    """Runs the named parts, or else all that can run here. Returns whether they met their targets."""
    parts = []
    for part in PARTS:
        if names is not None and part.name not in names:
            continue
        obstacle = part.obstacle(options)
        if obstacle is None:
            parts.append(part)
        elif names is None:
            say(f"Leaving out {part.name}. {obstacle}")
        else:
            raise UserError(f"The part {part.name} cannot run. {obstacle}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        results = [run_part(part, folder, options, again) for part in parts]
    finally:
        text = page_text(folder, PARTS)
        (folder / "speed.md").write_text(text)
    say(text)
    return all(result.meets_its_targets for result in results)


def _absolute(text: str) -> Path:
    return Path(text).resolve()


def _two_or_more(text: str) -> int:
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError("it must be a whole number, 2 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("folder", type=_absolute, metavar="FOLDER")
    add("--part", action="append", choices=[part.name for part in PARTS], help="may be repeated; default: all")
    add("--page-only", action="store_true", help="measure nothing, and only write the page")
    add("--again", action="store_true", help="forget what these parts have measured")
    add("--multi30k", type=_absolute, metavar="PATH", help="default: synthetic text")
    add("--mnist", type=_absolute, metavar="PATH", help="default: synthetic digits")
    add("--steps", type=_two_or_more, default=20, help="timed steps of a transformer-base peer; default: %(default)s")
    add("--seeds", type=_two_or_more, default=3, help="in to-target; default: %(default)s")
    add("--every-steps", type=_two_or_more, default=5, help="local steps in to-target; default: %(default)s")
    rank = ExchangeConfig().power_sgd_rank
    add("--power-sgd-rank", type=int, default=rank, help="in to-target; default: %(default)s")
    return parser


if __name__ == "__main__":
    parser = _parser()
    given = parser.parse_args()
    options = Options(given.multi30k, given.mnist, given.steps, given.seeds, given.power_sgd_rank, given.every_steps)
    try:
        sys.exit(not main(given.folder, [] if given.page_only else given.part, options, given.again))
    except UserError as error:
        parser.error(str(error))
