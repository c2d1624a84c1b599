import math

import numpy as np
import pytest
from scipy.signal import lfilter

from hvbench.analysis.measures.uncertainty import estimate, margin
from tests.support.made_up_run import write_launch


@pytest.mark.parametrize(("count", "correlation"), [(40, 0.0), (60, 0.5), (300, 0.9), (3000, 0.98)])
def test_equal_runs_are_seldom_called_different_however_their_steps_are_correlated(count, correlation):
    noise = lfilter([1], [1, -correlation], np.random.RandomState(0).normal(0, 0.02, (600, 2, count + 200)))[..., 200:]
    pairs = [(estimate(1 + first), estimate(1 + second)) for first, second in noise]
    alarms = np.mean([abs(math.log(a.mean / b.mean)) > margin(a, b) for a, b in pairs])
    assert 0.015 < alarms < 0.08


def test_speed_is_work_over_time_and_the_gate_needs_a_clear_slowdown(cli, tmp_path, monkeypatch):
    def jittering(name, compute_s, ranks=4, **settings):
        changed = (range(0, 50, 3), {"compute_s": (compute_s * 1.1,) * ranks})
        return write_launch(
            tmp_path / name, compute_s=(compute_s,) * ranks, exchange_s=0.0, changed=changed, **settings
        )

    base = jittering("base", 1.0)
    slower = jittering("[red]slower", 1.25, cores=4)
    half = jittering("half", 1.0, ranks=2)
    result = cli.json("compare", base, base, slower, half)
    assert [run["verdict"] for run in result["runs"]] == ["baseline", "no_clear_difference", "slower", "slower"]
    assert [run["ratio"] for run in result["runs"][1:]] == pytest.approx([1, 0.8, 0.5])
    assert result["differences"] == [{"key": "ranks", "values": [4, 4, 4, 2]}]
    statuses = [cli("compare", base, slower, "--max-slowdown", limit).status for limit in ("5%", "19.9%", "30")]
    assert statuses == [1, 0, 0]
    assert cli("compare", slower, base, "--max-slowdown", "0").status == 0
    monkeypatch.chdir(tmp_path)  # A long path would be folded.
    assert "[red]slower" in cli.text("compare", base.name, slower.name, half.name).split("Differs in")[1]
    assert "fewer than 4 timed steps" in cli.error("compare", base, write_launch(tmp_path / "short", steps=3))


def test_other_data_at_the_same_path_is_a_difference(cli, tmp_path):
    def change_the_data(launch):
        launch.data.fingerprint = "other"

    runs = [write_launch(tmp_path / "before"), write_launch(tmp_path / "after", facts=change_the_data)]
    assert [row["key"] for row in cli.json("compare", *runs)["differences"]] == ["train data"]
