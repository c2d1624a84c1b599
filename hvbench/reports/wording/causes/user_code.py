"""The words for time in the user's own code."""

from hvbench import units
from hvbench.analysis.causes.user_code import UserCode
from hvbench.reports.advice.frameworks import framework_of
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.phrases import sentences


def user_code(facts: UserCode, scene: Scene) -> Words:
    in_step = ""
    if facts.in_step_s is not None:
        where = framework_of(scene.launch).own_code
        in_step = f"Your own code, {where}, takes {scene.of_a_step(facts.in_step_s)} on {scene.who}."
    between = ""
    if facts.between_epochs_s is not None:
        total = units.duration(facts.between_epochs_s)
        between = f"Between epochs, {total} went by that were not marked as evaluation or saving."
    mending = "Run that code less often, or in another thread."
    if scene.location is None:
        mending += " `py-spy record --idle --pid PID` shows the line."
    return Words(sentences(in_step, between), mending)
