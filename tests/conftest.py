import contextlib
import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from hvbench.cli.main import main
from hvbench.files import cache_dir
from tests.support import toy_data
from tests.support.warm_job import WarmJob

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# Models this small take far longer to compile than to run. XLA's own passes stay; only LLVM's are left out.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# Under nohup, the commands that tests hang up on would inherit an ignored SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)

REAL_CACHE = cache_dir()
PLOT_DRAWERS = (
    "hvbench.reports.run.publish.draw_plots",
    "hvbench.reports.sweep.publish.draw_sweep_plots",
    "hvbench.reports.tuning.publish.draw_tuning_plots",
)


@pytest.fixture(scope="session")
def real_cache():
    """Where `hvbench setup` left its wheel."""
    return REAL_CACHE


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HVBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def shared():
    if "HVBENCH_TEST_DATA" not in os.environ:
        pytest.skip("HVBENCH_TEST_DATA does not name a folder of real data sets and samples")
    return Path(os.environ["HVBENCH_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def toy_corpus(tmp_path_factory):
    return toy_data.write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def toy_digits(tmp_path_factory):
    return toy_data.write_digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture(scope="session")
def one_rank(tmp_path_factory):
    """`hvbench` without a launcher, in a process that has TensorFlow loaded already."""
    with contextlib.closing(WarmJob(1, lambda: tmp_path_factory.mktemp("one-rank"))) as job:
        yield job


@pytest.fixture(scope="session")
def two_ranks(tmp_path_factory):
    """`horovodrun --gloo -np 2 hvbench`, in processes that have TensorFlow loaded already."""
    with contextlib.closing(WarmJob(2, lambda: tmp_path_factory.mktemp("two-ranks"))) as job:
        yield job


@pytest.fixture(scope="session")
def three_ranks(tmp_path_factory):
    """The same on three ranks, where a ring's share of the bytes is no longer the whole."""
    with contextlib.closing(WarmJob(3, lambda: tmp_path_factory.mktemp("three-ranks"))) as job:
        yield job


def _skip_plots(patch):
    for drawer in PLOT_DRAWERS:
        patch.setattr(drawer, lambda *_: [])


@pytest.fixture
def no_plots(monkeypatch):
    """Reports are written without Matplotlib's plots, which take most of a short run's report."""
    _skip_plots(monkeypatch)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Cli:
    """The real command, in this process."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def __call__(self, *arguments):
        self._capsys.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["hvbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code, *self._capsys.readouterr())

    def text(self, *arguments):
        outcome = self(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def json(self, *arguments, plots=False):
        """A report runs as under `no_plots`, unless the test asks for `plots`."""
        with pytest.MonkeyPatch.context() as patch:
            if not plots and arguments[0] in ("report", "score"):
                _skip_plots(patch)
            return json.loads(self.text(*arguments, "--json"), parse_constant=pytest.fail)

    def error(self, *arguments):
        outcome = self(*arguments)
        assert outcome.status == 2, outcome
        return outcome.err


@pytest.fixture
def cli(capsys, monkeypatch):
    return Cli(capsys, monkeypatch)
