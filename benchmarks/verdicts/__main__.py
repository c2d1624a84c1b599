"""Are the verdicts right, and the predictions? Real runs on two lab hosts, with faults applied from outside.

Usage, as root on an idle machine: python -m benchmarks.verdicts FOLDER [--no-turns]

FOLDER must be on a disk. Finished runs in it are kept, so an interrupted benchmark goes on where it was. A run is
judged by `hvbench report`, which is given its run directory and nothing else. The result is FOLDER/verdicts.md, and
the exit status says whether the targets were met. --no-turns leaves out the runs that train in turns.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.large_corpus import HVBENCH, write_corpus
from benchmarks.verdicts.cases import CASES, WORKLOADS
from benchmarks.verdicts.in_turns import GROUPS, record_group, turn_folder
from benchmarks.verdicts.inside import lab_command, run_folder
from benchmarks.verdicts.scoring import score
from hvbench.terminal import Progress, say

_PAIRS = 150_000


def record(folder: Path, number: int) -> None:
    run = run_folder(folder, number)
    shutil.rmtree(run, ignore_errors=True)
    lab = lab_command(WORKLOADS[CASES[number].workload])
    with (folder / f"log-{number:02}.txt").open("wb") as log:
        inside = [sys.executable, "-m", "benchmarks.verdicts.inside", str(number), str(folder)]
        if subprocess.run([*lab, *inside], stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode:
            sys.exit(f"Run {number} failed; see {log.name}.")
    shutil.rmtree(run / "checkpoints")


def main(folder: Path, with_turns: bool) -> bool:
    # The faults' strengths are chosen for one core a host.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ["HVBENCH_CACHE"] = str(folder / "cache")
    if not (folder / "corpus").exists():
        write_corpus(folder / "corpus", _PAIRS)
    subprocess.run([*HVBENCH, "data", "prepare", folder / "corpus", "--preset", "transformer-tiny"], check=True)
    missing = [n for n in range(len(CASES)) if not (folder / f"truth-{n:02}.json").exists()]
    with Progress("run", len(missing), every_s=0) as progress:
        for done, number in enumerate(missing):
            progress.update(done, f"{CASES[number].workload}: {CASES[number].fault_name}")
            record(folder, number)
    groups = [group for group in GROUPS if with_turns and not turn_folder(folder, group, 0).with_name("done").exists()]
    with Progress("runs in turns", len(groups), every_s=0) as progress:
        for done, group in enumerate(groups):
            progress.update(done, group)
            record_group(folder, group)
    page, met = score(folder, with_turns)
    (folder / "verdicts.md").write_text(page)
    say(page)
    return met


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--no-turns"]):
        sys.exit(__doc__)
    sys.exit(not main(Path(sys.argv[1]).resolve(), with_turns=not sys.argv[2:]))
