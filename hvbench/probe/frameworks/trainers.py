"""The libraries that run a PyTorch loop for the user. Their steps are PyTorch's; these hooks add their pauses."""

from __future__ import annotations

from typing import Any, Callable

from ..process import probe
from ..segments import Kind
from ..wrapping import Noted, timing, wrap


def _noting_trainer(name: str) -> Noted:
    def note(args: tuple[Any, ...]) -> None:
        probe.program.trainer = name

    return Noted(note)


def _hook_lightning(module: Any) -> None:
    wrap(module, "Trainer.fit", _noting_trainer("lightning"))
    timing(Kind.SAVING, "Trainer.save_checkpoint")(module)


def _hook_transformers(module: Any) -> None:
    wrap(module, "Trainer.train", _noting_trainer("transformers"))
    timing(Kind.SAVING, "Trainer._save_checkpoint", "Trainer.save_model")(module)
    timing(Kind.EVALUATION, "Trainer.evaluate", "Trainer.predict")(module)


def _leave_it_to_hvbench(module: Any) -> None:
    probe.stand_down("The program records itself through hvbench, into a run directory of its own.")


HOOKS: dict[str, Callable[[Any], None]] = {
    "lightning.pytorch.trainer.trainer": _hook_lightning,
    "pytorch_lightning.trainer.trainer": _hook_lightning,
    "lightning.pytorch.loops.evaluation_loop": timing(Kind.EVALUATION, "_EvaluationLoop.run"),
    "pytorch_lightning.loops.evaluation_loop": timing(Kind.EVALUATION, "_EvaluationLoop.run"),
    "transformers.trainer": _hook_transformers,
    "safetensors.torch": timing(Kind.SAVING, "save_file"),
    "hvbench.recording.recorder": _leave_it_to_hvbench,
}
