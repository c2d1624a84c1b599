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
