"""The words for standing still while checkpoints are written."""

from hvbench import units
from hvbench.analysis.causes.saving import Saves
from hvbench.reports.wording.causes.words import Scene, Words


def saves(facts: Saves, scene: Scene) -> Words:
    evidence = f"Training stood still for {units.counted(facts.count, 'save')} of {units.duration(facts.mean_s)}."
    return Words(evidence, next_step="A faster disk would also shorten each save.")
