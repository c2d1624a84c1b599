"""What is to be exported, checked before TensorFlow loads."""

from dataclasses import dataclass
from pathlib import Path

from hvbench.checkpoints.locate import all_checkpoints
from hvbench.config.load import Settings
from hvbench.config.networks import DlrmConfig, NetworkConfig
from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.records import is_record, records_of
from hvbench.training.stored_config import stored_config

_ADJUSTABLE = ("eval.beam_size", "eval.length_penalty", "eval.extra_length", "eval.max_length", "eval.batch_size")
_ARRAYS_INSTEAD = "`hvbench checkpoint export` without --format writes its weights."


@dataclass(frozen=True)
class ExportRequest:
    run: RunDirectory
    choice: str
    """As for `choose_checkpoint`."""
    config: RunConfig
    folder: Path


def export_request(path: Path, choice: str | None, settings: Settings, folder: Path) -> ExportRequest:
    """`path` is a run, or a checkpoint inside one. `choice` is the value of --checkpoint."""
    run, choice = _run_and_choice(path, choice)
    config = stored_config(run, settings, reads_data=False)
    for key in settings:
        if key not in _ADJUSTABLE or not config.is_text:
            raise UserError(
                f"{key} has no effect on this export. For a transformer, --set takes {', '.join(_ADJUSTABLE)}."
            )
    require_servable(run, config)
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is not a folder, and a SavedModel needs one. Choose another --output.")
    if is_record(folder.resolve()):
        raise UserError(f"{folder} belongs to the records of a run or sweep. Choose another --output.")
    return ExportRequest(run, choice, config, folder)


def _run_and_choice(path: Path, choice: str | None) -> tuple[RunDirectory, str]:
    if records_of(path):
        return RunDirectory(path), choice or "latest"
    checkpoint = all_checkpoints(path)[-1]
    around = next((folder for folder in checkpoint.resolve().parents if records_of(folder)), None)
    if around is None or choice:
        raise UserError(
            f"{path} is no run of hvbench, and a SavedModel needs the run's settings beside the weights. "
            "Give the run, and name any checkpoint of it with --checkpoint."
        )
    run = RunDirectory(around)
    return run, "best" if path.resolve() == run.best_checkpoints else str(checkpoint)


def require_servable(run: RunDirectory, config: RunConfig) -> None:
    model = config.model
    if isinstance(model, DlrmConfig):
        raise UserError(f"{run.path} is a dlrm run, whose embedding runs only on hvbench's kernels. {_ARRAYS_INSTEAD}")
    if isinstance(model, NetworkConfig):
        sparse = [name for name, placed in model.all_layers.items() if placed.layer.sampling]
        if sparse:
            raise UserError(
                f"{run.path} is a sparse {model.name} network, and the hash tables of {', '.join(sparse)} run only on "
                f"hvbench's kernels. {_ARRAYS_INSTEAD}"
            )
    if config.is_text and config.data.path is None:
        raise UserError(f"{run.path} was trained on synthetic data, so it has no vocabulary. Train it with --data.")
