"""What a TensorBoard scalar is, by the tags that OpenSeq2Seq, Keras and most scripts give them."""

import re
from dataclasses import dataclass
from pathlib import Path

_SPLITS = dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "validation") | {"test": "test"}
_FILLERS = {
    *("train", "training", "epoch", "batch", "step", "iter", "vs", "iterations", "optimization"),
    *("score", "metrics", "losses", "avg", "average", "mean", "running"),
}
# In both tables, the earlier of two names for a column is the likelier.
_LOSSES = ("loss", "total loss", "loss total", "lm loss", "cross entropy", "cross entropy loss", "ce loss", "nll loss")
_TRAINING = {
    **dict.fromkeys(_LOSSES, "global_loss"),
    **dict.fromkeys(("learning rate", "lr"), "learning_rate"),
    **dict.fromkeys(("global gradient norm", "gradient norm", "grad norm"), "gradient_norm"),
    "loss scale": "loss_scale",
}
_EVALUATION = {
    **dict.fromkeys(_LOSSES, "loss"),
    "bleu": "bleu",
    **dict.fromkeys(("accuracy", "acc", "categorical accuracy", "sparse categorical accuracy"), "accuracy"),
}


@dataclass(frozen=True)
class Meaning:
    split: str | None
    """The split that was scored, or None for training."""
    column: str
    preference: int
    """The place of its name in the table. Two tags with the same place are two spellings of one name."""
    in_epochs: bool


def meaning_of(tag: str, folder_split: str | None) -> Meaning | None:
    """What a tag stands for. None for a scalar that hvbench has no column for."""
    words = re.findall("[a-z]+", tag.lower().replace("loss_optimization/", ""))
    split = _split_of(words, folder_split)
    # In "loss/total_loss", the group's name comes again in the scalar's.
    telling = [word for word in words if word not in _FILLERS and word not in _SPLITS]
    if len(telling) > 1 and telling[0] == telling[-1]:
        telling = telling[1:]
    name = " ".join(telling)
    columns = _EVALUATION if split else _TRAINING
    if name not in columns:
        return None
    return Meaning(split, columns[name], list(columns).index(name), in_epochs=words[0] == "epoch")


def _split_of(words: list[str], folder_split: str | None) -> str | None:
    for word in words:
        if word in _SPLITS:
            return _SPLITS[word]
    return None if "train" in words else folder_split


def split_of_folder(folder: Path) -> str | None:
    """The split whose scores a folder holds by its name, such as `validation`. None for any other folder."""
    word = re.split("[-_]", folder.name.lower())[0]
    # Many a project's folder is called test or dev.
    if word in ("test", "dev") and not (folder.parent / "train").is_dir():
        return None
    return _SPLITS.get(word)
