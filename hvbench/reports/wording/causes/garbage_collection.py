"""The words for standing still while Python collects garbage."""

import re

from hvbench import units
from hvbench.analysis.causes.garbage_collection import Collections
from hvbench.reports.wording.causes.words import Scene, Words

_EXPLICIT_CALL = re.compile(r"\bcollect\(")


def collections(facts: Collections, scene: Scene) -> Words:
    evidence = (
        f"Python's garbage collector takes {scene.of_a_step(facts.collecting_s)} on {scene.who}, "
        f"and up to {units.duration(facts.longest_s)} in one step."
    )
    freeze = "call `gc.freeze()` once the model and the data are set up, so that it no longer walks through them"
    if scene.location and _EXPLICIT_CALL.search(scene.location.text):
        return Words(evidence, f"Take `gc.collect()` out of the loop, or {freeze}.")
    return Words(evidence, f"Give the collector less to do: {freeze}, and keep no growing list of Python objects.")
