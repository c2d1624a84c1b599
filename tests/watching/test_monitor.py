import signal
import sys
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import fake_nvidia
from tests.support.launch import is_gone, line_count, run, started, wait_until
from tests.support.monitored import agent_of


def test_a_command_keeps_its_streams_and_status_and_its_children_are_counted(tmp_path, cli):
    work = "import time\nheld = b'x' * 200_000_000\nwhile time.process_time() < 2.6: pass"
    command = ["sh", "-c", 'cat; "$0" -c "$1"; exit 3', sys.executable, work]
    done = run("hvbench", "monitor", "--run-dir", tmp_path, "--period", 0.1, "--", *command, stdin="in", status=3)
    assert done.stdout == "in"
    assert "hvbench report" in done.stderr
    report = cli.json("report", tmp_path)
    assert [report["run"][key] for key in ("status", "steps", "ranks")] == ["failed", None, None]
    assert report["machines"][0]["rank_memory_peak_bytes"] > 2e8
    assert report["bottleneck"]["cause"] == "unknown"
    assert read_run(tmp_path)[tables.PROCESSES].eval("user_s + system_s").max() > 2
    assert "already holds a run" in cli.error("monitor", "--run-dir", tmp_path, "true")


def test_a_node_serves_metrics_on_loopback_until_it_is_stopped(tmp_path, cli):
    folder = tmp_path / "run"
    command = ["hvbench", "monitor", "--run-dir", folder, "--profile", "fine", "--prometheus", 0]
    with started(*command, env=fake_nvidia.build(tmp_path)) as monitor:
        url = monitor.stderr.readline().split()[-1]
        assert [socket.laddr.ip for socket in monitor.net_connections()] == ["127.0.0.1"]
        wait_until(lambda: line_count(folder / "launch-0/host-0/gpus.csv") > 6)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            families = {family.name: family for family in text_string_to_metric_families(answer.read().decode())}
        assert "Address already in use" in cli.error(
            "monitor", "--run-dir", tmp_path / "two", "--prometheus", url.split("/")[2]
        )
        assert cli.json("watch", folder)["status"] == "running"
        cli.text("stop", folder)
        assert monitor.wait(60) == 0
    assert [(sample.labels, sample.value) for sample in families["hvbench_gpu_power_watts"].samples] == [
        ({"index": "0"}, 43.5)
    ]
    assert [sample.value for sample in families["hvbench_gpu_utilization_ratio"].samples] == [0.97, 0]
    assert families["hvbench_nic_sent_bytes"].type == "counter"
    assert cli.json("report", folder)["run"]["status"] == "complete"
    assert not (tmp_path / "two").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_command_and_leaves_nothing_running(tmp_path, number):
    # A shell's background jobs, which may be these tests, hand SIGINT down as ignored.
    as_in_a_terminal = {"start_new_session": True, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with started("hvbench", "monitor", "--run-dir", tmp_path, "sleep", 600, **as_in_a_terminal) as monitor:
        wait_until(lambda: line_count(tmp_path / "launch-0/host-0/processes.csv") > 1)
        children = [*psutil.Process(monitor.pid).children(), agent_of(tmp_path)]
        monitor.send_signal(number)
        assert monitor.wait(60) == 128 + number
    assert len(children) == 2
    assert all(map(is_gone, children))
    assert read_run(tmp_path).last.status == "stopped"


def test_a_command_that_ends_cleanly_when_told_to_is_recorded_as_stopped(tmp_path):
    script = 'trap "exit 0" TERM; while :; do sleep 0.1; done'
    with started("hvbench", "monitor", "--run-dir", tmp_path, "sh", "-c", script) as monitor:
        wait_until(lambda: line_count(tmp_path / "launch-0/host-0/processes.csv") > 1)
        monitor.terminate()
        assert monitor.wait(60) == 0
    assert read_run(tmp_path).last.status == "stopped"
