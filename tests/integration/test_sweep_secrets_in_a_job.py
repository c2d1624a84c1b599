"""One real trial that is given a secret, prints it, is stopped, and fails with it after a resume."""

import signal
import stat
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from hvbench.rundir.reader import read_run
from tests.support.launch import run, sets, started, wait_until
from tests.support.submissions import write_submission
from tests.support.sweeps import is_training, states, statuses

pytestmark = pytest.mark.launch

SECRET = "sesame-4f9c1e"
ENDLESS = {"steps": 10**7, "model.hidden": 4, "target.budget_s": 3600, "target.eval_period_s": 3600}
TELLING_STEP = """
import os, time
if "FAIL" in os.environ:
    raise ValueError("x" * 280 + os.environ["PLAIN"] + " was refused")
print("I have", os.environ["PLAIN"])
time.sleep(0.01)
return optimizer_state, current_param_container, model_state
"""


@dataclass
class Story:
    folder: Path
    command_lines: str
    statuses_after_hangup: list[str]
    output_of_resume: str


@pytest.fixture(scope="module")
def story(toy_digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret") / "tuning"
    file = write_submission(folder.parent / "telling", update_params=TELLING_STEP)
    command = ["hvbench", "tune", file, "-w", "mnist-mlp", "--data", toy_digits, "--ruleset", "self", "--studies", 1]
    with started(*command, "--run-dir", folder, *sets(ENDLESS, {"environment.PLAIN": SECRET})) as tuning:
        wait_until(lambda: is_training(folder), 300)
        command_lines = [psutil.Process(tuning.pid).cmdline()]
        command_lines += [child.cmdline() for child in tuning.children(recursive=True)]
        tuning.stdout.close()  # A dropped connection takes the terminal with it.
        tuning.stderr.close()
        tuning.send_signal(signal.SIGHUP)
        tuning.wait(120)
    after_hangup = statuses(folder)
    resumed = run("hvbench", "tune", folder, "--set", "environment.FAIL=1", status=1)
    return Story(folder, repr(command_lines), after_hangup, resumed.stdout + resumed.stderr)


def test_a_hangup_saves_the_run_and_the_resume_goes_on_from_there(story):
    assert story.statuses_after_hangup == ["interrupted"]
    assert read_run(next(story.folder.glob("runs/*/"))).last.start_step > 0


def test_the_secret_reaches_the_job_also_after_a_resume(story):
    (state,) = states(story.folder).values()
    assert "I have ${PLAIN}" in next(story.folder.glob("runs/*.log")).read_text()
    assert "x${PLAIN}" in state.cause


def test_no_command_line_and_no_output_shows_it(story):
    assert "'train'" in story.command_lines
    assert SECRET not in story.command_lines
    assert SECRET not in story.output_of_resume


def test_one_file_holds_it_which_only_the_owner_can_read(story):
    half = SECRET[:7].encode()
    (file,) = [path for path in story.folder.rglob("*") if path.is_file() and half in path.read_bytes()]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
