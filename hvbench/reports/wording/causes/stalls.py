"""The words for single steps in which all ranks stand still."""

from hvbench import units
from hvbench.analysis.causes.stalls import Stalls
from hvbench.reports.wording.causes.words import Scene, Words


def stalls(facts: Stalls, scene: Scene) -> Words:
    when = f"every {facts.every_steps:,} steps" if facts.every_steps else "at no regular distance"
    where = f"Most of that time is in `{facts.column}`." if facts.column else "No timed phase holds that time."
    evidence = (
        f"All ranks stall for {units.duration(facts.extra_s)} {when}: {facts.count:,} times, first in the steps "
        f"{units.listed(facts.first_steps)}. {where}"
    )
    if facts.every_steps:
        likely = f"Look for what the job does every {facts.every_steps:,} steps, such as saving, evaluating or logging."
    else:
        likely = "Garbage collection, compiling for a new shape and slow storage all look like this."
    return Words(evidence, next_step=f"{likely} `hvbench monitor -- COMMAND` names the cause and the line.")
