"""Times the report of a 26-hour run and of 1,024 ranks, and the import of a CSV of 200 MB. The inputs are generated.

Usage: python -m benchmarks.long_run SCRATCH_FOLDER [--against COMMIT] [--repeats 3] [--only CASE]...

It needs 2 GB in the folder. With --against, an earlier commit takes turns with this tree on the same inputs.
The case 260-hours runs only if it is named, and needs 7 GB more there and 12 GB of memory.
The exit status says whether this tree met the targets.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import markdown_table
from benchmarks.generated_logs import PRESET, Shape, write_query_log, write_run
from benchmarks.large_corpus import HVBENCH

ROOT = Path(__file__).resolve().parents[1]
CSV_BYTES = 200_000_000
MAX_PAGE_BYTES = 5e6
_PRINT_CONFIG = f"""
import json
from hvbench.config.load import flatten, load_config
print(json.dumps(flatten(load_config("{PRESET}").model_dump())))
"""


class Case(NamedTuple):
    name: str
    shape: Shape | None
    """The run to report on, or None to import the CSV."""
    target_s: float
    max_memory_bytes: float


CASES = [
    Case("26-hours", Shape(steps=52_000, ranks=4, hosts=2), target_s=5, max_memory_bytes=1e9),
    Case("1024-ranks", Shape(steps=100, ranks=1024, hosts=128), target_s=10, max_memory_bytes=1e9),
    Case("200-MB-csv", None, target_s=10, max_memory_bytes=1e9),
    Case("260-hours", Shape(steps=520_000, ranks=4, hosts=2), target_s=60, max_memory_bytes=1e10),
]
USUAL_CASES = [case.name for case in CASES[:3]]


class Tree(NamedTuple):
    """A version of hvbench, to be run from its source."""

    name: str
    path: Path

    @property
    def environment(self) -> dict[str, str]:
        # Both trees keep their byte code, so that neither is timed while it compiles.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        return inherited | {"PYTHONPATH": str(self.path)}


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    memory_bytes: int


def unpacked(commit: str, scratch: Path) -> Tree:
    full_name = subprocess.check_output(["git", "rev-parse", "--verify", commit], cwd=ROOT, text=True).strip()
    path = scratch / f"tree-{full_name[:12]}"
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", full_name, "hvbench", "configs", "monitors"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", path], input=archive, check=True)
    # An installation maps these two packages to folders outside hvbench.
    (path / "hvbench/presets").symlink_to("../configs")
    (path / "hvbench/profiles").symlink_to("../monitors")
    return Tree(commit, path)


def generated_input(case: Case, oldest: Tree, scratch: Path) -> Path:
    """The case's input, which is kept for the next time. A run has the oldest tree's config, which both can read."""
    path = scratch / f"{case.name}-for-{oldest.path.name}"
    if path.exists():
        return path
    print(f"Generating {case.name}", file=sys.stderr, flush=True)
    partial = path.with_suffix(".partial")
    if case.shape is None:
        _in_another_process(write_query_log, partial, CSV_BYTES)
    else:
        config = subprocess.check_output([sys.executable, "-c", _PRINT_CONFIG], cwd=scratch, env=oldest.environment)
        _in_another_process(write_run, partial, case.shape, json.loads(config))
    return partial.rename(path)


def _in_another_process(function: Callable[..., None], *arguments: Any) -> None:
    """Calls the function apart from this process, whose peak memory the timed commands would inherit."""
    with multiprocessing.Pool(1) as pool:
        pool.apply(function, arguments)


def _remove_report(run: Path) -> None:
    """This tree would refuse to replace a report that an earlier one has written over its own."""
    shutil.rmtree(run / "report-plots", ignore_errors=True)
    for file in run.glob("report.*"):
        file.unlink()


def timed(case: Case, tree: Tree, path: Path) -> Usage:
    arguments = ["report", path]
    if case.shape is None:
        imported = path.with_name("imported")
        shutil.rmtree(imported, ignore_errors=True)
        arguments = ["import", path, "--run-dir", imported]
    else:
        _remove_report(path)
    started_s = time.monotonic()
    process = subprocess.Popen([*HVBENCH, *arguments], cwd=path.parent, env=tree.environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall_s = time.monotonic() - started_s
    if status != 0:
        sys.exit(f"{case.name} failed with {tree.name}.")
    if case.shape and (path / "report.html").stat().st_size > MAX_PAGE_BYTES:
        sys.exit(f"The page of {case.name} is larger than {MAX_PAGE_BYTES:,.0f} bytes with {tree.name}.")
    return Usage(wall_s, cpu_s=usage.ru_utime + usage.ru_stime, memory_bytes=usage.ru_maxrss * 1024)


def in_turns(case: Case, trees: list[Tree], path: Path, repeats: int) -> dict[Tree, list[Usage]]:
    """Times every tree in each round, in alternating order, so that a slow spell of the machine favours none."""
    usages: dict[Tree, list[Usage]] = {tree: [] for tree in trees}
    for repeat in range(repeats):
        for tree in reversed(trees) if repeat % 2 else trees:
            usage = timed(case, tree, path)
            print(f"{case.name}, {tree.name}: {usage.wall_s:.1f} s", file=sys.stderr, flush=True)
            usages[tree].append(usage)
    return usages


def with_range(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def rows_of(case: Case, usages: dict[Tree, list[Usage]]) -> list[list[str]]:
    """A row for each tree, and one for the ratios of this tree to the earlier one, round by round."""
    rows = []
    for tree, rounds in usages.items():
        wall = with_range([usage.wall_s for usage in rounds], 1)
        cpu = with_range([usage.cpu_s for usage in rounds], 1)
        memory = with_range([usage.memory_bytes / 1e6 for usage in rounds], 0)
        rows.append([case.name, tree.name, wall, cpu, memory])
    if len(usages) == 2:
        pairs = list(zip(*usages.values(), strict=True))
        wall = with_range([now.wall_s / before.wall_s for now, before in pairs], 2)
        cpu = with_range([now.cpu_s / before.cpu_s for now, before in pairs], 2)
        memory = with_range([now.memory_bytes / before.memory_bytes for now, before in pairs], 2)
        rows.append([case.name, "ratio", wall, cpu, memory])
    return rows


def meets_targets(case: Case, rounds: list[Usage]) -> bool:
    is_fast = statistics.median(usage.wall_s for usage in rounds) <= case.target_s
    return is_fast and max(usage.memory_bytes for usage in rounds) <= case.max_memory_bytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", choices=[case.name for case in CASES])
    options = parser.parse_args()
    scratch = options.scratch.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    this_tree = Tree("this tree", ROOT)
    trees = [this_tree]
    if options.against:
        trees.append(unpacked(options.against, scratch))
    for tree in trees:
        subprocess.run([sys.executable, "-m", "compileall", "-q", tree.path / "hvbench"], check=True)

    rows = []
    missed = []
    for case in CASES:
        if case.name in (options.only or USUAL_CASES):
            usages = in_turns(case, trees, generated_input(case, trees[-1], scratch), options.repeats)
            rows += rows_of(case, usages)
            if not meets_targets(case, usages[this_tree]):
                missed.append(f"{case.name} ({case.target_s} s and {case.max_memory_bytes / 1e9:g} GB)")
    print(f"Medians and ranges of {options.repeats} rounds:\n")
    print(markdown_table(["Case", "Tree", "Seconds", "CPU seconds", "Peak memory, MB"], rows))
    if missed:
        print(f"\nMissed the targets of {', '.join(missed)}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
