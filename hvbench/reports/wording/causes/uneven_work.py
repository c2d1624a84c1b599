"""The words for a different rank being last in each step."""

from hvbench.analysis.causes.uneven_work import UnevenWork
from hvbench.reports.wording.causes.words import Scene, Words

_SAME_WORK = "Give all ranks the same work in a step: deal out examples of similar length, or batches of equal tokens."


def uneven_work(facts: UnevenWork, scene: Scene) -> Words:
    wait = scene.of_a_step(facts.wait_s)
    evidence = f"The ranks wait {wait} for whichever is last, and that changes from step to step."
    if facts.largest_input_ratio is None:
        evidence += " Nothing shows that the last rank has more input."
        return Words(evidence, f"Find what varies. If it is the examples: {_SAME_WORK}")
    evidence += f" It is the one with the largest input, which is {facts.largest_input_ratio:.1f} times the mean."
    return Words(evidence, _SAME_WORK)
