"""The words for time in the user's own code."""

from hvbench import units
from hvbench.analysis.causes.user_code import UserCode
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.phrases import sentences


def user_code(facts: UserCode, scene: Scene) -> Words:
    in_step = ""
    if facts.in_step_s is not None:
        in_step = (
            "Your own code, after `run.log` or in Keras's loop and other callbacks, takes "
            f"{scene.of_a_step(facts.in_step_s)} on {scene.who}."
        )
    between = ""
    if facts.between_epochs_s is not None:
        total = units.duration(facts.between_epochs_s)
        between = f"Between epochs, {total} went by that were not marked as evaluation or saving."
    mending = "Run that code less often, or in another thread. `py-spy record --idle --pid PID` shows the line."
    return Words(sentences(in_step, between), mending)
