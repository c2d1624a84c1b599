"""A sweep's watchdog and log, over the real launcher and ranks that need no TensorFlow."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from hvbench.doctor.host_questions import RUN_TOKEN_VARIABLE, end_processes
from hvbench.launch.commands import local_launch
from hvbench.rundir.credentials import Secrets
from hvbench.rundir.layout import RunDirectory
from hvbench.sweeps.process import RunProcess
from hvbench.sweeps.watchdog import Watchdog

pytestmark = pytest.mark.launch

STALL_S = 6
SECRET = "sesame-4f9c1e"
RANKS = {"computes": 1, "frozen": 2, "sleeps": 1, "tells": 1}


@dataclass
class Ending:
    why_hung: str | None
    last_words: str
    log: str


def watched(behaviour, folder):
    token = secrets.token_hex()
    command, environment = local_launch(RANKS[behaviour], ["tests.support.quiet_rank", behaviour])
    environment |= {RUN_TOKEN_VARIABLE: token, "KEY": SECRET, "PYTHONPATH": str(Path(__file__).parents[2])}
    log = folder / f"{behaviour}.log"
    why_hung = None
    try:
        with (
            RunProcess(command, environment, log, Secrets({"KEY": SECRET})) as process,
            Watchdog(process, RunDirectory(folder), ["localhost"], token, STALL_S) as watchdog,
        ):
            while process.is_running and not why_hung:
                process.follow(0.2)
                why_hung = watchdog.why_hung()
    finally:
        end_processes(token)
    return Ending(why_hung, process.last_words(), log.read_text())


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with ThreadPoolExecutor(len(RANKS)) as pool:
        return dict(zip(RANKS, pool.map(lambda behaviour: watched(behaviour, folder), RANKS), strict=True))


def test_a_step_that_computes_for_longer_than_stall_s_is_not_hung(endings):
    assert endings["computes"].why_hung is None
    assert endings["computes"].last_words == "The launcher exited with status 0."


@pytest.mark.parametrize("behaviour", ["frozen", "sleeps"])
def test_a_job_is_hung_when_only_its_waiting_ranks_or_its_sidecar_are_busy(endings, behaviour):
    assert endings[behaviour].why_hung.startswith("No progress for 6 s after step 1/2")
    assert "--set stall_s=" in endings[behaviour].why_hung


def test_a_secret_that_a_rank_prints_stays_out_of_the_log_and_the_cause(endings):
    assert "[0]<stdout>:${KEY}\n" in endings["tells"].log
    assert SECRET not in endings["tells"].log
    assert endings["tells"].last_words == "ValueError: ${KEY} was refused"
