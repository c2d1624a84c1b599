"""The words for waiting for input."""

from hvbench.analysis.causes.slow_input import InputWait
from hvbench.reports.advice.frameworks import framework_of
from hvbench.reports.wording.causes.words import Scene, Words


def input_wait(facts: InputWait, scene: Scene) -> Words:
    evidence = f"Waiting for the next batch takes {scene.of_a_step(facts.wait_s)} on {scene.who}."
    return Words(evidence, mending=framework_of(scene.launch).faster_input)
