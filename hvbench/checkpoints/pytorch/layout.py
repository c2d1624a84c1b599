"""Which files make up one PyTorch checkpoint: a single file, shards, or a folder as Hugging Face saves it."""

import re
from pathlib import Path

from hvbench.checkpoints.containers import listed_shards
from hvbench.checkpoints.pytorch.safetensors_file import has_safetensors_start
from hvbench.checkpoints.pytorch.torch_file import has_torch_start
from hvbench.errors import UserError

TRAINER_STATE = "trainer_state.json"

_START_BYTES = 32
_OWN_SUFFIXES = (".pt", ".pth", ".safetensors")
# Other programs use these too, so the content decides.
_SHARED_SUFFIXES = (".ckpt", ".bin", ".tar", ".pyth", ".chkpt", ".model")
_LISTING = re.compile(r".+\.(safetensors|bin)\.index(\.\w+)?\.json")
_SHARD = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.(safetensors|bin))")
# Accelerate numbers all models but the first.
_MODEL = re.compile(
    r"(?P<kind>adapter_|diffusion_)?(pytorch_)?model(?P<number>_[1-9])?(-\d{5}-of-\d{5})?"
    r"\.(?P<format>safetensors|bin|pth?)(\.index\.json)?"
)
_SAVE_FOLDER = re.compile(r"checkpoint|ckpt|step|epoch|iter|best|last|latest|final|^\d+$", re.IGNORECASE)
_RANK_FILE = re.compile(r"rank[-_]?\d|^consolidated\.\d", re.IGNORECASE)
_COMPANION = re.compile(
    r"(optimizer|optim|scheduler|scaler|rng_state|random_states|training_args|sampler)(_\d+)?\.(pth?|bin|pkl)"
)


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START_BYTES)


def is_pytorch_file(path: Path) -> bool:
    """Whether its name or its first bytes say so. Thus a damaged one is found too."""
    if not path.is_file():
        return False
    if path.suffix in _OWN_SUFFIXES or _LISTING.fullmatch(path.name) or _MODEL.fullmatch(path.name):
        return True
    start = start_of(path)
    return has_torch_start(start) or has_safetensors_start(start)


def is_companion(path: Path) -> bool:
    """Whether its name is that of a file with training's state, which lies beside a model."""
    return bool(_COMPANION.fullmatch(path.name))


def whole_of(file: Path) -> Path:
    """Given one shard, the file that lists all, or else the first that exists. Any other path stays as it is."""
    match = _SHARD.fullmatch(file.name)
    if match is None:
        return file
    listing = file.with_name(f"{match['stem']}{match['suffix']}.index.json")
    if listing.is_file() and file in listed_shards(listing):
        return listing
    return next((shard for shard in _shards_of(file) if shard.is_file()), file)


def _shards_of(file: Path) -> list[Path]:
    """The files that it stands for, whether they exist or not."""
    if _LISTING.fullmatch(file.name):
        return listed_shards(file)
    match = _SHARD.fullmatch(file.name)
    if match is None:
        return [file]
    names = [f"{match['stem']}-{n:05d}-of-{match['count']}{match['suffix']}" for n in range(int(match["count"]) + 1)]
    # Most programs count from 1.
    from_zero = file.with_name(names[0]).exists()
    return [file.with_name(name) for name in (names[:-1] if from_zero and len(names) > 1 else names[1:])] or [file]


def files_of(path: Path) -> dict[Path, str | None]:
    """The checkpoint's files with tensors, whether they exist or not, each with what to put before its names."""
    if not path.is_dir():
        return dict.fromkeys(_shards_of(path), path.stem if is_companion(path) else None)
    files: dict[Path, str | None] = {}
    for place, model in enumerate(_models_in(path)):
        files |= dict.fromkeys(_shards_of(model), model.name.partition(".")[0] if place else None)
    return files | {file: file.stem for file in sorted(path.iterdir()) if is_companion(file) and file.is_file()}


def listings_of(path: Path) -> list[Path]:
    """The checkpoint's files without tensors: lists of shards, and the Trainer's state."""
    candidates = _models_in(path) if path.is_dir() else [path]
    listings = [file for file in candidates if _LISTING.fullmatch(file.name)]
    return [*listings, path / TRAINER_STATE] if (path / TRAINER_STATE).is_file() else listings


def _models_in(folder: Path) -> list[Path]:
    """The models in a folder that is one checkpoint. Of one model in two formats, safetensors is taken."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.is_dir())
    has_companion = any(map(is_companion, entries))
    models = {}
    for entry in sorted(entries, key=lambda entry: ".safetensors" in entry.name):
        match = _MODEL.fullmatch(entry.name)
        if match is None:
            continue
        # model.pt and model_2.bin may as well be saves of a series, each with its optimizer's state inside.
        is_certain = not match["format"].startswith("pt") and not match["number"]
        if is_certain or (has_companion and not match["number"]) or _is_accelerates(folder, match["format"]):
            models[match["number"] or "", match["kind"] or ""] = whole_of(entry)
    return [models[key] for key in sorted(models)]


def _is_accelerates(folder: Path, file_format: str) -> bool:
    return not file_format.startswith("pt") and (folder / "random_states_0.pkl").is_file()


def checkpoints_in(folder: Path) -> list[Path]:
    """The folder itself if it is one checkpoint, and otherwise those in it, in no order."""
    models = _models_in(folder)
    found = {whole_of(entry) for entry in folder.iterdir() if _is_save(entry)}
    # model.safetensors is the folder's model, unless it is only the first of a series such as model_2.safetensors.
    if models and not any(re.search(r"[-_]\d+$", path.stem) for path in found - set(models) if not _is_shard(path)):
        return [folder]
    if sum(bool(_RANK_FILE.search(path.name)) for path in found) > 1:
        raise UserError(
            f"{folder} has a file for each rank, and they do not say which values are parts and which are copies. "
            "Give one of the files."
        )
    return [*found, *(entry for entry in folder.iterdir() if _is_checkpoint_folder(entry))]


def left_out_of(folder: Path) -> list[Path]:
    """What else a checkpoint's folder has that may hold tensors, such as DeepSpeed's folder or another format."""
    counted = {*files_of(folder), *listings_of(folder)}
    entries = sorted(entry for entry in folder.iterdir() if entry not in counted and not entry.name.startswith("."))
    return [entry for entry in entries if entry.is_dir() or _is_save(entry)]


def _is_shard(path: Path) -> bool:
    return bool(_SHARD.fullmatch(path.name))


def _is_save(entry: Path) -> bool:
    if entry.name.startswith(".") or is_companion(entry):
        return False
    return entry.suffix in (*_OWN_SUFFIXES, *_SHARED_SUFFIXES, ".json") and is_pytorch_file(entry)


def _is_checkpoint_folder(entry: Path) -> bool:
    """Whether it is a save such as checkpoint-500, and not one model of a pipeline, such as text_encoder."""
    if entry.name.startswith(".") or not _SAVE_FOLDER.search(entry.name):
        return False
    try:
        return entry.is_dir() and bool(_models_in(entry))
    except PermissionError:
        return False


def refuse_distributed(folder: Path) -> None:
    if any(folder.glob("*.distcp")):
        raise UserError(
            f"{folder} is a checkpoint of torch.distributed.checkpoint, which is not read. Make one file of it with: "
            "python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER FILE"
        )
