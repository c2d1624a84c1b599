"""When in the step the traffic flows, and how it follows the exchange."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hvbench.analysis.measures.counters import sample_rates
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import TimedSteps

MIN_SAMPLES_PER_STEP = 2
_FOLD_BINS = 40
_MIN_POINTS = 8
_MAX_LAGS = 40
_FINE_LAGS = 8
# More samples would not change the second decimal of r.
_MAX_LAG_SAMPLES = 40_000


@dataclass(frozen=True)
class Lag:
    """How well the traffic follows the exchange at one delay. A positive delay means that the traffic comes later."""

    lag_s: float
    r: float


@dataclass(frozen=True, kw_only=True)
class Correlation:
    """How the busiest host's traffic lines up with the steps. Each r is Pearson's."""

    step_time_r: float | None = None
    """Of a step's length with the bytes that it exchanged."""
    exchange_r: float | None = None
    """Of the rate of sending with the share of the time spent exchanging, at the delay `lag_s` that fits best."""
    lag_s: float | None = None
    lags: list[Lag] | None = None
    folded_bytes_per_s: list[float] | None = None
    """The mean rate of sending in each fortieth of a step."""
    resolved: bool
    """Whether a step spans enough samples for any of the other figures."""


def correlation(timed: TimedSteps, samples: pd.DataFrame) -> Correlation | None:
    """How an interface's traffic follows the steps, or None if its samples cannot be matched to them."""
    period_s = timed.launch.period_s
    if not timed.shares_clock or not period_s:
        return None
    step_s = timed.chief["step_s"].to_numpy()
    if not np.median(step_s) >= MIN_SAMPLES_PER_STEP * period_s:
        return Correlation(resolved=False)

    lags = _lagged_correlation(timed, sample_rates(samples, "sent_bytes", period_s), period_s)
    # Steps repeat, so a lag of more than half a step cannot be told from a lead.
    near_lags = [lag for lag in lags if abs(lag.lag_s) <= timed.mean_s / 2]
    best = max(near_lags, key=lambda lag: lag.r, default=None)
    return Correlation(
        # Not with the interface's rate or bytes in a step: both follow from the step's length, whatever the link does.
        step_time_r=_pearson(step_s, timed.chief["exchanged_bytes"].to_numpy()),
        exchange_r=best.r if best else None,
        lag_s=best.lag_s if best else None,
        lags=lags,
        folded_bytes_per_s=_folded_bytes_per_s(timed, samples),
        resolved=True,
    )


def _pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    """Pearson's r, or None if there are too few pairs of readings or either side never changes."""
    both_known = ~(np.isnan(first) | np.isnan(second))
    first = first[both_known]
    second = second[both_known]
    if len(first) < _MIN_POINTS or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return known(np.corrcoef(first, second)[0, 1])


def _folded_bytes_per_s(timed: TimedSteps, samples: pd.DataFrame) -> list[float]:
    started_s = timed.chief["time_s"].to_numpy()
    step_s = timed.chief["step_s"].to_numpy()
    bin_edges_s = started_s[:, None] + step_s[:, None] * np.linspace(0, 1, _FOLD_BINS + 1)
    sent_bytes = np.diff(timed.counter_at(samples, "sent_bytes", bin_edges_s), axis=1)
    is_sampled = ~np.isnan(sent_bytes).any(axis=1)
    seconds_per_bin = step_s[is_sampled].sum() / _FOLD_BINS
    return (sent_bytes[is_sampled].sum(axis=0) / seconds_per_bin).tolist()


def _lagged_correlation(timed: TimedSteps, rates: pd.DataFrame, period_s: float) -> list[Lag]:
    rates = timed.during(rates)
    if len(rates) > _MAX_LAG_SAMPLES:
        rates = rates.sample(_MAX_LAG_SAMPLES, random_state=0).sort_values("time_s")
    times_s = rates["time_s"].to_numpy()
    bytes_per_s = rates["rate"].to_numpy()

    # The seconds spent exchanging so far rise during each exchange, which ends where the update begins.
    chief = timed.chief
    transfer_s = np.nan_to_num(timed.transfer_s)
    ended_s = (chief["time_s"] + chief["step_s"] - chief["update_s"].fillna(0)).to_numpy()
    total_s = transfer_s.cumsum()
    corners_s = np.column_stack([ended_s - transfer_s, ended_s]).ravel()
    exchanged_s = np.column_stack([total_s - transfer_s, total_s]).ravel()

    lags = []
    for lag_s in _delays_to_try_s(timed.mean_s, period_s):
        middles_s = times_s - lag_s
        before_s = np.interp(middles_s - period_s / 2, corners_s, exchanged_s)
        after_s = np.interp(middles_s + period_s / 2, corners_s, exchanged_s)
        exchanging_s = np.where(timed.covers(middles_s), after_s - before_s, np.nan)
        r = _pearson(bytes_per_s, exchanging_s)
        if r is not None:
            lags.append(Lag(float(lag_s), r))
    return lags


def _delays_to_try_s(step_s: float, period_s: float) -> np.ndarray:
    """Coarse over a step each way, and as fine as the samples allow around no delay."""
    stride_s = max(period_s / 2, step_s / _MAX_LAGS)
    reach = int(step_s / stride_s)
    coarse_s = np.arange(-reach, reach + 1) * stride_s
    fine_s = np.arange(-_FINE_LAGS, _FINE_LAGS + 1) * period_s / 2
    return np.union1d(coarse_s, fine_s[np.abs(fine_s) <= step_s])
