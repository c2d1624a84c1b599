"""Answers about the model: its learning, its data and its checkpoint."""

from pathlib import PurePath

from hvbench import units
from hvbench.analysis.learning.rate import SUBMISSION
from hvbench.analysis.learning.reasons import LearningVerdict, NoCurve
from hvbench.analysis.learning.scores import Scores
from hvbench.analysis.report import RunReport
from hvbench.reports.answers.reply import AnswerState, Reply, Subject, cannot_tell, joined
from hvbench.reports.wording.learning import learning_reason, rate_explanation
from hvbench.reports.wording.scores import scores_text

_IS_FULLY_TRAINED = {
    LearningVerdict.IMPROVING: "No, it is still improving.",
    LearningVerdict.CONVERGED: "Yes, at this learning rate it has levelled off.",
    LearningVerdict.OVERFITTING: "Yes, and past its best.",
    LearningVerdict.DIVERGED: "No, it diverged.",
    LearningVerdict.NOT_LEARNING: "No, it has learned next to nothing.",
    LearningVerdict.UNKNOWN: "Cannot tell.",
}
_EXAMPLE_NOUNS = {"text": "sentence pair", "images": "image"}


def fully_trained(subject: Subject) -> Reply | None:
    """The verdict on the learning, and the latest scores."""
    if _was_never_validated(subject):
        return None
    facts = subject.facts
    learning = facts.learning
    answer = _IS_FULLY_TRAINED[learning.verdict]
    reason = learning_reason(learning, subject.measured.run.config)
    if facts.run.synthetic_data:
        state = AnswerState.DOES_NOT_APPLY if learning.verdict is LearningVerdict.UNKNOWN else AnswerState.ANSWERED
        return Reply(answer, reason, state)

    skipped = ""
    if learning.skipped_steps:
        skipped = f"{units.counted(learning.skipped_steps, 'update')} skipped for gradients that were not finite."
    scores = joined(_latest_scores("Validation", learning.validation), _latest_scores("Test", learning.test))
    state = AnswerState.ANSWERED
    if learning.verdict is LearningVerdict.UNKNOWN:
        if _is_in_warmup(facts):
            answer = "No, it has not finished warming up."
        # Scores are worth showing without a verdict.
        if not scores and not skipped:
            state = _state_without_verdict(facts)
    return Reply(answer, joined(reason, skipped, scores), state)


def overfitting(subject: Subject) -> Reply | None:
    """Whether the validation loss rose while the training loss fell."""
    if _was_never_validated(subject):
        return None
    learning = subject.facts.learning
    reason = learning_reason(learning, subject.measured.run.config)
    if learning.verdict is LearningVerdict.OVERFITTING:
        flag = ": --checkpoint best" if subject.is_hvbench_training else ""
        return Reply("Yes.", f"{reason} Use the best checkpoint{flag}.")
    if learning.verdict in (LearningVerdict.DIVERGED, LearningVerdict.NOT_LEARNING):
        return cannot_tell("The training itself went wrong.", AnswerState.DOES_NOT_APPLY)
    if learning.overfitting is None:
        return cannot_tell(reason, _state_without_verdict(subject.facts))
    lowest = f"The lowest validation loss, {learning.best_validation_loss:.4f}, came at step {learning.best_step:,}"
    if learning.best_step == learning.validation.step:
        return Reply("No sign of it.", f"{lowest}, the last one validated.")
    return Reply("No sign of it.", f"{lowest}; it has not stayed clearly above that since.")


def _was_never_validated(subject: Subject) -> bool:
    """Whether another program gave no validation. It may well have made some without telling us."""
    learning = subject.facts.learning
    has_nothing_to_say = learning.validation.step is None and learning.verdict is LearningVerdict.UNKNOWN
    return has_nothing_to_say and not subject.is_hvbench_training


def _state_without_verdict(facts: RunReport) -> AnswerState:
    """Nobody asks about the quality of a run that only measures speed."""
    if facts.learning.reason in (NoCurve.SYNTHETIC_DATA, NoCurve.BENCHMARK):
        return AnswerState.DOES_NOT_APPLY
    return AnswerState.NOT_MEASURED


def _is_in_warmup(facts: RunReport) -> bool:
    return (facts.run.steps or 0) < (facts.learning_rate.warmup_steps or 0)


def _latest_scores(split: str, scores: Scores) -> str:
    text = scores_text(scores)
    if not text or scores.step is None:
        return ""
    when = f"at step {scores.step:,}"
    if scores.training_s:
        when += f", after {units.duration(scores.training_s)} of training"
    return f"{split} {when}: {text}."


def learning_rate(subject: Subject) -> Reply | None:
    """The course of the rate, and the schedule behind it."""
    rate = subject.facts.learning_rate
    explanation = rate_explanation(rate, subject.measured.run) or ""
    if rate.schedule == SUBMISSION:
        return Reply("The submission sets it, so it was not recorded.", state=AnswerState.DOES_NOT_APPLY)
    if rate.first is None or rate.peak is None or rate.last is None:
        if not subject.is_hvbench_training:
            return None
        return Reply("No step was recorded.", explanation, AnswerState.NOT_MEASURED)

    if rate.first == rate.peak == rate.last:
        answer = f"It stayed at {rate.last:.3g}."
    elif rate.peak == rate.last:
        warmup = ", still in warm-up" if _is_in_warmup(subject.facts) else ""
        answer = f"It rose from {rate.first:.3g} to {rate.last:.3g}{warmup}."
    elif rate.peak == rate.first:
        answer = f"It fell from {rate.first:.3g} to {rate.last:.3g}."
    else:
        answer = f"It rose to {rate.peak:.3g} at step {rate.peak_step:,}, then fell to {rate.last:.3g}."
    return Reply(answer, explanation)


def data(subject: Subject) -> Reply | None:
    """The size of each split, and how often the run went through the training examples."""
    used = subject.facts.data
    if used is None:
        return None
    if used.facts.synthetic:
        return Reply("It was synthetic.", "Timing is valid, quality is not.", AnswerState.DOES_NOT_APPLY)
    train = used.facts.splits["train"]
    files = " and ".join(_file_text(file.path, file.bytes) for file in train.files)
    sentences = [f"From {files}."]
    for name in ("validation", "test"):
        split = used.facts.splits.get(name)
        if split:
            origin = ", held out of those files" if split.held_out else ""
            sentences.append(f"{name.capitalize()}: {split.examples:,}{origin}.")
    sentences.append(f"The run went through it {units.figure(used.epochs)} times.")
    examples = units.counted(train.examples, _EXAMPLE_NOUNS.get(used.facts.kind, "example"))
    return Reply(f"{examples} to train on, {units.size(train.bytes)}.", joined(*sentences))


def checkpoint(subject: Subject) -> Reply | None:
    """The newest checkpoint's size and files."""
    size = subject.checkpoint
    if size["total_bytes"] is None:
        if not subject.is_hvbench_training:
            return None
        state = AnswerState.DOES_NOT_APPLY if subject.facts.run.benchmark else AnswerState.NOT_MEASURED
        return Reply("There is none to measure.", size["explanation"], state)
    files = ", ".join(_file_text(file["path"], file["bytes"]) for file in size["files"])
    answer = f"{units.size(size['total_bytes'])} in {units.counted(len(size['files']), 'file')}."
    return Reply(answer, joined(f"{files}.", size["explanation"], *size["faults"]))


def _file_text(path: str, size_bytes: int) -> str:
    return f"{PurePath(path).name} ({units.size(size_bytes)})"
