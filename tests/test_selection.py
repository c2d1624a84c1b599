"""Which tests run, and which skips fail."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.launch import run

SETTINGS = "[pytest]\nmarkers =\n    launch\n"
TESTS = """
import pytest

def test_quick(): pass

@pytest.mark.launch
def test_costly(): pass

def test_needs_a_browser(): pytest.skip("no browser")
"""


@pytest.mark.parametrize(
    ("options", "status", "counts"),
    [
        ([], 0, "1 passed, 1 skipped, 1 deselected"),
        (["--all", "--allow-skip", "browser"], 0, "2 passed, 1 skipped"),
        (["test_some.py", "--allow-skip", "GPU"], 1, "1 failed, 2 passed"),
    ],
)
def test_costly_tests_run_on_request_and_only_expected_skips_pass(tmp_path, options, status, counts):
    (tmp_path / "pytest.ini").write_text(SETTINGS)
    (tmp_path / "test_some.py").write_text(TESTS)
    environment = {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.support.selection", *options]
    summary = run(*command, cwd=tmp_path, env=environment, status=status).stdout.splitlines()[-1]
    assert re.sub(r" in .*", "", summary) == counts
