"""How each kind of program spells the changes that are made inside it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import ExchangeOncePerStep, WaitFree
from hvbench.analysis.model.host_changes import FewerLaunches
from hvbench.analysis.model.sending_changes import Compress, LocalSteps, PowerSgd, UseFactors
from hvbench.analysis.model.work_changes import Accumulate, MixedPrecision, SaveLessOften
from hvbench.config.load import Settings, assignments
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
    faster_input: Callable[[int, Launch], str]
    """How to have batches in time, given how many must be prepared at once."""
    time_input: str = "Record the run again, with the wait for each batch timed apart from the step."
    own_code: str = "after `run.log` or in Keras's loop and other callbacks"
    """Where the time lies that counts as the user's own code."""
    compile_once: str = (
        "Trace once: give `tf.function` an `input_signature` with None for the sizes that vary, pass tensors and not "
        "Python numbers, and make the function outside the loop."
    )
    uses_horovod: bool = True


def _in_our_trainer(change: Change, launch: Launch) -> Spelling:
    match change:
        case Accumulate():
            passes = launch.stored_count("batch.accumulation") or 1
            return _setting("batch.accumulation", round(change.factor * passes))
        case Compress():
            return _setting("exchange.compression", "fp16")
        case UseFactors():
            return _setting("exchange.factors", True)
        case PowerSgd():
            return _settings({"exchange.compression": "power_sgd", "exchange.power_sgd_rank": change.rank})
        case LocalSteps() if launch.power_sgd_rank:
            return _settings({"exchange.every_steps": change.every_steps, "exchange.compression": None})
        case LocalSteps():
            return _setting("exchange.every_steps", change.every_steps)
        case WaitFree():
            return _setting("exchange.mode", "wait_free")
        case MixedPrecision():
            return _setting("precision", "auto")
        case SaveLessOften():
            return _setting("checkpoint.every_steps", change.every_steps)
    return Spelling()


def _setting(key: str, value: int | str) -> Spelling:
    return _settings({key: value})


def _settings(settings: Settings) -> Spelling:
    flags = " ".join(flag.replace("=", " ", 1) for flag in assignments(settings))
    return Spelling(f"`{flags}`", settings)


def _in_horovod(change: Change, launch: Launch) -> Spelling:
    match change:
        case Accumulate():
            return Spelling(f"add up {change.factor:g} batches' gradients, as `backward_passes_per_step` does")
        case ExchangeOncePerStep():
            return Spelling(f"`backward_passes_per_step={change.exchanges}`, or add the gradients up before Horovod")
        case Compress():
            return Spelling("`compression=hvd.Compression.fp16`")
    return _in_the_trainer(change, launch)


def _in_ddp(change: Change, launch: Launch) -> Spelling:
    match change:
        case Accumulate() if not _trainer_of(launch):
            return Spelling(f"add up {change.factor:g} times as many passes, all but the last under `model.no_sync()`")
        case ExchangeOncePerStep():
            return Spelling("run the others, forward and backward, under `with model.no_sync():`")
        case Compress() if _trainer_of(launch) == "lightning":
            return Spelling("`DDPStrategy(ddp_comm_hook=default_hooks.fp16_compress_hook)`")
        case Compress():
            return Spelling("`model.register_comm_hook(None, default_hooks.fp16_compress_hook)`")
        case PowerSgd():
            state = f"powerSGD_hook.PowerSGDState(None, matrix_approximation_rank={change.rank})"
            hook = _ddp_hook(state, "powerSGD_hook.powerSGD_hook", launch)
            return Spelling(f"{hook}, which sets in after 1,000 steps")
        case LocalSteps():
            state = "post_localSGD_hook.PostLocalSGDState(None, None, 100, post_local_gradient_allreduce=False)"
            if _trainer_of(launch) == "lightning":
                period = f", model_averaging_period={change.every_steps}"
                return Spelling(_ddp_hook(state, f"post_localSGD_hook.post_localSGD_hook{period}", launch))
            averager = f"PeriodicModelAverager(period={change.every_steps}, warmup_steps=100)"
            hook = _ddp_hook(state, "post_localSGD_hook.post_localSGD_hook", launch)
            return Spelling(f"{hook} and `PostLocalSGDOptimizer(optimizer, {averager})`, which set in after 100 steps")
    return _in_the_trainer(change, launch)


def _ddp_hook(state: str, hook: str, launch: Launch) -> str:
    if _trainer_of(launch) == "lightning":
        return f"`DDPStrategy(ddp_comm_state={state}, ddp_comm_hook={hook})`"
    return f"`model.register_comm_hook({state}, {hook})`"


def _in_fsdp(change: Change, launch: Launch) -> Spelling:
    match change:
        case Accumulate():  # Each pass gathers the weights anew, so more passes would save little.
            return Spelling(f"give each pass {change.factor:g} times the batch, if memory allows")
        case ExchangeOncePerStep():
            return Spelling(
                "if memory holds the whole model and its gradients, give the others "
                "`set_requires_gradient_sync(False)` and `set_reshard_after_backward(False)` with "
                "`reshard_after_forward=False`, or in FSDP 1 `no_sync()` with `SHARD_GRAD_OP`"
            )
        case Compress():
            return Spelling("a 16-bit `param_dtype` and `reduce_dtype` in FSDP's policy for mixed precision")
    return _in_the_trainer(change, launch)


