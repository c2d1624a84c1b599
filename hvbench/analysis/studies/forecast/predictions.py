"""The prediction for each setup, from the fit to all measured points."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.prediction import Prediction
from hvbench.analysis.studies.forecast.pool import Pool

# The share of the draws that lies below a range, and the share above it.
TAIL_SHARE = 0.05
_SETUPS_AT_ONCE = 250


def pooled_predictions(pool: Pool, setups: Sequence[Setup]) -> list[Prediction]:
    predictions = []
    for start in range(0, len(setups), _SETUPS_AT_ONCE):
        predictions += _predictions(pool, setups[start : start + _SETUPS_AT_ONCE])
    return predictions


def _predictions(pool: Pool, setups: Sequence[Setup]) -> list[Prediction]:
    alone = [dataclasses.replace(setup, hosts=1, ranks=1) for setup in setups]
    times = pool.fit.likely(setups)
    drawn_s = pool.fit.drawn_steps_s(setups)
    lows_s, highs_s = _range(drawn_s, times.step_s)
    efficiencies = np.minimum(1.0, pool.fit.likely(alone).step_s / times.step_s)
    low_efficiencies, high_efficiencies = _range(np.minimum(1.0, pool.fit.drawn_steps_s(alone) / drawn_s), efficiencies)

    reference = pool.reference
    was_s = reference.times.step_s
    most_ranks = max(observation.setup.ranks for observation in pool.observations)
    most_hosts = max(observation.setup.hosts for observation in pool.observations)
    predictions = []
    for place, setup in enumerate(setups):
        step_s = float(times.step_s[place])
        work_s = min(step_s, float(times.work_s[place]))
        growth = setup.global_batch / reference.setup.global_batch
        examples_time_s = growth * (was_s + reference.pause_s)
        prediction = Prediction(
            step_s=step_s,
            low_s=lows_s[place],
            high_s=highs_s[place],
            work_s=work_s,
            exchange_s=step_s - work_s,
            pause_s=reference.pause_s,
            measured_step_s=was_s,
            measured_pause_s=reference.pause_s,
            speedup=examples_time_s / (step_s + reference.pause_s),
            speedup_low=examples_time_s / (highs_s[place] + reference.pause_s),
            speedup_high=examples_time_s / (lows_s[place] + reference.pause_s),
            step_speedup=growth * was_s / step_s,
            scaling_efficiency=efficiencies[place],
            scaling_efficiency_low=low_efficiencies[place],
            scaling_efficiency_high=high_efficiencies[place],
            ranks=setup.ranks,
            hosts=setup.hosts,
            link_bits_per_s=setup.link_bits_per_s if setup.hosts > 1 else None,
            transport=setup.stack.transport if setup.hosts > 1 else None,
            extrapolation=setup.ranks > most_ranks or setup.hosts > most_hosts,
            synthetic_data=reference.synthetic_data,
            assumptions=[],
        )
        predictions.append(prediction)
    return predictions


def _range(drawn: np.ndarray, likely: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.quantile(drawn, (TAIL_SHARE, 1 - TAIL_SHARE), axis=0)
    return np.minimum(low, likely), np.maximum(high, likely)
