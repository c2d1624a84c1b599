"""Writing a run's checkpoint as a SavedModel."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.steps import step_of
from hvbench.data.digits import SIDE
from hvbench.errors import UserError
from hvbench.outputs.user_files import Output, Purpose
from hvbench.rundir.manifest import last_training
from hvbench.terminal import say
from hvbench.training.auto_settings import choose
from hvbench.training.devices import claim_device
from hvbench.training.saving.restore import choose_checkpoint, restore, weight_variables
from hvbench.training.serving import signatures
from hvbench.training.serving.readme import readme
from hvbench.training.serving.request import ExportRequest
from hvbench.training.stored_config import stored_vocabulary
from hvbench.workloads import build_workload
from hvbench.workloads.base import Workload
from hvbench.workloads.image_classifier import ImageWorkload
from hvbench.workloads.networks.network import Network
from hvbench.workloads.transformer.model import Transformer

_README = "README.md"
_VOCABULARY = "assets/vocabulary.model"
# The graph comes last, so that a new folder that has one is whole.
_FILES = (_README, "variables/variables.data-00000-of-00001", "variables/variables.index", "saved_model.pb")


@dataclass(frozen=True)
class Exported:
    source: Checkpoint
    files: list[Output]


def export_saved_model(request: ExportRequest, force: bool) -> Exported:
    config = request.config
    checkpoint = choose_checkpoint(request.run, request.choice)
    # As for any export, the source is part of the purpose: the run may have deleted that of an earlier one.
    purpose = Purpose(f"the SavedModel of {checkpoint.path.resolve()}")
    inputs = [request.run.path, *checkpoint.files]
    names = (_VOCABULARY, *_FILES) if config.is_text else _FILES
    outputs = [Output(request.folder / name, purpose, inputs=inputs, force=force, makes_folder=True) for name in names]
    if config.data.path is None:
        say(f"Warning: {request.run.path} was trained on synthetic data, so the model's answers mean nothing.")

    model = _restored(request, checkpoint)
    signature = _signature(request, model)
    request.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".hvbench-", dir=request.folder) as scratch:
        _save(request, model, signature, Path(scratch))
        Path(scratch, _README).write_text(readme(config, signature, step_of(checkpoint), _VOCABULARY), "utf-8")
        for name, output in zip(names, outputs, strict=True):
            output.move_in(Path(scratch, name))
    return Exported(checkpoint, outputs)


def _restored(request: ExportRequest, checkpoint: Checkpoint) -> Workload:
    """The model in float32, which is how weights are stored in any precision, and what every device computes in."""
    # The run may still be training on the GPUs.
    config = request.config.model_copy(update={"device": "cpu", "precision": "float32", "kernels": "stock"})
    device = claim_device(config, local_rank=0, local_ranks=1)
    # A network gets the compiled kernels all the same, but its dense layers call none of them.
    choices = choose(config, [device])
    model = build_workload(config, choices.precision, choices.load_kernels(device))
    variables = weight_variables(model)
    restore(checkpoint, variables)
    for name, variable in variables.items():
        if not np.isfinite(variable.numpy()).all():
            raise UserError(f"{checkpoint.path} has NaN or infinite values in {name}. Give an earlier --checkpoint.")
    return model


def _signature(request: ExportRequest, model: Workload) -> signatures.Signature:
    if isinstance(model, Transformer):
        return signatures.of_transformer(model, stored_vocabulary(request.run), request.config.eval)
    if isinstance(model, Network):
        data = last_training(request.run).data
        assert data
        # Digits from svm files have whatever scale those files gave them, so they stay features.
        takes_digits = model.config.input_dim == SIDE**2 and (data.kind != "features" or data.synthetic)
        return signatures.of_network(model, takes_digits)
    assert isinstance(model, ImageWorkload)
    return signatures.of_image_model(model)


def _save(request: ExportRequest, model: Workload, signature: signatures.Signature, folder: Path) -> None:
    def serve(batch: tf.Tensor) -> dict[str, tf.Tensor]:
        return {signature.output.name: tf.ensure_shape(signature.compute(batch), signature.output.shape)}

    root = tf.Module()
    root.weights = model.weights | model.statistics
    if request.config.is_text:
        root.vocabulary = tf.saved_model.Asset(str(request.run.vocabulary.absolute()))
    graph = tf.function(serve, input_signature=[signature.input], autograph=False)
    try:
        tf.saved_model.save(root, str(folder.absolute()), signatures={"serving_default": graph})
    except tf.errors.OpError as error:
        raise UserError(f"Could not write {request.folder}: {error.message.rpartition(';')[2].strip()}") from None
