"""Is hvbench the fastest way to train these models on these CPUs? It runs in turns with each peer, on two ranks.

Finished measurements in FOLDER are kept, so an interrupted benchmark goes on where it was; after changing the code,
take a new folder. The result is FOLDER/speed.md, and the exit status says whether the measured targets were met.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import judged
from benchmarks.speed import programs
from benchmarks.speed.measurements import Measurer, Pace
from benchmarks.speed.page import Page
from benchmarks.speed.programs import Workload
from benchmarks.speed.turns import Program
from hvbench import __version__, units
from hvbench.errors import UserError
from hvbench.host.hardware import bfloat16_is_fast, cpu_flags, cpu_name
from hvbench.install.toolchain import package_version
from hvbench.lab.cluster import require_lab
from hvbench.terminal import say

_TEXT_PEERS = ("horovod", "ddp+our_batches", "ddp", "multi_worker+our_batches", "multi_worker", "matmul")
_BFLOAT16_PEERS = ("horovod", "ddp+our_batches+bfloat16", "matmul+bfloat16")


def _peers(workload: Workload, keys: tuple[str, ...]) -> dict[str, Callable[[Path], Program]]:
    """A key is the peer's name, and its options after plus signs."""
    peers = {}
    for key in keys:
        name, *options = key.split("+")
        precision = "bfloat16" if "bfloat16" in options else "float32"
        if name == "matmul":
            peers[key] = functools.partial(programs.matmul, precision=precision)
        elif name != "ddp" or package_version("torch"):
            peers[key] = functools.partial(
                workload.peer, name=name, our_batches="our_batches" in options, precision=precision
            )
    return peers


def _transformer(base: Measurer, page: Page) -> dict:
    results = base.against_peers("float32", _peers(base.workload, _TEXT_PEERS))
    page.add_peers("transformer-base in float32, 128 pairs a rank", "target tokens", results)
    page.at_least("transformer-base, times plain Horovod", results["horovod"], 2.5)
    page.at_least("Times PyTorch DDP on the same batches", results.get("ddp+our_batches"), 1.5)
    page.at_least("Share of matrix-multiply speed", results["matmul"], 0.6, results["matmul"]["flops_per_work"])
    ours, theirs = max(own["peak_bytes"][0] for own in results.values()), results["horovod"]["peak_bytes"][1]
    page.targets.append(
        (f"Peak memory: at most plain Horovod's {units.size(theirs)}", units.size(ours), judged(ours <= theirs))
    )
    halved = {}
    if bfloat16_is_fast(cpu_flags()):
        halved = base.against_peers("bfloat16", _peers(base.workload, _BFLOAT16_PEERS))
        page.add_peers("transformer-base with hvbench in bfloat16", "target tokens", halved)
    page.at_least("In bfloat16, where the CPU has it, times plain Horovod", halved.get("horovod"), 4)
    page.at_least("In bfloat16, times PyTorch DDP in bfloat16", halved.get("ddp+our_batches+bfloat16"), 1.5)
    return results["horovod"]


def _claim(folder: Path, conditions: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if (file := folder / "conditions").exists() and file.read_text() != conditions:
        raise UserError(f"{folder} holds measurements of {file.read_text()}. Choose another folder.")
    file.write_text(conditions)


def _has_lab() -> bool:
    try:
        require_lab()
    except UserError as error:
        say(f"Leaving out the capped link. {error}")
        return False
    return True


def main(folder: Path, multi30k: Path | None, mnist: Path | None, steps: int) -> bool:
    _claim(folder, f"{cpu_name()}, hvbench {__version__}, {multi30k=!s}, {mnist=!s}, {steps=}")
    if not package_version("torch"):
        say('Leaving out PyTorch DDP. To add it: pip install ".[torch]"')
    text = {"data.path": str(multi30k.resolve())} if multi30k else {"data.synthetic_length": 14}
    base = Measurer(folder, Workload("transformer-base", text | {"batch.size": 128}), Pace(1, steps, 0, False))
    images = {"data.path": str(mnist.resolve())} if mnist else {}
    digits = Measurer(folder, Workload("deep-mnist", images), Pace(20, 10, 4 * steps, True))
    for measurer in (base, digits):  # Prepares the data, or refuses it, before anything is timed.
        measurer.workload.work_in_step(1000)

    page = Page()
    uncapped = [(base, _transformer(base, page))]
    results = digits.against_peers("float32", _peers(digits.workload, ("horovod", "multi_worker", "ddp")))
    page.add_peers("Deep MNIST in float32, 50 images a rank", "images", results)
    page.at_least("Deep MNIST, times plain Horovod", results["horovod"], 1.3)
    uncapped.append((digits, results["horovod"]))
    capped = {own.workload.preset: own.on_a_capped_link(result) for own, result in uncapped} if _has_lab() else {}
    for own, _ in uncapped:
        preset = own.workload.preset
        page.at_least(
            f"Wait-free on a capped link, times vanilla, {preset}", capped.get(preset, {}).get("wait_free"), 1.2
        )
    if capped:
        page.add_links(capped)
        page.add_timeline(digits.overlap_in_timeline(capped["deep-mnist"]["wait_free"]["link_mbit"]))
    page.add_monitoring(digits.cost_of_monitoring())
    (folder / "speed.md").write_text(result := page.text(data_is_synthetic=not (multi30k and mnist)))
    say(result)
    return all(met in ("yes", "") for *_, met in page.targets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--multi30k", type=Path, metavar="PATH", help="default: synthetic text")
    parser.add_argument("--mnist", type=Path, metavar="PATH", help="default: synthetic digits")
    parser.add_argument("--steps", type=int, default=4, help="timed steps of each transformer peer; default: 4")
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("an interval needs --steps 2 or more")
    try:
        sys.exit(not main(arguments.folder.resolve(), arguments.multi30k, arguments.mnist, arguments.steps))
    except UserError as error:
        parser.error(str(error))
