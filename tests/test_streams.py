import sys

import pytest

from hvbench.rundir.reader import read_run
from hvbench.terminal import shell_words
from tests.support.launch import run

CHATTY = """
import pathlib
from hvbench.outputs.streams import lost_output_tolerated, never_held_up_by_output
from hvbench.terminal import exit_on_user_error, say
with exit_on_user_error(), lost_output_tolerated(), never_held_up_by_output():
    for _ in range(1000):
        say("x" * 1000)
    pathlib.Path("done").touch()
"""


@pytest.mark.parametrize(
    ("redirection", "status"),
    [("2>&1 | head -1", 0), (">&- 2>&-", 0), ("| until [ -e done ]; do sleep 0.1; done", 0), ("> /dev/full", 2)],
    ids=["reader ends", "closed", "reader stops reading", "full disk"],
)
def test_the_work_is_done_whatever_becomes_of_the_output(tmp_path, redirection, status):
    line = f"{shell_words(sys.executable, '-c', CHATTY)} {redirection}"
    run("bash", "-o", "pipefail", "-c", line, cwd=tmp_path, status=status, timeout_s=60)
    assert (tmp_path / "done").exists()


def test_a_command_records_its_end_without_any_output(tmp_path):
    run("bash", "-o", "pipefail", "-c", "hvbench monitor --run-dir run --duration 0.1 2>&1 | true", cwd=tmp_path)
    assert read_run(tmp_path / "run").last.status == "complete"
