"""Does `hvbench monitor` find what is wrong with programs that do not import hvbench?

Run it as root on an idle machine. Finished runs in FOLDER are kept, so an interrupted benchmark goes on where it was,
and a second call scores the same runs with today's `hvbench report`. Delete a run's folder to have it run again.
The exit status says whether the targets were met. Without --only, the result is also written to FOLDER, as Markdown.
"""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from benchmarks.common import markdown_table
from benchmarks.verdicts.programs import growth, hangs, overhead, peer, remedies, verdicts
from benchmarks.verdicts.programs.case import Case
from benchmarks.verdicts.programs.cases import case_sets
from benchmarks.verdicts.programs.launches import NotRun, may_launch, unwatched
from benchmarks.verdicts.programs.outcomes import cost, outcome_of
from benchmarks.verdicts.programs.tables import target_table
from benchmarks.verdicts.targets import Target
from hvbench import units
from hvbench.host import hardware
from hvbench.terminal import Progress

PARTS = ["verdicts", "remedies", "hangs", "overhead", "traceml"]

Item = TypeVar("Item")


@dataclass
class Page:
    targets: list[Target] = field(default_factory=list)
    sections: list[str] = field(default_factory=list)
    not_run: dict[str, list[str]] = field(default_factory=dict)

    @contextlib.contextmanager
    def noting_gaps(self, part: str, name: str) -> Iterator[None]:
        try:
            yield
        except NotRun:
            self.not_run.setdefault(part, []).append(name)

    def markdown(self) -> str:
        opening = [
            "# Unmodified programs, diagnosed",
            f"Written by `python -m benchmarks.verdicts.programs` on two cores of this CPU: {hardware.cpu_name()}. "
            "The programs train on synthetic data, on CPUs. The second and third sets were written without sight of "
            "the report's rules, but those were mended after each one's first run. **So no figure here is held out**; "
            "[the first runs' are](../docs/measurements.md#unmodified-programs). "
            "The expected answers are model-labelled. A target is 'not shown' where the result meets it and its "
            "interval does not. The intervals of shares are Wilson's.",
        ]
        if self.targets:
            opening.append(target_table(self.targets))
        gaps = [f"**Not run, and not counted ({part}):** {'; '.join(names)}." for part, names in self.not_run.items()]
        return "\n\n".join(opening + gaps + self.sections) + "\n"


def with_progress(label: str, items: Sequence[Item], name: Callable[[Item], str] = str) -> Iterator[Item]:
    with Progress(label, len(items), every_s=0) as progress:
        for done, item in enumerate(items):
            progress.update(done, name(item))
            yield item


def add_cases(page: Page, case_set: str, cases: list[Case], parts: list[str], folder: Path) -> None:
    outcomes = []
    trials = []
    comparisons = []
    for case in with_progress(case_set, cases, lambda case: case.name):
        with page.noting_gaps("verdicts", case.name):
            outcome = outcome_of(case, folder)
            outcomes.append(outcome)
            # A remedy runs right after its fault, so that the machine's drift in speed has little time.
            if "remedies" in parts and outcome.counts:
                with page.noting_gaps("remedies", case.name):
                    trials.append(remedies.try_first_remedy(outcome, folder))
            if "traceml" in parts and peer.can_watch(case.job):
                with page.noting_gaps("TraceML", case.name):
                    comparisons.append(peer.compare(outcome, folder))
    if "verdicts" in parts and outcomes:
        page.targets += verdicts.targets(case_set, outcomes)
        page.sections += verdicts.section(case_set, outcomes)
    if trials:
        page.targets += remedies.targets(case_set, trials)
        page.sections += remedies.section(case_set, trials)
    if comparisons:
        page.sections += peer.section(case_set, comparisons)


def add_costs(page: Page, case_set: str, cases: list[Case], folder: Path) -> None:
    rows = []
    for case in with_progress(case_set, cases, lambda case: case.name):
        twin = unwatched(case.twin, folder / "costs") if case.twin else None
        launch = unwatched(case.job, folder / "costs")
        extra = cost(launch, twin)
        step = units.duration(launch.pace.step_s) if launch.pace else f"**failed**, see {launch.folder}"
        rows.append([case.name, step, "" if extra is None else f"{extra:+.0%}"])
    page.sections += [f"## Costs without hvbench, {case_set}", markdown_table(["Case", "Step", "Cost"], rows)]


def add_hangs(page: Page, chosen: list[hangs.Hang], folder: Path) -> None:
    outcomes = []
    for hang in with_progress("hang", chosen, lambda hang: hang.name):
        with page.noting_gaps("hangs", hang.name):
            outcomes.append(hangs.outcome_of(hang, folder))
    page.targets += hangs.targets(outcomes)
    page.sections += hangs.section(outcomes)


def add_overhead(page: Page, folder: Path) -> None:
    pairs_by_ranks = {}
    for ranks in overhead.SETUPS:
        numbers = with_progress("pair", range(overhead.PAIRS))
        pairs_by_ranks[ranks] = [overhead.measure_pair(ranks, number, folder) for number in numbers]
        page.targets.append(overhead.target(ranks, pairs_by_ranks[ranks]))
    page.sections += overhead.section(pairs_by_ranks)


def measure(folder: Path, parts: list[str], only: str) -> Page:
    page = Page()
    for case_set, all_cases in case_sets().items():
        cases = [case for case in all_cases if re.search(only, f"{case_set} {case.name}")]
        if cases and "costs" in parts:
            with page.noting_gaps("costs", case_set):
                add_costs(page, case_set, cases, folder)
        if cases and {"verdicts", "remedies", "traceml"} & set(parts):
            add_cases(page, case_set, cases, parts, folder)
    chosen_hangs = [hang for hang in hangs.HANGS if re.search(only, f"hang {hang.name}")]
    if "hangs" in parts and chosen_hangs:
        add_hangs(page, chosen_hangs, folder)
    if "overhead" in parts and re.search(only, "overhead in turns"):
        with page.noting_gaps("overhead", "steps in turns"):
            add_overhead(page, folder)
    if "overhead" in parts and re.search(only, "overhead of a million steps"):
        with page.noting_gaps("overhead", "a million steps"):
            readings = growth.measure(folder)
            page.targets += growth.targets(readings)
            page.sections += growth.section(readings)
    return page


def main() -> bool:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts.programs", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--only",
        default="",
        metavar="PATTERN",
        help="a regular expression for the names of cases, which begin with their set, hang or overhead",
    )
    parser.add_argument(
        "--part",
        action="append",
        choices=[*PARTS, "costs"],
        help="may be repeated; the default is all but costs, which runs the cases without hvbench and gives no verdict",
    )
    parser.add_argument("--no-run", action="store_true", help="score the runs that FOLDER has, and list the others")
    options = parser.parse_args()
    may_launch.set(not options.no_run)
    # The faults' strengths are chosen for one core a rank.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    page = measure(options.folder.resolve(), options.part or PARTS, options.only)
    if not page.sections:
        parser.error(f"no case of these parts matches {options.only!r}")
    print(page.markdown())
    if not options.only:
        (options.folder / f"{'-'.join(['programs', *(options.part or [])])}.md").write_text(page.markdown())
    return not page.not_run and all(target.result_meets_it for target in page.targets)


if __name__ == "__main__":
    sys.exit(not main())
