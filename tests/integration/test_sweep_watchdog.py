"""A sweep's watchdog and log, over the real launcher and ranks that need no TensorFlow."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from hvbench.config.credentials import Secrets
from hvbench.launch.commands import local_launch
from hvbench.launch.job import Job
from hvbench.rundir.layout import RunDirectory
from hvbench.sweeps.run_log import RunLog
from hvbench.sweeps.run_records import RunRecords
from hvbench.sweeps.watchdog import Watchdog
from tests.support.sweeps import add_launch

pytestmark = pytest.mark.launch

STALL_S = 6
SECRET = "sesame-4f9c1e"
RANKS = {"computes": 1, "frozen": 2, "sleeps": 1, "tells": 1, "records": 1, "prints": 1, "warns": 1}


@dataclass
class Ending:
    why_hung: str | None
    status: int
    quoted_failure: str | None
    log: str


def watched(behaviour, folder):
    run = RunDirectory(folder / behaviour)
    records = RunRecords(run)
    add_launch(run, config={"steps": 2})
    command, environment = local_launch(RANKS[behaviour], ["tests.support.quiet_rank", behaviour])
    environment |= {"RUN": str(run.path), "KEY": SECRET, "PYTHONPATH": str(Path(__file__).parents[2])}
    log_path = folder / f"{behaviour}.log"
    why_hung = None
    with (
        RunLog(log_path, command, Secrets({"KEY": SECRET})) as log,
        Job(command, environment, output=log.add_output, errors=log.add_error) as job,
        Watchdog(records, log, hosts=["localhost"], token=job.token, stall_s=STALL_S) as watchdog,
    ):
        while job.wait(0.2) is None and not why_hung:
            why_hung = watchdog.why_hung()
    return Ending(why_hung, job.status, log.quoted_failure(), log_path.read_text())


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with ThreadPoolExecutor(len(RANKS)) as pool:
        return dict(zip(RANKS, pool.map(lambda behaviour: watched(behaviour, folder), RANKS), strict=True))


@pytest.mark.parametrize("behaviour", ["computes", "records", "prints"])
def test_a_job_that_shows_only_one_sign_of_life_for_longer_than_stall_s_is_not_hung(endings, behaviour):
    assert endings[behaviour].why_hung is None
    assert endings[behaviour].status == 0
    assert endings[behaviour].quoted_failure is None


@pytest.mark.parametrize("behaviour", ["frozen", "sleeps", "warns"])
def test_a_job_is_hung_when_only_its_waiting_ranks_its_sidecar_or_its_warnings_go_on(endings, behaviour):
    assert endings[behaviour].why_hung.startswith("No progress for 6 s after step 1/2")
    assert "--set stall_s=" in endings[behaviour].why_hung


def test_a_secret_that_a_rank_prints_stays_out_of_the_log_and_the_cause(endings):
    assert "[0]<stdout>:${KEY}\n" in endings["tells"].log
    assert SECRET not in endings["tells"].log
    assert endings["tells"].quoted_failure == "ValueError: ${KEY} was refused"
