"""When in the step the traffic flows, and how it follows the exchange."""

from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.measures.steps import TimedSteps, sample_rates

MIN_SAMPLES_PER_STEP = 2
_FOLD_BINS = 40
_MIN_POINTS = 8
_MAX_LAGS, _FINE_LAGS = 40, 8
# More samples would not change the second decimal of r.
_MAX_LAG_SAMPLES = 40_000


def _pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    both = ~(np.isnan(first) | np.isnan(second))
    if both.sum() < _MIN_POINTS or np.ptp(first[both]) == 0 or np.ptp(second[both]) == 0:
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def correlation(timed: TimedSteps, samples: pd.DataFrame) -> dict[str, Any] | None:
    period_s, step_s = timed.launch.period_s, timed.chief["step_s"].to_numpy()
    if not (timed.on_one_clock and period_s):
        return None
    result: dict[str, Any] = dict.fromkeys(("step_time_r", "exchange_r", "lag_s", "lags", "folded_bytes_per_s"))
    result["resolved"] = bool(np.median(step_s) >= MIN_SAMPLES_PER_STEP * period_s)
    if not result["resolved"]:
        return result
    # Not with the interface's rate or bytes in a step: both follow from the step's length, whatever the network does.
    result["step_time_r"] = _pearson(step_s, timed.chief["exchanged_bytes"].to_numpy())
    edges_s = timed.chief["time_s"].to_numpy()[:, None] + step_s[:, None] * np.linspace(0, 1, _FOLD_BINS + 1)
    sent_bytes = np.diff(timed.counter_at(samples, "sent_bytes", edges_s), axis=1)
    whole = ~np.isnan(sent_bytes).any(axis=1)
    result["folded_bytes_per_s"] = (sent_bytes[whole].sum(axis=0) * _FOLD_BINS / step_s[whole].sum()).tolist()
    result["lags"] = _lagged_correlation(timed, sample_rates(samples, "sent_bytes", period_s), period_s)
    # Steps repeat, so a lag of more than half a step cannot be told from a lead.
    near = [lag for lag in result["lags"] if abs(lag["lag_s"]) <= timed.mean_s / 2]
    if best := max(near, key=lambda lag: lag["r"], default=None):
        result |= {"exchange_r": best["r"], "lag_s": best["lag_s"]}
    return result


def _lagged_correlation(timed: TimedSteps, rates: pd.DataFrame, period_s: float) -> list[dict[str, float]]:
    """Of the send rate with the share of time spent exchanging. A positive lag means that the traffic comes later."""
    chief, rates = timed.chief, timed.during(rates)
    if len(rates) > _MAX_LAG_SAMPLES:
        rates = rates.sample(_MAX_LAG_SAMPLES, random_state=0).sort_values("time_s")
    exchange_s = np.nan_to_num(timed.transfer_s)
    end_s = (chief["time_s"] + chief["step_s"] - chief["update_s"].fillna(0)).to_numpy()
    corners_s = np.column_stack([end_s - exchange_s, end_s]).ravel()
    exchanged_s = np.column_stack([exchange_s.cumsum() - exchange_s, exchange_s.cumsum()]).ravel()
    stride_s = max(period_s / 2, timed.mean_s / _MAX_LAGS)
    reach = int(timed.mean_s / stride_s)
    # Coarse over a step each way, and as fine as the samples allow around no lag.
    fine_s = np.arange(-_FINE_LAGS, _FINE_LAGS + 1) * period_s / 2
    lags = []
    for lag_s in np.union1d(np.arange(-reach, reach + 1) * stride_s, fine_s[np.abs(fine_s) <= timed.mean_s]):
        middle_s = rates["time_s"].to_numpy() - lag_s
        before, after = (np.interp(middle_s + side * period_s / 2, corners_s, exchanged_s) for side in (-1, 1))
        share = np.where(timed.covers(middle_s), after - before, np.nan)
        if (r := _pearson(rates["rate"].to_numpy(), share)) is not None:
            lags.append({"lag_s": float(lag_s), "r": r})
    return lags
