import gzip
import itertools
import json
import os
import pty
import sys
from collections import defaultdict

import pytest

from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.lock import take_lock
from tests.support.launch import started
from tests.support.made_up_run import write_launch


def test_the_trace_nests_phases_in_steps_and_has_counters(cli, tmp_path):
    write_launch(tmp_path, steps=12, compute_s=(0.3333333, 1.0, 0.7, 1.0), pause_every=6, gpu={"power_w": 43.0})
    cli.text("trace", tmp_path)
    events = json.loads((tmp_path / "trace.json").read_text(), parse_constant=pytest.fail)["traceEvents"]
    assert {e["args"]["name"] for e in events if e["ph"] == "M"} == {"a", "b", "rank 0", "rank 1", "rank 2", "rank 3"}
    tracks = defaultdict(lambda: defaultdict(list))
    for event in (event for event in events if event["ph"] == "X"):
        tracks[event["tid"]][event["name"] in ("step", "saving")].append((event["ts"], event["ts"] + event["dur"]))
    assert [len(track[True]) for track in tracks.values()] == [14, 12, 12, 12]
    for track in tracks.values():
        assert all(a[1] <= b[0] for level in track.values() for a, b in itertools.pairwise(sorted(level)))
        assert all(any(low <= start and end <= high for low, high in track[True]) for start, end in track[False])
    assert {e["args"]["value"] for e in events if e["name"] == "GPU 0 power W"} == {43}
    sent = [e["args"]["value"] for e in events if e["name"] == "eth0 sent Mbit/s" and e["pid"] == 1]
    assert sum(sent) * 0.25 == pytest.approx(12 * 1200, rel=0.001)


def test_a_part_of_a_trace_compressed(cli, tmp_path):
    cli.text("trace", write_launch(tmp_path), "--steps", "3-5", "-o", tmp_path / "part.json.gz")
    events = json.loads(gzip.decompress((tmp_path / "part.json.gz").read_bytes()))["traceEvents"]
    assert {event["args"]["step"] for event in events if event["name"] == "step"} == {3, 4, 5}
    assert "none of steps" in cli.error("trace", tmp_path, "--steps", "900-901")


def test_watch_shows_the_last_seconds_of_every_host(cli, tmp_path):
    late = (range(900, 1000), {"compute_s": (1.0, 1.0, 1.9, 1.0)})
    write_launch(tmp_path, steps=1000, hosts=("[red]a\x1b[2J", "b"), changed=late, gpu={"power_w": 43.0})
    now = cli.json("watch", tmp_path)
    assert [now[key] for key in ("status", "steps", "step_s")] == ["complete", 1000, pytest.approx(2.0)]
    assert [host["sent_bytes_per_s"] for host in now["hosts"]] == pytest.approx([75e6] * 2, rel=0.05)
    shown = cli.text("watch", tmp_path)
    assert "###################. rank 2" in shown
    assert "43 W" in shown
    assert "[red]a" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("settings", [{}, {"steps": 1}], ids=["steps", "one step"])
def test_watch_and_the_report_name_the_link_that_carries_the_gradients(cli, tmp_path, settings):
    write_launch(tmp_path, queue_bytes=0, **settings)
    for file in tmp_path.glob("launch-0/*/nics.csv"):  # The interface that sends most now serves other programs.
        file.write_text(file.read_text().replace(",lo,", ",storage0,"))
    assert [host["interface"] for host in cli.json("watch", tmp_path)["hosts"]] == ["eth0", "eth0"]
    assert [host["interface"] for host in cli.json("report", tmp_path)["network"]["hosts"]] == ["eth0", "eth0"]


def test_watch_keeps_to_that_link_long_after_the_last_step(cli, tmp_path):
    write_launch(tmp_path, steps=400)
    for file in tmp_path.glob("launch-0/*/steps*.csv"):
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:30]))
    assert [host["interface"] for host in cli.json("watch", tmp_path)["hosts"]] == ["eth0", "eth0"]


def test_watch_has_the_promised_keys(cli, tmp_path):
    now = cli.json("watch", write_launch(tmp_path, gpu={"power_w": 43.0}))
    assert (
        " ".join(now) == "name status message alerts synthetic_data steps planned_steps step_s loss remaining_s hosts"
    )
    host = now["hosts"][1]
    assert " ".join(host) == (
        "name silent_s cores_busy memory_used_bytes interface sent_bytes_per_s received_bytes_per_s ranks gpus"
    )
    phases = {"input_s": 0, "compute_s": 1, "wait_s": 0.1, "update_s": 0, "other_s": 0}
    assert host["ranks"][0] == pytest.approx({"rank": 2} | phases)
    unread = dict.fromkeys(("utilization_pct", "memory_used_bytes", "temperature_c"))
    assert host["gpus"] == [{"index": 0, "power_w": 43} | unread]


def test_watch_redraws_on_a_terminal_until_the_run_ends(tmp_path):
    screen, terminal = pty.openpty()
    lock, shown = take_lock(RunDirectory(write_launch(tmp_path, ended=False))), b""
    command = f'exec "{sys.executable}" -m hvbench watch "$0" --interval 0.1 >{os.ttyname(terminal)} 2>&1'
    with started("sh", "-c", command, tmp_path, env={"TERM": "xterm", "COLUMNS": "120"}) as watcher:
        while shown.count(b"running") < 2:
            shown += os.read(screen, 1 << 16)
        lock.close()
        while b"failed" not in shown:
            shown += os.read(screen, 1 << 16)
        assert watcher.wait(60) == 0
    os.close(screen)
    os.close(terminal)
    assert b"Silent for" in shown
    assert b"\x1b[1A" in shown
