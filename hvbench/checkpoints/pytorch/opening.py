"""From the files of a PyTorch checkpoint to its list of tensors, in which each stored byte counts once."""

import contextlib
import dataclasses
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from hvbench import units
from hvbench.checkpoints.model import ROLES, Checkpoint, Role, Tensor
from hvbench.checkpoints.pytorch import layout
from hvbench.checkpoints.pytorch.roles import roles_of
from hvbench.checkpoints.pytorch.safetensors_file import has_safetensors_start, read_safetensors
from hvbench.checkpoints.pytorch.torch_file import has_torch_start, read_torch
from hvbench.checkpoints.pytorch.views import Content, Found, Storage, StorageUse
from hvbench.errors import UserError
from hvbench.files import read_at_most

_MAX_TRAINER_STATE_BYTES = 100_000_000
_LFS_START = b"version https://git-lfs"
# The most certain first.
_STEP_KEYS = (
    re.compile(r"global_?steps?|num_updates", re.IGNORECASE),
    re.compile(r"(train_|training_|current_|completed_)?steps?|iter(_num|ation|ations|s)?", re.IGNORECASE),
)
_EPOCH_KEYS = (re.compile(r"(current_)?epoch", re.IGNORECASE),)
_RECORDS = re.compile(r"meta|__metadata__|extra(_state)?|(train(er|ing)?_)?state|progress")
_NOTABLE_SHARE = 0.05
_LISTED_FILES = 5


def open_pytorch(path: Path) -> Checkpoint:
    """Opens a file, a list of shards or a folder, as `layout` finds them."""
    prefixes = layout.files_of(path)
    contents = {file: _content_of(file, is_alone=file == path) for file in prefixes}
    found: list[Found] = []
    numbers: dict[tuple[str, ...], int] = {}
    for file, content in contents.items():
        prefix = (prefixes[file],) if prefixes[file] else ()
        found += [dataclasses.replace(tensor, keys=(*prefix, *tensor.keys)) for tensor in content.found]
        numbers |= {(*prefix, *keys): number for keys, number in content.numbers.items()}
    trainer_state = _trainer_state(path / layout.TRAINER_STATE)
    numbers |= trainer_state.numbers
    tensors = _tensors(found, roles_of(found))
    views = {tensor.name: place.view for tensor, place in zip(tensors, found, strict=True)}
    with_tensors = [content for content in contents.values() if content.found]
    return Checkpoint(
        path=path,
        format="safetensors" if all(map(_is_safetensors, prefixes)) else "PyTorch",
        files=[*(file for file in contents if file.is_file()), *layout.listings_of(path)],
        tensors=tensors,
        faults=[fault for content in (*contents.values(), trainer_state) for fault in content.faults],
        read=lambda name: views[name].read(),
        archives=[file for file, content in contents.items() if content.is_archive],
        has_checksums=all(content.has_checksums for content in with_tensors),
        step=_step(numbers, found),
        epoch=_counter(numbers, found, _EPOCH_KEYS),
        remarks=_remarks(path, found, tensors),
    )


def _is_safetensors(file: Path) -> bool:
    return has_safetensors_start(layout.start_of(file)) if file.is_file() else file.suffix == ".safetensors"


def _content_of(file: Path, is_alone: bool) -> Content:
    """One of several files may be damaged or missing, and the others are still listed."""
    try:
        return _read(file)
    except UserError as error:
        if is_alone:
            raise
        return Content(faults=[str(error)])


def _read(file: Path) -> Content:
    if not file.is_file():
        raise UserError(f"{file} is missing.")
    start = layout.start_of(file)
    if has_safetensors_start(start):
        return read_safetensors(file)
    if has_torch_start(start):
        return read_torch(file)
    if not start:
        raise UserError(f"{file} is empty.")
    if start.startswith(_LFS_START):
        raise UserError(f"{file} is only a pointer of Git LFS. Fetch the file itself with: git lfs pull")
    raise UserError(
        f"{file} is damaged, or neither torch.save nor safetensors wrote it: it does not begin as theirs do."
    )


