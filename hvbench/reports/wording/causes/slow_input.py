"""The words for waiting for input."""

from hvbench.analysis.causes.slow_input import InputWait
from hvbench.reports.advice.frameworks import framework_of, persistent_workers
from hvbench.reports.wording.causes.words import Scene, Words


def input_wait(facts: InputWait, scene: Scene) -> Words:
    evidence = f"Waiting for the next batch takes {scene.of_a_step(facts.wait_s)} on {scene.who}."
    mending = framework_of(scene.launch).faster_input(facts.workers_needed, scene.launch)
    if facts.is_for_new_workers:
        evidence += " Most of that is for the loader's workers, which start anew in each epoch."
        mending = f"Keep the workers from one epoch to the next: {persistent_workers(scene.launch)}."
    elif facts.lost_core_share is not None:
        evidence += (
            f" The loader's workers also keep the ranks off their cores for {facts.lost_core_share:.0%} of their work."
        )
        mending = "Make each batch cheaper, as by preparing the examples once before training, or ask for more cores."
    elif facts.lacks_cores and scene.launch.program:
        evidence += " The host's cores are too busy to prepare batches beside the training."
        mending = (
            f"Make each batch cheaper, as by preparing the examples once before training. With more cores: {mending}"
        )
    return Words(evidence, mending)
