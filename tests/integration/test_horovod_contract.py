"""By every way into Horovod, two ranks end with equal weights: those of one process that is given the whole batch."""

import functools
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.contract.case import RANKS, Case, Refusal
from tests.support.contract.front_ends import FRONT_ENDS
from tests.support.contract.outcomes import Outcome, Outcomes
from tests.support.launch import needs_mpi, needs_torch, started

pytestmark = pytest.mark.launch

CHECKOUT = Path(__file__).parents[2]
LAUNCH_TIMEOUT_S = 1200


def cases_of_kind(kind):
    for front_end_name, front_end in FRONT_ENDS.items():
        marks = []
        if front_end_name.startswith("torch"):
            marks.append(needs_torch)
        if front_end.controller == "--mpi":
            marks.append(needs_mpi)
        for case_name, case in front_end.cases.items():
            if isinstance(case, kind):
                yield pytest.param(front_end_name, case_name, id=f"{front_end_name}-{case_name}", marks=marks)


def selected_cases(session, front_end_name):
    """With `-k`, a launch runs only the cases that were asked for."""
    items = [item for item in session.items if item.path == Path(__file__)]
    chosen = [item.callspec.params for item in items]
    return [choice["case_name"] for choice in chosen if choice["front_end_name"] == front_end_name]


def launch(front_end_name, folder, case_names):
    """Runs the cases until one hangs or ends a rank, and returns the ranks' output."""
    program = [sys.executable, "-m", "tests.support.contract.rank", front_end_name, folder, *case_names]
    front_end = FRONT_ENDS[front_end_name]
    with started(
        "horovodrun", front_end.controller, "-np", RANKS, *program, env=front_end.environment, cwd=CHECKOUT
    ) as job:
        return "".join(job.communicate(timeout=LAUNCH_TIMEOUT_S))


def run_cases(front_end_name, folder, case_names):
    """One launch is enough, unless a case ends it: then the cases after that one get a new launch."""
    outcomes = Outcomes(folder)
    waiting = case_names
    while waiting:
        outcomes.running_case_path.unlink(missing_ok=True)
        output = launch(front_end_name, folder, waiting)
        has_started = outcomes.running_case_path.exists()
        to_blame = [outcomes.running_case_path.read_text()] if has_started else waiting
        for name in to_blame:
            for rank in outcomes.missing_ranks(name):
                outcomes.write(name, rank, Outcome(traceback=f"Rank {rank} never finished this case.\n{output}"))
        waiting = [name for name in waiting if outcomes.missing_ranks(name)]
    return outcomes


@pytest.fixture(scope="module")
def outcomes_of(request, tmp_path_factory):
    @functools.cache
    def launched(front_end_name):
        folder = tmp_path_factory.mktemp(front_end_name)
        return run_cases(front_end_name, folder, selected_cases(request.session, front_end_name))

    return launched


def largest_difference(weights, others):
    assert [np.shape(weight) for weight in weights] == [np.shape(other) for other in others]
    flat = np.concatenate([np.ravel(weight).astype(np.float64) for weight in weights])
    flat_others = np.concatenate([np.ravel(other).astype(np.float64) for other in others])
    return np.abs(flat - flat_others).max()


@pytest.mark.parametrize(("front_end_name", "case_name"), list(cases_of_kind(Case)))
def test_two_ranks_train_as_one_process_does(outcomes_of, front_end_name, case_name):
    tolerance = FRONT_ENDS[front_end_name].cases[case_name].tolerance
    outcomes = outcomes_of(front_end_name).read(case_name)
    tracebacks = [outcome.traceback for outcome in outcomes if outcome.traceback]
    if tracebacks:
        pytest.fail("\n".join(tracebacks), pytrace=False)
    root, other = (outcome.trained for outcome in outcomes)
    [reference] = [outcome.reference for outcome in outcomes if outcome.reference is not None]

    assert largest_difference(root.first, other.first) > 10 * tolerance, "the ranks must start apart"
    assert largest_difference(root.first, root.last) > 10 * tolerance, "the weights must move"
    assert largest_difference(root.last, other.last) <= 1e-6
    assert largest_difference(root.last, reference) <= tolerance


@pytest.mark.parametrize(("front_end_name", "case_name"), list(cases_of_kind(Refusal)))
def test_what_cannot_be_averaged_is_refused(outcomes_of, front_end_name, case_name):
    message = FRONT_ENDS[front_end_name].cases[case_name].message
    for outcome in outcomes_of(front_end_name).read(case_name):
        assert message in (outcome.error or ""), outcome.traceback or "nothing was raised"
