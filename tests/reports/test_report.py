import json

import numpy as np
import pytest

from hvbench import units
from hvbench.analysis.measures.measured_run import measure
from hvbench.reports.drawing import thinned
from hvbench.reports.run.outline import run_outline
from hvbench.reports.run.timeline import draw_timeline
from hvbench.reports.run.timeline_panels import TimeAxis, timeline_panels
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import worded_report_of, write_launch

HOSTILE = "<img src=x onerror=alert(1)>|[x](y) $\\frac$ [red]\x1b[2J"
WAITING_GPU = {"utilization_pct": 100, "power_w": 43.0, "memory_used_bytes": 15 * 10**9}


def answers_of(path):
    return {item.id: f"{item.answer} {item.detail}" for item in worded_report_of(read_run(path)).answers}


def test_the_json_has_the_promised_keys_and_is_also_written(cli, tmp_path):
    printed = cli.json("report", write_launch(tmp_path, gpu=WAITING_GPU))
    assert printed == json.loads((tmp_path / "report.json").read_text())
    promised = {
        "run": "status steps ranks hosts parameters wall_s synthetic_data",
        "step_time": "mean_s median_s p95_s",
        "throughput": "examples_per_s target_tokens_per_s",
        "network": "expected_bytes_per_step measured_bytes_per_step",
        "bottleneck": "cause ranks summary",
        "learning": "verdict best_step validation test",
    }
    assert [
        (section, key) for section, keys in promised.items() for key in keys.split() if key not in printed[section]
    ] == []
    assert {key: printed["learning"]["test"][key] for key in ("loss", "accuracy", "bleu")} == dict.fromkeys(
        ("loss", "accuracy", "bleu")
    )
    gpu = printed["gpus"][1]
    assert [gpu[key] for key in ("host", "index", "utilization_mean_pct", "power_mean_w", "memory_peak_bytes")] == [
        "b",
        0,
        100,
        43,
        15e9,
    ]


def test_gpus_at_100_percent_behind_a_full_link_are_not_called_fully_used(tmp_path):
    settings = {"gpu": WAITING_GPU, "compute_s": (0.4,) * 4, "exchange_s": 1.3, "link_bits_per_s": 1e9}
    said = answers_of(write_launch(tmp_path, **settings, validation=[(10, 3.0), (20, 2.5), (30, 2.2), (40, 2.0)]))
    assert said["hardware"].startswith("No, the GPUs worked 24%")
    assert "43 W of 250 W" in said["hardware"]
    assert said["network"].startswith("Yes, the link is full")
    assert said["fully_trained"].startswith("No, it is still improving")
    assert said["step"].startswith("1.7 s on average")
    assert said["correlation"].startswith("Traffic comes once a step")


@pytest.mark.parametrize(
    "settings",
    [{"steps": 1, "ended": False}, {"sampled": False}, {"hosts": ["a"], "compute_s": (1.0,)}, {"steps": 2}],
    ids=["killed in warm-up", "no sidecar", "one rank", "two steps"],
)
@pytest.mark.parametrize("lost", [None, "host-1/*", "*/steps*"])
def test_any_remains_of_a_run_give_a_report(cli, tmp_path, settings, lost):
    write_launch(tmp_path, **settings)
    for file in tmp_path.glob(f"launch-0/{lost}"):
        file.unlink()
    printed = cli.text("report", tmp_path)
    answers = json.loads((tmp_path / "report.json").read_text())["answers"]
    assert len(answers) >= 10
    assert "How long did it take?" in printed
    assert "Not measured: " in printed
    assert "nan" not in printed
    assert "None" not in printed


def test_a_kill_with_memory_full_says_so(tmp_path):
    report = worded_report_of(read_run(write_launch(tmp_path, ended=False, memory_bytes=10**9)))
    assert "Memory was full on a" in run_outline(report).alerts[0]


def test_users_text_stays_text_in_the_terminal_and_in_markdown(cli, tmp_path):
    printed = cli.text("report", write_launch(tmp_path, hosts=(HOSTILE, "b")))
    assert "\x1b" not in printed
    assert "[red]" in printed
    markdown = (tmp_path / "report.md").read_text()
    assert r"\<img src=x onerror=alert(1)\>\|\[x\](y)" in markdown
    assert "\x1b" not in markdown
    assert "(report-plots/timeline.svg)" in markdown
    assert (tmp_path / "report-plots/timeline.svg").exists()


def test_the_timeline_of_many_gpus_is_a_band_that_shows_the_odd_one_out(tmp_path):
    gpus = [{"power_w": 200.0}] * 9 + [{"power_w": 50.0}]
    write_launch(tmp_path, steps=10, hosts=[f"node-{n}" for n in range(10)], compute_s=(1.0,) * 10, gpu=gpus)
    measured = measure(read_run(tmp_path))
    panels = {panel.title: panel.content for panel in timeline_panels(measured, TimeAxis(measured.run))}
    power = panels["GPU power, W"]
    assert (set(power.lowest), set(power.mean), set(power.highest)) == ({50}, {185}, {200})
    assert panels["Sent, Mbit/s"].line_count == 10
    assert "GPU use, %" not in panels
    assert b"range of 10" in draw_timeline(measured, []).svg


def test_the_timeline_cuts_out_the_time_between_launches(tmp_path):
    write_launch(tmp_path, steps=10)
    measured = measure(read_run(write_launch(tmp_path, number=1, start_step=10, steps=10)))
    (line,) = timeline_panels(measured, TimeAxis(measured.run))[0].content
    assert line.points.x[line.points.y == 10] == pytest.approx([26])
    assert line.points.x[line.points.y == 20] == pytest.approx([52])
    assert np.isnan(line.points.y[10])


def test_thinning_keeps_a_single_spike():
    values = np.ones(400_000)
    values[123_456] = 9
    values[123_400:123_450] = np.nan
    x, y = thinned(np.arange(len(values)), values)
    assert len(x) < 1000
    assert (x[y.argmax()], y.max()) == (123_456, 9)


def test_units():
    assert [units.size(n) for n in (0, 999_600, 852_267_044, None)] == ["0 B", "1 MB", "852 MB", "n/a"]
    assert [units.duration(s) for s in (0.0744, 1.714, 59.99, 92_183)] == [
        "74.4 ms",
        "1.71 s",
        "1 min 0 s",
        "25 h 36 min",
    ]
