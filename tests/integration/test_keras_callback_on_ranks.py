"""KerasCallback on two hosts that share no files. One launch of tests/support/recorded_fits.py serves every test."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import lab, needs_lab, on_hosts, run

pytestmark = [needs_lab, pytest.mark.cluster, pytest.mark.alone]

PROGRAM = Path(__file__).parents[1] / "support/recorded_fits.py"
SMALL_PARAMETERS = 8 * 9
LARGE_BYTES = 4 * 1024 * 1025


@dataclass
class Fits:
    folder: Path
    told: dict[str, list]
    """Each rank's value, by name."""


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits")
    hosts = lab("--link", "400mbit", "--private", folder)
    printed = run(*hosts, *on_hosts("a:1,b:1"), sys.executable, PROGRAM, folder).stdout
    return Fits(folder, {name: json.loads(values) for name, values in re.findall(r"RESULT (\w+) (.*)", printed)})


def test_recording_does_not_change_the_weights(fits):
    assert fits.told["recorded"] == fits.told["plain"]


def test_a_step_has_all_its_backward_passes_and_a_second_fit_continues_the_run(fits):
    stored = read_run(fits.folder / "passes")
    steps = stored[tables.STEPS]
    assert [launch.status for launch in stored.launches.values()] == ["complete", "complete"]
    assert steps.groupby("rank")["step"].apply(list).tolist() == [list(range(7))] * 2
    assert set(steps["examples"].dropna()) == {8}
    assert set(steps["exchanged_bytes"]) == {2 * SMALL_PARAMETERS}
    assert stored.last.is_compressed
    assert stored[tables.EVALUATIONS]["step"].tolist() == [2, 5]
    assert steps[list(tables.PHASES)].sum(axis=1).to_numpy() == pytest.approx(steps["step_s"], abs=1e-5)


def test_a_slow_rank_is_named(fits, cli):
    bottleneck = cli.json("report", fits.folder / "straggler")["bottleneck"]
    assert bottleneck["cause"] == "straggler"
    assert bottleneck["ranks"] == [1]


def test_a_full_link_is_named_and_a_slower_one_is_predicted(fits, cli):
    report = cli.json("report", fits.folder / "link")
    assert report["bottleneck"]["cause"] == "link"
    assert report["network"]["gradient_bytes"] == LARGE_BYTES
    assert report["network"]["measured_bytes_per_step"] == pytest.approx(LARGE_BYTES, rel=0.1)
    prediction = cli.json("predict", fits.folder / "link", "--link", "100mbit")
    assert prediction["exchange_s"] == pytest.approx(8 * LARGE_BYTES / 100e6, rel=0.2)


def test_a_rank_that_comes_late_loses_no_step(fits):
    assert len(read_run(fits.folder / "late")[tables.STEPS]) == 2 * 3


def test_an_exception_that_one_rank_catches_is_recorded_and_holds_up_no_rank(fits):
    assert read_run(fits.folder / "raises").last.message == "fit did not finish on rank 1."
    assert fits.told["after_raising"] == [True, True]


def test_a_rank_that_stops_early_ends_the_recording_and_not_the_job(fits):
    assert read_run(fits.folder / "stops").last.message == "fit ended on rank 1 after 3 batches, and others went on."
    assert fits.told["steps_taken"] == [5, 3]


def test_record_averages_the_gradients_of_keras_variables(fits):
    assert fits.told["tape"][0] == fits.told["tape"][1]
    assert read_run(fits.folder / "tape").last.parameters == SMALL_PARAMETERS


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("used_folder", "already holds a run"),
        ("plain_optimizer", "compiled with hvd.DistributedOptimizer"),
        ("rank_0_only", "not on rank 0 alone"),
    ],
)
def test_a_mistake_stops_fit_with_its_cause(fits, case, words):
    assert words in fits.told[case][0]
