"""At which step a checkpoint was saved, and so which of several is the newest."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hvbench.checkpoints.bundle import index_file
from hvbench.checkpoints.formats import open_one
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.origin import is_derived
from hvbench.checkpoints.roles import step_counters
from hvbench.checkpoints.v1_file import prefix_of, v1_files
from hvbench.errors import UserError

STATE_FILE = "checkpoint"

_ENDING = re.compile(r"(\.weights)?\.(keras|h5|hdf5|json|pth?|pth?\.tar|bin|safetensors)$")
# A score in a file's name is no step. It is a number after a score's name, as in loss=3, or one with a decimal point,
# as in net-0.95. The second kind must not begin inside a word such as net2.
# Of three numbers between points the last two are the score, as in net.8.0.95, unless the first is 0: net.0.95.8.
_SCORE = re.compile(
    r"(loss|acc|accuracy|score|bleu|auc|error|ppl|mae|mse|f1|lr)[-_=]?-?\d+(\.\d+)?(e-\d+)?"
    r"|(?<![a-z\d])((0\.\d+|\d+\.\d+(?!\.?\d))(e-\d+)?|nan|inf)(?![a-z])"
)
_COPY_MARK = re.compile(r"( \(\d+\)|( -)? copy( \d+)?| \(copy\))+$")
_THOUSANDS = re.compile(r"(\d+(?:\.\d+)?)k(?![a-z])")
_STEP_LABELS = (r"step|iter|iteration", r"epoch|ckpt")


def stored_step(checkpoint: Checkpoint) -> int | None:
    """The step in one of the checkpoint's counters, or None if it has none that can be read."""
    if checkpoint.step is not None:
        return checkpoint.step
    scalars = [tensor.name for tensor in checkpoint.with_role("other") if tensor.is_numeric and not tensor.shape]
    for name in step_counters(scalars):
        with contextlib.suppress(UserError, ValueError, OverflowError):
            return int(checkpoint.read(name))
    return None


def step_of(checkpoint: Checkpoint) -> int | None:
    """The step in the checkpoint, or else in its name where its format puts it there. None if neither has one."""
    step = stored_step(checkpoint)
    # TensorFlow 1 ends a name with the step. TensorFlow 2's managers count their saves there, and Keras its epochs.
    if step is None and checkpoint.format in ("hvbench", "TensorFlow 1"):
        match = re.search(r"[-_](\d+)$", _SCORE.sub("#", checkpoint.path.name.lower()))
        return int(match[1]) if match else None
    return step


def _plain_name(path: Path) -> str:
    """The name without scores and what a file manager adds to a copy, and with 1.5k as 1500."""
    name = _COPY_MARK.sub("", _ENDING.sub("", path.name.lower()))
    name = _THOUSANDS.sub(lambda match: f"{1000 * float(match[1]):.0f}", name)
    return _SCORE.sub("#", name)


def series_of(path: Path) -> str:
    """What a name shares with the names of its earlier and later saves."""
    return re.sub(r"[\d#-]", "", _plain_name(path))


def counters_in_name(path: Path) -> tuple[int, ...]:
    """The whole numbers that are no scores, the most telling first: (110,) for net.110-0.72.hdf5."""
    name = _plain_name(path)
    numbers = []
    for label in _STEP_LABELS:
        numbers += re.findall(rf"(?:{label})s?[-_=.]?(\d+)", name)
    numbers += re.findall(r"\d+", name)
    return tuple(map(int, numbers))


def named_by_state_file(folder: Path) -> Path | None:
    """The prefix that TensorFlow's file `checkpoint` names as the newest, if the folder has that file."""
    if not (folder / STATE_FILE).is_file():
        return None
    with (folder / STATE_FILE).open(encoding="utf-8-sig", errors="replace") as file:
        match = re.search(r'^model_checkpoint_path: *"(.+)"', file.read(1 << 16), re.MULTILINE)
    if match is None:
        return None
    # Often an absolute path on the machine that trained.
    return prefix_of(folder / re.split(r"[/\\]", match[1])[-1])


def oldest_first(paths: list[Path]) -> list[Path]:
    """Sorts by the step inside, then by the numbers in the names, then by the file named `checkpoint`, then by time.

    Each kind of evidence reorders only the checkpoints that have it, so a damaged one keeps the place of its name.
    """
    if len(paths) < 2:
        return paths
    opened = {}
    for path in paths:
        with contextlib.suppress(UserError):
            opened[path] = open_one(path)
    pointed_at = {named_by_state_file(folder) for folder in {path.parent for path in paths}}
    order = sorted(paths, key=lambda path: (path in pointed_at, _modified_s(path), path))

    by_series: dict[str, dict[Path, Any]] = defaultdict(dict)
    for path in paths:
        counters = counters_in_name(path)
        if counters:
            by_series[series_of(path)][path] = counters
    for series in by_series.values():
        order = _reordered(order, series)

    steps = {path: stored_step(checkpoint) for path, checkpoint in opened.items()}
    if all(step is None for step in steps.values()):
        steps = {path: step_of(checkpoint) for path, checkpoint in opened.items()}
    order = _reordered(order, {path: step for path, step in steps.items() if step is not None})
    # An average or an export carries the step of its source, but training never was there.
    derived = {path for path, checkpoint in opened.items() if is_derived(checkpoint)}
    return sorted(order, key=lambda path: path not in derived)


def _reordered(order: list[Path], keys: Mapping[Path, Any]) -> list[Path]:
    """The paths that have a key are sorted among the places that they hold. Ties and the others stay as they are."""
    by_key = iter(sorted((path for path in order if path in keys), key=keys.__getitem__))
    return [next(by_key) if path in keys else path for path in order]


def _modified_s(path: Path) -> float:
    for file in (index_file(path), path, *v1_files(path)):
        if file.exists():
            return file.stat().st_mtime
    return 0.0
