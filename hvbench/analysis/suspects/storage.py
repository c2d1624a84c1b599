"""Waiting for input, and for checkpoints to be written."""

import math

import numpy as np

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.suspects.finding import Finding, per_step, ranks_text, where

_HARMLESS_SAVING_SHARE = 0.02


def slow_input(evidence: Evidence) -> Finding | None:
    if np.isnan(evidence.input_s).all():
        return None
    cost_s = evidence.delay_by(evidence.input_s)
    means_s = evidence.means("input_s")
    ranks = where(means_s >= means_s.max() / 2)
    text = f"Waiting for the next batch takes {per_step(evidence, means_s.max())} on {ranks_text(evidence, ranks)}."
    if evidence.launch.source == "train":
        advice = "Keep the prepared data on a local disk: HVBENCH_CACHE=/local/folder."
    else:
        advice = "Load ahead of the step and in parallel: `dataset.prefetch(tf.data.AUTOTUNE)`, from a local disk."
    return Finding("input", cost_s, text, advice, ranks)


def saving(evidence: Evidence) -> Finding | None:
    saves_s = evidence.saving_s[evidence.saving_s > 0]
    if not len(saves_s):
        return None
    text = f"Training stood still for {units.counted(len(saves_s), 'save')} of {units.duration(saves_s.mean())}."
    steps = _round_up(saves_s.mean() / (_HARMLESS_SAVING_SHARE * evidence.mean_step_s))
    how = f"--set checkpoint.every_steps={steps}" if evidence.launch.source == "train" else f"every {steps:,} steps"
    advice = f"Save to a faster disk, or less often: {how} brings it under {_HARMLESS_SAVING_SHARE:.0%}."
    return Finding("checkpoint", float(evidence.saving_s.mean()), text, advice)


def _round_up(count: float) -> int:
    unit = 10 ** math.floor(math.log10(max(count, 1)))
    return math.ceil(count / unit) * unit
