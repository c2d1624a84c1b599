"""An unmodified program behind a bad link of the lab. Host b does not see the run directory."""

import sys

import pytest

from tests.support.launch import lab, needs_lab, needs_torch, on_hosts, run
from tests.support.monitored import PROGRAMS, finding, monitor

pytestmark = [pytest.mark.cluster, pytest.mark.alone, needs_lab, needs_torch]


@pytest.mark.parametrize(
    ("fault", "hosts", "steps", "reason", "named"),
    [
        (["--delay", "20ms"], "a:1,b:1", 20, "latency", []),
        pytest.param(
            ["--loss", "3%", "--hosts", 3, "--slow-host", "b"],
            "a:1,b:1,c:1",
            40,
            "loss",
            ["b"],
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["latency", "loss"],
)
def test_the_report_names_the_reason_and_the_host(tmp_path, cli, fault, hosts, steps, reason, named):
    job = [sys.executable, PROGRAMS / "horovod_torch.py", "--steps", steps, "--batch-size", 4]
    run(*lab(*fault, "--private", tmp_path), *monitor(tmp_path / "run"), *on_hosts(hosts), *job, cwd="/")
    link = finding(cli.json("report", tmp_path / "run"), "link")
    assert (link["reason"], link["hosts"]) == (reason, named)
    assert "a link that carries" not in link["advice"]
