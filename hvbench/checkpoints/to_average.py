"""Which checkpoints `average` takes: those of one training, each step once, and the last ones by step."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

from hvbench import units
from hvbench.checkpoints.bundle import index_file
from hvbench.checkpoints.compare import require_not_pytorch, require_whole
from hvbench.checkpoints.formats import open_one
from hvbench.checkpoints.kinship import have_equal_weights, why_unrelated
from hvbench.checkpoints.locate import all_checkpoints
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.origin import is_derived, read_origin, run_id_behind
from hvbench.checkpoints.steps import counters_in_name, oldest_first, series_of, step_of
from hvbench.errors import UserError
from hvbench.rundir.layout import DAMAGED_FOLDER
from hvbench.terminal import Progress

_BEST = re.compile(r"(?<![a-z])(model)?best(model|weights?|ckpt|checkpoint)?(?![a-z])")


def choose_for_average(paths: list[Path], last: int | None) -> list[Checkpoint]:
    """The checkpoints to average, oldest first. One run or folder means all that it holds; of several, its newest."""
    if len(paths) == 1:
        candidates = all_checkpoints(paths[0])
        named = set()
    else:
        meant = {path: all_checkpoints(path)[-1] for path in paths}
        distinct = {found.resolve(): found for found in meant.values()}
        candidates = oldest_first(list(distinct.values()))
        named = {found.resolve() for path, found in meant.items() if not path.is_dir() or path == found}
    # With --last, even a checkpoint that was named is only a candidate: a shell's * names everything.
    wanted = set() if last else named
    chosen = _newest_distinct(_regular_saves(candidates, wanted), last)
    if len(chosen) < (last or 2):
        raise UserError(
            f"Found {units.counted(len(chosen), 'checkpoint')}, and {last or 2} are needed to average. "
            "Each step counts once, and best checkpoints and earlier averages do not count beside the others."
        )
    _require_one_training(chosen)
    return chosen


def _regular_saves(candidates: list[Path], wanted: set[Path]) -> list[Path]:
    """Leaves out best checkpoints, damaged ones and earlier averages, unless they are `wanted` or are all there is."""

    def without(paths: list[Path], is_left_out: Callable[[Path], bool]) -> list[Path]:
        return [path for path in paths if path.resolve() in wanted or not is_left_out(path)]

    candidates = without(candidates, _lies_apart) or candidates
    candidates = without(candidates, _is_average_or_export) or candidates
    regular = without(candidates, lambda path: bool(_BEST.search(path.name.lower())))
    # With save_best_only, the best ones are the series, and one final save beside them is none.
    return regular if len(regular) > 1 else candidates


def _lies_apart(path: Path) -> bool:
    """Whether its folder keeps checkpoints for their score or for their damage."""
    folder = path.absolute().parent.name.lower()
    return folder == DAMAGED_FOLDER or bool(_BEST.match(folder))


def _is_average_or_export(path: Path) -> bool:
    """Whether hvbench derived it from other checkpoints. Damage is named later, if it is among those to average."""
    try:
        return index_file(path).is_file() and is_derived(open_one(path))
    except UserError:
        return False


def _newest_distinct(candidates: list[Path], last: int | None) -> list[Checkpoint]:
    """The `last` newest candidates, or all, without copies of one step, and oldest first."""
    is_numbered = any(map(counters_in_name, candidates))
    chosen: list[Checkpoint] = []
    for path in reversed(candidates):
        if len(chosen) == last:
            break
        checkpoint = open_one(path)
        require_not_pytorch(checkpoint)
        require_whole(checkpoint)
        has_place = step_of(checkpoint) is not None or bool(counters_in_name(path))
        if last and is_numbered and not has_place:
            continue
        if chosen:
            _require_same_model(checkpoint, chosen[0])
        if not any(_is_repeat(checkpoint, newer) for newer in chosen):
            chosen.append(checkpoint)
    return chosen[::-1]


def _require_same_model(first: Checkpoint, second: Checkpoint) -> None:
    first_shapes = {(tensor.name, tensor.shape) for tensor in first.with_role("weights")}
    second_shapes = {(tensor.name, tensor.shape) for tensor in second.with_role("weights")}
    mismatch = first_shapes ^ second_shapes
    if mismatch:
        raise UserError(f"{first.path} and {second.path} are different models: see {min(mismatch)[0]}.")


def _is_repeat(first: Checkpoint, second: Checkpoint) -> bool:
    """Whether they are two copies of one step. One training cannot have two different sets of weights at a step."""
    step = step_of(first)
    if step != step_of(second):
        return False
    # An optimizer that was saved but never used holds the same step in every file.
    is_one_series = series_of(first.path) == series_of(second.path)
    are_numbered_apart = is_one_series and counters_in_name(first.path) != counters_in_name(second.path)
    if are_numbered_apart and not step:
        return False
    if have_equal_weights(first, second):
        return True
    if step and not are_numbered_apart:
        raise _unrelated(first, second, f"both are at step {step:,}, with different weights")
    return False


def _require_one_training(checkpoints: list[Checkpoint]) -> None:
    by_run = {run_id_behind(checkpoint): checkpoint for checkpoint in checkpoints}
    by_run.pop(None, None)
    if len(by_run) > 1:
        first, second, *_ = by_run.values()
        raise _unrelated(first, second, "different runs saved them")
    # Neighbours are compared, because a long training drifts far from its start.
    with Progress("Comparing checkpoints", len(checkpoints) - 1) as progress:
        for done, (older, newer) in enumerate(itertools.pairwise(checkpoints)):
            progress.update(done)
            if read_origin(older) and read_origin(newer):
                continue
            reason = why_unrelated(older, newer)
            if reason:
                raise _unrelated(older, newer, reason)


def _unrelated(first: Checkpoint, second: Checkpoint, reason: str) -> UserError:
    return UserError(
        f"{first.path} and {second.path} are not from the same run: {reason}. "
        "The mean of unrelated weights scores worse than either. Give the checkpoints of one run."
    )
