"""How each kind of program spells the changes that are made inside it."""

from collections.abc import Callable
from dataclasses import dataclass

from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import Compress, WaitFree
from hvbench.analysis.model.work_changes import Accumulate, MixedPrecision, SaveLessOften
from hvbench.config.load import Settings
from hvbench.rundir.manifest import Launch


@dataclass(frozen=True)
class Spelling:
    how: str = ""
    """What to write or set. It is empty if the program has no known way."""
    settings: Settings | None = None
    """The same as settings of `hvbench train`."""


@dataclass(frozen=True)
class Framework:
    spell: Callable[[Change, Launch], Spelling]
    faster_input: str
    time_input: str
    """How to have the wait for input timed."""


def _in_our_trainer(change: Change, launch: Launch) -> Spelling:
    match change:
        case Accumulate():
            passes = launch.stored_count("batch.accumulation") or 1
            return _setting("batch.accumulation", round(change.factor * passes))
        case Compress():
            return _setting("exchange.compression", "fp16")
        case WaitFree():
            return _setting("exchange.mode", "wait_free")
        case MixedPrecision():
            return _setting("precision", "auto")
        case SaveLessOften():
            return _setting("checkpoint.every_steps", change.every_steps)
    return Spelling()


def _setting(key: str, value: int | str) -> Spelling:
    return Spelling(f"`--set {key}={value}`", {key: value})


def _in_horovod(change: Change, launch: Launch) -> Spelling:
    match change:
        case Accumulate():
            return Spelling(f"add up {change.factor:g} batches' gradients, as `backward_passes_per_step` does")
        case Compress():
            return Spelling("`compression=hvd.Compression.fp16`")
    return Spelling()


def _in_no_known_way(change: Change, launch: Launch) -> Spelling:
    return Spelling()


_PREFETCH = "Load ahead of the step and in parallel: `dataset.prefetch(tf.data.AUTOTUNE)`, from a local disk."
_TIME_INPUT = "Record the run again, with the wait for each batch timed apart from the step."

TRAINER = Framework(
    spell=_in_our_trainer,
    faster_input="Keep the prepared data on a local disk, by setting `HVBENCH_CACHE` to a folder there.",
    time_input=_TIME_INPUT,
)
HOROVOD = Framework(
    spell=_in_horovod,
    faster_input=_PREFETCH,
    time_input="Record the run again: `KerasCallback` times it if the model is compiled with steps_per_execution=1.",
)
BASELINE = Framework(
    spell=_in_no_known_way,
    faster_input="Load ahead of the step and in parallel, from a local disk.",
    time_input=_TIME_INPUT,
)


def framework_of(launch: Launch) -> Framework:
    if launch.engine:
        return BASELINE
    if launch.source == "train":
        return TRAINER
    return HOROVOD
