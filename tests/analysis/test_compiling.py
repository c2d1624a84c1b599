"""Steps in which XLA compiled stay out of the timing and the verdicts."""

import pandas as pd
import pytest

from hvbench.analysis.measures.recent import recent_activity
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import report_of, write_launch

COMPILING_STEPS = (60, 170, 290)
SLOW_RANK = 2


def run_with_three_compilations(path, are_recorded):
    """300 steps of 52 ms. In three of them, one rank takes 30 s more."""
    compiling = {"compute_s": (0.05, 0.05, 30.05, 0.05)}
    settings = {"compute_s": (0.05,) * 4, "exchange_s": 0.002, "changed": (COMPILING_STEPS, compiling)}
    write_launch(path, steps=300, queue_bytes=0, **settings)
    for file in path.glob("launch-0/host-*/steps-rank-*.csv"):
        steps = pd.read_csv(file).drop(columns="xla_compiled")
        if are_recorded:
            steps["xla_compiled"] = (steps["step"].isin(COMPILING_STEPS) & (steps["rank"] == SLOW_RANK)).astype(int)
        steps.to_csv(file, index=False)
    return read_run(path)


def test_no_host_is_blamed_for_them(tmp_path):
    run = run_with_three_compilations(tmp_path, are_recorded=True)
    findings = report_of(run)
    assert findings["step_time"]["mean_s"] == pytest.approx(0.052)
    assert findings["step_time"]["timed_steps"] == 287
    assert findings["bottleneck"]["cause"] == "compute"
    assert findings["slowdowns"] == []
    assert findings["time_account"]["startup_s"] == pytest.approx(5 + 3 * 30.052)
    assert findings["time_account"]["straggler_wait_s"] == pytest.approx(0, abs=1e-3)
    assert findings["time_account"]["other_s"] == pytest.approx(0, abs=1e-3)
    assert recent_activity(run, run.last.ended_s).step_s == pytest.approx(0.052)


def test_a_run_from_before_the_column_opens_and_counts_every_step(tmp_path):
    findings = report_of(run_with_three_compilations(tmp_path, are_recorded=False))
    assert findings["step_time"]["timed_steps"] == 290
    assert findings["bottleneck"]["cause"] == "straggler"
