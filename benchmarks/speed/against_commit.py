"""Did a change slow training down? This tree trains in turns with an earlier commit, on two ranks and synthetic data.

Usage: python -m benchmarks.speed.against_commit COMMIT SCRATCH_FOLDER [--seconds 30]
"""

import argparse
import dataclasses
import shutil
import sys
from pathlib import Path

from benchmarks.common import markdown_table
from benchmarks.long_run import ROOT, Tree, unpacked
from benchmarks.speed.programs import RANKS, Workload
from benchmarks.speed.turns import Program, race, warmed_up
from hvbench.launch.commands import python_module
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_training

_WORKLOADS = (Workload("deep-mnist", {}), Workload("transformer-tiny", {"batch.tokens": 512}))
_WARM_UP_STEPS = 15
_LEAST_STEPS = 20


def _program(tree: Tree, workload: Workload, run: Path) -> Program:
    """The workload with the code of a tree, under this tree's launcher.

    Under horovodrun, the ranks of some commits stop when they wake from a suspension.
    """
    shutil.rmtree(run, ignore_errors=True)
    program = workload.hvbench(run, {})
    train = program.command[program.command.index("train") :]
    rank = ["env", f"PYTHONPATH={tree.path}", *python_module("hvbench", *train)]
    command = python_module("hvbench.launch", "--gloo", "-np", RANKS, *rank)
    return dataclasses.replace(program, name=tree.name, command=command)


def _row(workload: Workload, earlier: Tree, scratch: Path, seconds: float) -> list[str]:
    runs = [scratch / f"{workload.preset}-{name}" for name in ("now", "earlier")]
    ours = _program(Tree("this tree", ROOT), workload, runs[0])
    theirs = _program(earlier, workload, runs[1])
    with (
        warmed_up(ours, runs[0].with_suffix(".log"), _WARM_UP_STEPS) as now,
        warmed_up(theirs, runs[1].with_suffix(".log"), _WARM_UP_STEPS) as before,
    ):
        result = race(now, before, _LEAST_STEPS, seconds, whole_steps=True)
    kernels = {last_training(RunDirectory(run)).kernels for run in runs}
    if len(kernels) > 1:
        sys.exit(f"The two trees trained with different kernels. Run `hvbench setup` from {earlier.path} first.")
    return [workload.preset, f"{result.ratio:.3f}", f"{result.low:.3f} to {result.high:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("scratch", type=lambda text: Path(text).resolve())
    parser.add_argument("--seconds", type=float, default=30.0, help="How long each tree trains each preset.")
    options = parser.parse_args()
    earlier = unpacked(options.commit, options.scratch)
    rows = [_row(workload, earlier, options.scratch, options.seconds) for workload in _WORKLOADS]
    print(markdown_table(["Preset", f"Speed over that of {options.commit}", "95% interval"], rows))


if __name__ == "__main__":
    main()
