"""The words for tracing or compiling again after warm-up."""

from hvbench import units
from hvbench.analysis.causes.recompilation import Recompilations
from hvbench.reports.advice.frameworks import framework_of
from hvbench.reports.wording.causes.words import Scene, Words


def recompilations(facts: Recompilations, scene: Scene) -> Words:
    evidence = (
        f"{units.percent(facts.share_of_steps)} of the steps after warm-up trace or compile a graph, which takes "
        f"{scene.of_a_step(facts.compiling_s)} on {scene.who}."
    )
    if facts.shapes_vary:
        evidence += " The size of the input changes from step to step."
    return Words(evidence, framework_of(scene.launch).compile_once)