def _in_the_trainer(change: Change, launch: Launch) -> Spelling:
    """The changes that a library's training loop has a setting for."""
    match change, _trainer_of(launch):
        case FewerLaunches(), _ if launch.program and launch.program.framework == "pytorch":
            return Spelling('`torch.compile(model, mode="reduce-overhead")`, and `fused=True` in the optimizer')
        case FewerLaunches(), _ if launch.source != "import":
            return Spelling("run the whole step in one `tf.function(jit_compile=True)`")
        case Accumulate(factor), "lightning":
            return Spelling(f"multiply the Trainer's `accumulate_grad_batches` by {factor:g}")
        case Accumulate(factor), "transformers":
            return Spelling(f"multiply `gradient_accumulation_steps` by {factor:g}")
        case SaveLessOften(every_steps), "lightning":
            return Spelling(f"`ModelCheckpoint(every_n_train_steps={every_steps})`")
        case SaveLessOften(every_steps), "transformers":
            return Spelling(f"`save_steps={every_steps}`")
        case SaveLessOften(every_steps), "keras":
            return Spelling(f"`ModelCheckpoint(save_freq={every_steps})`")
    return Spelling()


def _trainer_of(launch: Launch) -> str | None:
    return launch.program.trainer if launch.program else None


def _with_a_local_cache(workers: int, launch: Launch) -> str:
    return "Keep the prepared data on a local disk, by setting `HVBENCH_CACHE` to a folder there."


def _with_tf_data(workers: int, launch: Launch) -> str:
    return (
        "Load several examples at once, and ahead of the step: do that work in "
        f"`dataset.map(load, num_parallel_calls={workers}).prefetch(tf.data.AUTOTUNE)`."
    )


def _with_loader_workers(workers: int, launch: Launch) -> str:
    now = launch.program.loader_workers if launch.program else None
    aim = "Load ahead of the step and in parallel"
    if now is None and launch.program and launch.program.has_loader_workers:
        return "Load more batches in parallel: raise the `DataLoader`'s `num_workers`, if the host has cores for that."
    if now is None:
        return f"{aim}: move that work into the dataset of a `DataLoader` with `num_workers={workers}`."
    if _trainer_of(launch) == "transformers":
        return f"{aim}: `dataloader_num_workers={workers}`, which is now {now}."
    return f"{aim}: `DataLoader(..., num_workers={workers}, persistent_workers=True)`, where it is now {now}."


def _with_any_loader(workers: int, launch: Launch) -> str:
    return (
        f"Load ahead of the step, and {workers} or more batches at once: `num_workers` in PyTorch, or "
        "`num_parallel_calls` and `prefetch` in tf.data."
    )


def persistent_workers(launch: Launch) -> str:
    if _trainer_of(launch) == "transformers":
        return "`dataloader_persistent_workers=True`"
    return "make one `DataLoader(..., persistent_workers=True)` before the first epoch"


_TIME_INPUT_BY_MONITOR = "Run the job under `hvbench monitor`, which times the wait for each batch."
_BESIDE_TRAINING = "beside loading, computing and saving"

TRAINER = Framework(spell=_in_our_trainer, faster_input=_with_a_local_cache)
HOROVOD = Framework(
    spell=_in_horovod,
    faster_input=_with_tf_data,
    time_input="Record the run again: `KerasCallback` times it if the model is compiled with steps_per_execution=1.",
)
_IMPORTED = Framework(spell=_in_horovod, faster_input=_with_any_loader, time_input=_TIME_INPUT_BY_MONITOR)
_PROBED_TENSORFLOW = Framework(spell=_in_horovod, faster_input=_with_tf_data, own_code=_BESIDE_TRAINING)
_DDP = Framework(
    spell=_in_ddp,
    faster_input=_with_loader_workers,
    time_input=_TIME_INPUT_BY_MONITOR,
    own_code=_BESIDE_TRAINING,
    compile_once=(
        "Compile once: `torch.compile(model, dynamic=True)` outside the loop, with tensors and not changing Python "
        "values as its inputs. `TORCH_LOGS=recompiles` names what changes."
    ),
    uses_horovod=False,
)
_PYTORCH_BY_PARALLELISM = {
    "fsdp": dataclasses.replace(_DDP, spell=_in_fsdp),
    "horovod": dataclasses.replace(_DDP, spell=_in_horovod, uses_horovod=True),
}
BASELINE = Framework(spell=_in_the_trainer, faster_input=_with_tf_data)


def framework_of(launch: Launch) -> Framework:
    program = launch.program
    if program and program.framework == "pytorch":
        return _PYTORCH_BY_PARALLELISM.get(program.parallelism or "", _DDP)
    if program:
        return _PROBED_TENSORFLOW
    if launch.engine:
        return BASELINE
    if launch.source == "train":
        return TRAINER
    if launch.source == "import":
        return _IMPORTED
    return HOROVOD