def _trainer_state(file: Path) -> Content:
    """The step that Hugging Face's Trainer notes beside a checkpoint, if this is one of its folders."""
    if not file.is_file():
        return Content()
    try:
        step = int(json.loads(read_at_most(file, _MAX_TRAINER_STATE_BYTES))["global_step"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return Content(faults=[f"{file} is damaged: it gives no global_step."])
    return Content(numbers={("global_step",): step})


def _tensors(found: list[Found], roles: list[Role]) -> list[Tensor]:
    # Shared values count for the weights before any other role, and for the largest view before its slices.
    claim_order = sorted(range(len(found)), key=lambda place: (ROLES.index(roles[place]), -found[place].view.size))
    uses: dict[Storage, StorageUse] = defaultdict(StorageUse)
    own_values = {place: uses[found[place].view.storage].own_values(found[place].view) for place in claim_order}
    tensors = []
    uses_of_name: Counter[str] = Counter()
    for place, tensor in enumerate(found):
        view = tensor.view
        # The keys 1 and "1" give one name.
        uses_of_name[tensor.name] += 1
        name = tensor.name if uses_of_name[tensor.name] == 1 else f"{tensor.name} ({uses_of_name[tensor.name]})"
        own_bytes = own_values[place] * view.bits // 8
        stored_bytes = own_bytes * view.storage.stored_bytes // max(1, view.storage.size_bytes)
        tensors.append(Tensor(name, view.shape, view.dtype, roles[place], stored_bytes, view.size - own_values[place]))
    return tensors


def _step(numbers: dict[tuple[str, ...], int], found: list[Found]) -> int | None:
    """The program's own count, or else the optimizer's."""
    step = _counter(numbers, found, _STEP_KEYS)
    if step is not None:
        return step
    # An optimizer counts for each parameter, and one that had no gradient in some steps has a lower count.
    counts = [number for keys, number in numbers.items() if keys[-1] == "step" and keys[-3:-2] == ("state",)]
    for tensor in found:
        if tensor.mark == "optimizer" and tensor.keys[-1] == "step":
            counts += _as_count(tensor)
    return max(counts, default=None)


def _counter(numbers: dict[tuple[str, ...], int], found: list[Found], patterns: tuple[re.Pattern, ...]) -> int | None:
    """A number among the checkpoint's own keys. One in its settings, such as `args.steps`, is a plan and no count."""

    def fits(keys: tuple[str, ...], pattern: re.Pattern) -> bool:
        return 0 < len(keys) <= 2 and bool(pattern.fullmatch(keys[-1])) and all(map(_RECORDS.fullmatch, keys[:-1]))

    for pattern in patterns:
        counts = [number for keys, number in numbers.items() if fits(keys, pattern)]
        for tensor in found:
            if fits(tensor.keys, pattern):
                counts += _as_count(tensor)
        if counts:
            return counts[0]
    return None


def _as_count(tensor: Found) -> list[int]:
    """Its one value, or nothing if it has more or cannot be read."""
    if tensor.view.size == 1:
        with contextlib.suppress(UserError, ValueError, OverflowError, TypeError):
            return [int(tensor.view.read().item())]
    return []


def _remarks(path: Path, found: list[Found], tensors: list[Tensor]) -> list[str]:
    remarks = []
    tied = sum(tensor.shared_values for tensor in tensors if tensor.role == "weights")
    if tied:
        remarks.append(f"Tied or shared weights count once, which leaves out {units.counted(tied, 'value')}.")
    stored_bytes = sum(storage.stored_bytes for storage in {tensor.view.storage for tensor in found})
    unused_bytes = stored_bytes - sum(tensor.bytes for tensor in tensors)
    if unused_bytes > _NOTABLE_SHARE * stored_bytes:
        remarks.append(
            f"{units.size(unused_bytes)} belong to no tensor: a slice is saved with all that it was cut from, "
            "unless it is cloned first."
        )
    left_out = [entry.name for entry in layout.left_out_of(path)] if path.is_dir() else []
    if left_out:
        more = ", and more" if len(left_out) > _LISTED_FILES else ""
        remarks.append(f"In the folder, but not counted: {', '.join(left_out[:_LISTED_FILES])}{more}.")
    return remarks
