"""The JSON of reports on generated and stored runs, held against the files in `pinned/`.

A pin has one value a line. Its numbers are rounded, and its sentences and paths are replaced by "...", so that only
a change of a key, a figure or a verdict shows. After a change that is meant, renew the pins, read their diff, and
say in the changelog why the report differs:

    HVBENCH_RENEW_PINS=1 scripts/test tests/reports/test_pinned.py
"""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.support.made_up_run import write_launch

PINS = Path(__file__).with_name("pinned")
STORED = Path(__file__).parents[1] / "stored"
# Every generated run has the same data, learning and hardware, so the healthy run alone pins those.
SECTIONS_ON_SPEED = ("bottleneck", "slowdowns", "alerts", "step_time", "time_account")

GENERATED_RUNS = {
    "input": {"input_s": (0.0, 0.8, 0.0, 0.0)},
    "straggler": {"compute_s": (1.0, 1.0, 1.6, 1.0)},
    "link": {"exchange_s": 1.3, "link_bits_per_s": 1e9},
    "link-wait-free": {"exchange_s": 0.8, "hidden_s": 0.5, "link_bits_per_s": 1e9},
    "communication": {"exchange_s": 1.3, "queue_bytes": 100},
    "cpu-contention": {"foreign_cores": 1.0},
    "gpu-throttle": {
        "compute_s": (1.0, 1.7),
        "gpu": [{"throttle_reasons": 0}, {"throttle_reasons": 0x20, "sm_clock_mhz": 800}],
    },
    "checkpoint": {"pause_every": 2},
    "slow-stretch": {"steps": 120, "changed": (range(60, 100), {"compute_s": (1.0, 1.0, 2.5, 1.0)})},
    "unknown": {"steps": 1},
}


def leaves(value, path=""):
    """Each value that holds no others, by its path, such as bottleneck.others[0].cause."""
    if isinstance(value, dict) and value:
        children = {f"{path}.{key}" if path else key: child for key, child in value.items()}
    elif isinstance(value, list) and value:
        children = {f"{path}[{place}]": child for place, child in enumerate(value)}
    else:
        return {path: value}
    found = {}
    for child_path, child in children.items():
        found |= leaves(child, child_path)
    return found


def pinned_form(value):
    if isinstance(value, float):
        return 0.0 if abs(value) < 1e-9 else float(f"{value:.4g}")
    if isinstance(value, str) and (" " in value or "/" in value):
        return "..."
    return value


def assert_pinned(name, report):
    # The config is the run's input, and gains keys with every new setting.
    results = {section: content for section, content in report.items() if section != "config"}
    values = {path: pinned_form(value) for path, value in leaves(results).items()}
    pin = PINS / f"{name}.json"
    if os.environ.get("HVBENCH_RENEW_PINS"):
        PINS.mkdir(exist_ok=True)
        pin.write_text(json.dumps(values, indent=0) + "\n")
    pinned = json.loads(pin.read_text())
    assert sorted(values) == sorted(pinned)
    # A figure at the edge of its rounding may fall either way on another machine.
    differing = [path for path, value in pinned.items() if not is_close(values[path], value)]
    assert {path: values[path] for path in differing} == {path: pinned[path] for path in differing}


def is_close(value, pinned):
    return value == pytest.approx(pinned, rel=2e-3) if isinstance(pinned, float) else value == pinned


def test_the_report_on_a_healthy_run(cli, tmp_path):
    run = write_launch(tmp_path / "run", validation=[(10, 1.0), (20, 0.8), (30, 0.6), (40, 0.5), (50, 0.4)])
    assert_pinned("compute", cli.json("report", run))


@pytest.mark.parametrize("name", GENERATED_RUNS)
def test_the_verdict_on_a_run_with_a_fault(cli, tmp_path, name):
    report = cli.json("report", write_launch(tmp_path / "run", **GENERATED_RUNS[name]))
    assert_pinned(name, {section: report[section] for section in SECTIONS_ON_SPEED})


def write_loop_with_slow_code(path):
    """A user's own loop, in which 0.6 s of each step are moved from compute to the code between the phases."""
    write_launch(path, cpu_share=(1,) * 4, facts=lambda launch: setattr(launch, "source", "api"))
    for file in path.glob("launch-0/*/steps-rank-*.csv"):
        steps = pd.read_csv(file)
        steps["compute_s"] -= 0.6
        steps["other_s"] += 0.6
        steps.assign(compute_cpu_s=0.4, user_code_s=0.6, user_code_cpu_s=0.0).to_csv(file, index=False)
    return path


def test_the_verdict_on_a_loop_with_slow_code_of_its_own(cli, tmp_path):
    report = cli.json("report", write_loop_with_slow_code(tmp_path / "run"))
    assert_pinned("user-code", {section: report[section] for section in SECTIONS_ON_SPEED})


@pytest.mark.parametrize("name", ["format-1", "format-1-sweep"])
def test_the_report_on_what_an_earlier_release_stored(cli, tmp_path, name):
    assert_pinned(name, cli.json("report", shutil.copytree(STORED / name, tmp_path / name)))
