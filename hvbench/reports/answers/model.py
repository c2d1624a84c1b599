"""Answers about the model: its learning, its data and its checkpoint."""

from pathlib import PurePath
from typing import Any

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.reports.answers.wording import CANNOT_TELL, Answer

_SCORE_FORMS = {
    "loss": "loss {:.4f}",
    "accuracy": "accuracy {:.2%}",
    "bleu": "BLEU {:.1f}",
    "auc": "AUC {:.4f}",
    "wmape": "WMAPE {:.4f}",
}


def _listed_scores(scores: dict[str, Any], prefix: str = "") -> str:
    values = {key: scores.get(prefix + key) for key in _SCORE_FORMS}
    return ", ".join(_SCORE_FORMS[key].format(value) for key, value in values.items() if value is not None)


def _scores(split: str, scores: dict[str, Any]) -> str:
    if not (text := _listed_scores(scores)):
        return ""
    if scores["through_tables"]:
        dense = _listed_scores(scores, "dense_")
        text += " through the tables" + (f" (with every neuron: {dense})" if dense else "")
    elif scores["sparse_accuracy"] is not None:
        text = f"accuracy through the tables {scores['sparse_accuracy']:.2%} (with every neuron: {text})"
    after = f", after {units.duration(scores['training_s'])} of training" if scores["training_s"] else ""
    return f" {split} at step {scores['step']:,}{after}: {text}."


def _was_never_validated(findings: Findings) -> bool:
    """Of another program, whose validations we may simply not have been told about."""
    learning = findings["learning"]
    return (
        findings["run"]["source"] != "train"
        and learning["validation"]["step"] is None
        and learning["verdict"] == "unknown"
    )


def fully_trained(findings: Findings) -> Answer | None:
    if _was_never_validated(findings):
        return None
    learning, run = findings["learning"], findings["run"]
    answers = {
        "improving": "No, it is still improving.",
        "converged": "Yes, at this learning rate it has levelled off.",
        "overfitting": "Yes, and past its best.",
        "diverged": "No, it diverged.",
        "not_learning": "No, it has learned next to nothing.",
        "unknown": CANNOT_TELL,
    }
    answer, detail = answers[learning["verdict"]], learning["reason"]
    if run["synthetic_data"]:
        return answer, detail
    if learning["verdict"] == "unknown" and (run["steps"] or 0) < (findings["learning_rate"]["warmup_steps"] or 0):
        answer = "No, it has not finished warming up."
    if learning["skipped_steps"]:
        detail += f" {units.counted(learning['skipped_steps'], 'update')} skipped for gradients that were not finite."
    return answer, detail + _scores("Validation", learning["validation"]) + _scores("Test", learning["test"])


def overfitting(findings: Findings) -> Answer | None:
    if _was_never_validated(findings):
        return None
    learning = findings["learning"]
    if learning["verdict"] == "overfitting":
        how = ": --checkpoint best" if findings["run"]["source"] == "train" else ""
        return "Yes.", f"{learning['reason']} Use the best checkpoint{how}."
    if learning["verdict"] in ("diverged", "not_learning"):
        return CANNOT_TELL, "The training itself went wrong."
    if learning["overfitting"] is None:
        return CANNOT_TELL, learning["reason"]
    at_the_end = learning["best_step"] == learning["validation"]["step"]
    return "No sign of it.", (
        f"The lowest validation loss, {learning['best_validation_loss']:.4f}, came at step {learning['best_step']:,}"
        + (", the last one validated." if at_the_end else "; it has not stayed clearly above that since.")
    )


def learning_rate(findings: Findings) -> Answer | None:
    rate = findings["learning_rate"]
    first, peak, last = rate["first"], rate["peak"], rate["last"]
    if first is None and findings["run"]["source"] != "train":
        return None
    if rate["schedule"] == "submission":
        answer = "The submission sets it, so it was not recorded."
    elif first is None:
        answer = "No step was recorded."
    elif first == peak == last:
        answer = f"It stayed at {last:.3g}."
    elif peak == last:
        warming = ", still in warm-up" if findings["run"]["steps"] < (rate["warmup_steps"] or 0) else ""
        answer = f"It rose from {first:.3g} to {last:.3g}{warming}."
    elif peak == first:
        answer = f"It fell from {first:.3g} to {last:.3g}."
    else:
        answer = f"It rose to {peak:.3g} at step {rate['peak_step']:,}, then fell to {last:.3g}."
    return answer, rate["explanation"] or ""


def data(findings: Findings) -> Answer | None:
    if (data := findings["data"]) is None:
        return None
    if findings["run"]["synthetic_data"]:
        return "It was synthetic.", "Timing is valid, quality is not."
    train, noun = data["splits"]["train"], {"text": "sentence pair", "images": "image"}.get(data["kind"], "example")
    files = " and ".join(f"{PurePath(file['path']).name} ({units.size(file['bytes'])})" for file in train["files"])
    others = (
        f" {name.capitalize()}: {split['examples']:,}{', held out of those files' * split['held_out']}."
        for name in ("validation", "test")
        if (split := data["splits"].get(name))
    )
    detail = f"From {files}.{''.join(others)} The run went through it {units.figure(data['epochs'])} times."
    return f"{units.counted(train['examples'], noun)} to train on, {units.size(train['bytes'])}.", detail


def checkpoint(findings: Findings) -> Answer | None:
    checkpoint = findings["checkpoint"]
    if checkpoint["total_bytes"] is None:
        return (
            ("There is none to measure.", checkpoint["explanation"]) if findings["run"]["source"] == "train" else None
        )
    files = ", ".join(f"{PurePath(file['path']).name} ({units.size(file['bytes'])})" for file in checkpoint["files"])
    answer = f"{units.size(checkpoint['total_bytes'])} in {units.counted(len(checkpoint['files']), 'file')}."
    return answer, " ".join([f"{files}.", checkpoint["explanation"], *checkpoint["faults"]])
