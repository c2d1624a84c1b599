"""Whether the data at hand is what a run was trained and scored on. Needs no TensorFlow."""

import dataclasses
import hashlib

import numpy as np

from hvbench.data.splits import Dataset, Split
from hvbench.data.token_pairs import TokenPairs
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts, SplitFacts

SCORED_SPLITS = ("validation", "test")
# Runs store these fingerprints, so neither this number nor the layout of a batch may change.
_EXAMPLES_AT_A_TIME = 1024
_UNCUT_LENGTH = 1 << 30


def add_fingerprints(dataset: Dataset) -> list[str | None]:
    """Records those of the validation and the test split in the data set's facts, and returns them."""
    fingerprints = []
    for name in SCORED_SPLITS:
        if name in dataset.splits and not dataset.facts.synthetic:
            dataset.facts.splits[name].fingerprint = _fingerprint(dataset.splits[name])
            fingerprints.append(dataset.facts.splits[name].fingerprint)
    return fingerprints


def _fingerprint(split: Split) -> str:
    """A checksum of the examples as the model gets them, so that paths, line endings and compression do not count."""
    if isinstance(split, TokenPairs):
        split = dataclasses.replace(split, max_length=_UNCUT_LENGTH)
    digest = hashlib.sha256()
    for start in range(0, len(split), _EXAMPLES_AT_A_TIME):
        batch = split.batch(np.arange(start, min(start + _EXAMPLES_AT_A_TIME, len(split))))
        for name in sorted(batch):
            digest.update(batch[name].tobytes())
    return digest.hexdigest()


def split_change(before: DataFacts, now: DataFacts, name: str) -> str | None:
    """How the split differs, as a sentence. None if it is the same, or if either side lacks it."""
    old = before.splits.get(name)
    new = now.splits.get(name)
    if old is None or new is None or not old.examples or not new.examples:
        return None
    if name == "train":
        is_same = before.fingerprint == now.fingerprint
    elif old.fingerprint and new.fingerprint:
        is_same = old.fingerprint == new.fingerprint
    else:
        is_same = (old.examples, old.bytes) == (new.examples, new.bytes)
    if is_same:
        return None
    other = "other " if old.examples == new.examples else ""
    return (
        f"It was {old.examples:,} examples from {_source(before, old)}, "
        f"and is now {new.examples:,} {other}examples from {_source(now, new)}."
    )


def _source(data: DataFacts, split: SplitFacts) -> str:
    if split.files and not split.held_out:
        return split.files[0].path
    return data.path or "the synthetic set"


def has_same_training_files(before: DataFacts, now: DataFacts) -> bool:
    """Whether both have the same training files, as far as their sizes tell."""
    old_sizes = [file.bytes for file in before.splits["train"].files]
    new_sizes = [file.bytes for file in now.splits["train"].files]
    return bool(old_sizes) and old_sizes == new_sizes


def require_fit_to_score(trained: DataFacts, now: DataFacts, splits: list[str], is_chosen: bool) -> None:
    """Refuses data whose scores would mislead. `is_chosen` if the user named it, and did not leave it to the run."""
    if now.synthetic:
        return
    if trained.fingerprint.endswith("-logarithms") != now.fingerprint.endswith("-logarithms"):
        raise UserError(
            f"The run and {now.path} differ in whether the dense values become logarithms, so the model would get "
            "inputs of another scale. Give data in the form that it was trained on, or set data.log_counts."
        )
    for name in splits:
        split = now.splits[name]
        change = split_change(trained, now, name)
        is_new = name not in trained.splits or not trained.splits[name].examples
        if (change or is_new) and split.held_out and has_same_training_files(trained, now):
            raise UserError(
                f"This {name} split would be held out of examples that the run was trained on. "
                "Leave data.hold_out and data.hold_out_one_in as they were in training."
            )
        is_training_data = bool(split.files) and split.files == trained.splits["train"].files and not split.held_out
        if is_training_data and not is_chosen:
            raise UserError(f"The run was trained on {split.files[0].path}, so its score there is no {name} score.")
        if change and not is_chosen:
            raise UserError(
                f"The {name} data has changed since training. {change} To score it as it is now, add --data {now.path}"
            )
        _require_same_labels(trained.splits["train"], split)


def _require_same_labels(trained: SplitFacts, scored: SplitFacts) -> None:
    if trained.declared_labels is None or scored.declared_labels is None:
        return
    if (trained.declared_features, trained.declared_labels) != (scored.declared_features, scored.declared_labels):
        raise UserError(
            f"{scored.files[0].path} declares {scored.declared_features:,} features and {scored.declared_labels:,} "
            f"labels, and the run was trained on {trained.declared_features:,} and {trained.declared_labels:,}. "
            "The same numbers stand for other things there."
        )
