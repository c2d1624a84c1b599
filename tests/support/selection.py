"""A pytest plugin that chooses the tests to run, and turns a skip that nobody expected into a failure."""

import pytest

COSTLY = ("launch", "cluster", "install")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help=f"Also run the tests that are marked {', '.join(COSTLY)}.")
    parser.addoption(
        "--allow-skip",
        action="append",
        metavar="WORDS",
        help="Fail on every skip whose reason lacks these words. May be repeated.",
    )


def pytest_collection_modifyitems(config, items):
    """Costly tests run with --all, and when the command line chooses tests by path, -k or -m."""
    names_paths = config.args_source == pytest.Config.ArgsSource.ARGS
    if config.option.all or config.option.keyword or config.option.markexpr or names_paths:
        return
    config.hook.pytest_deselected(items=[item for item in items if is_costly(item)])
    items[:] = [item for item in items if not is_costly(item)]


def is_costly(item):
    return any(item.get_closest_marker(name) for name in COSTLY)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return _failed_if_unexpected_skip(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _failed_if_unexpected_skip(report, collector.config)


def _failed_if_unexpected_skip(report, config):
    allowed = config.option.allow_skip
    if not report.skipped or allowed is None:
        return report
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
    if not any(words in reason for words in allowed):
        report.outcome = "failed"
        report.longrepr = f"This skip is not expected. {reason}"
    return report
