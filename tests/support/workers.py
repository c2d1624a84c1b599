"""A pytest plugin that shares the tests among pytest-xdist's workers, and adds up where their time went."""

import fcntl
from collections import Counter
from pathlib import Path

import pytest

from tests.support.selection import is_costly

_SLOWEST_FILES = 15


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Long tests start first, so that no worker is left with one at the end. Those that must run alone come last."""
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        if _runs_alone(item):
            item.add_marker(pytest.mark.xdist_group("alone"))
        elif _uses_module_fixture(item):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        elif "three_ranks" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("three_ranks"))
    items.sort(key=_place_in_queue)


def _place_in_queue(item):
    is_in_group = item.get_closest_marker("xdist_group") is not None
    return _runs_alone(item), not is_costly(item), "integration" not in item.path.parts, not is_in_group


def _runs_alone(item):
    return item.get_closest_marker("alone") is not None


def _uses_module_fixture(item):
    """On two workers, such a fixture would be made twice."""
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(overrides[-1].scope == "module" for overrides in definitions)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests share a lock, and one that is marked `alone` takes it for itself."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    folder = Path(item.config.option.basetemp).parent
    with (folder / "queue.lock").open("w") as queue, (folder / "machine.lock").open("w") as machine:
        # Without the queue, a worker with many short tests would never let go for long enough.
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(machine, fcntl.LOCK_EX if _runs_alone(item) else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            # A process that the test forked may still have the file open.
            fcntl.flock(machine, fcntl.LOCK_UN)


def pytest_terminal_summary(terminalreporter, config):
    """With --durations, also lists the files that took longest."""
    if config.option.durations is None:
        return
    seconds_by_file = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                seconds_by_file[report.nodeid.partition("::")[0]] += report.duration
    terminalreporter.section("slowest files")
    for file, seconds in seconds_by_file.most_common(_SLOWEST_FILES):
        terminalreporter.line(f"{seconds:6.0f} s  {file}")
