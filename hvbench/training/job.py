"""One launch of a training run, from the ranks meeting to the last record."""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from hvbench import tensorflow_start, units
from hvbench.config.load import flatten
from hvbench.config.networks import NetworkConfig
from hvbench.config.optimizers import SubmissionConfig
from hvbench.config.run import RunConfig
from hvbench.config.submission import checked_source, submission_file, unread
from hvbench.data.splits import Dataset
from hvbench.data.vocabulary import Vocabulary
from hvbench.errors import ContactLost, RunFailed, UserError
from hvbench.files import write_atomically
from hvbench.host.placement import uses_tf32
from hvbench.launch.identity import is_elastic
from hvbench.recording.gpu_warnings import gpu_warnings
from hvbench.recording.heartbeat import Heartbeat
from hvbench.recording.recorder import Recorder
from hvbench.recording.sender import sending
from hvbench.rundir.layout import bolt_config
from hvbench.rundir.manifest import DataFacts, Fault, Launch
from hvbench.terminal import say
from hvbench.training import profiling
from hvbench.training.algorithm import RuleAlgorithm
from hvbench.training.auto_settings import choose
from hvbench.training.datasets import open_dataset
from hvbench.training.elastic import Membership, train_elastically
from hvbench.training.evaluation.checkpoint_scoring import fingerprint_on_all_hosts
from hvbench.training.evaluation.evaluator import Evaluator
from hvbench.training.evaluation.scores import Scores
from hvbench.training.exchange.horovod_errors import horovod_error, horovod_errors_explained
from hvbench.training.exchange.touched_rows import cheaper_as_factors
from hvbench.training.hash_table_refresh import HashTableRefresh, require_room_beside_labels
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.loop import Loop
from hvbench.training.matmul_speed import matmul_flops_per_s
from hvbench.training.padding import padding_for
from hvbench.training.request import Plan, TrainRequest
from hvbench.training.saving.queue import SaveQueue
from hvbench.training.saving.resuming import require_own_files, require_same_data, require_same_validation_score
from hvbench.training.saving.saver import Saver
from hvbench.training.state import Counters, TrainingState, broadcast
from hvbench.training.step import StepFunctions
from hvbench.training.stopping import StopRequest
from hvbench.training.submission.algorithm import SubmissionAlgorithm, SubmissionFailed
from hvbench.training.submission.code import SubmissionCode
from hvbench.training.target import TargetTracker, read_target_progress
from hvbench.workloads.networks.network import Network

_GLOBAL_BATCH_KEYS = ("batch.size", "batch.tokens", "batch.accumulation")


def train(request: TrainRequest) -> dict[str, Any] | None:
    """The outcome on rank 0, and None on the others."""
    return train_elastically(request, _train) if is_elastic() else _train(request)


def _train(request: TrainRequest, membership: Membership | None = None) -> dict[str, Any] | None:
    with horovod_errors_explained(), contextlib.ExitStack() as held:
        group = HorovodRanks.start(request.machine_config())
        group.require_same_release()
        plan = group.from_chief(lambda: request.claim(held))
        outcome = _launch(request, group, plan, held, membership)
    return outcome if group.is_chief else None


def _launch(
    request: TrainRequest, group: HorovodRanks, plan: Plan, held: contextlib.ExitStack, membership: Membership | None
) -> dict[str, Any]:
    config, run = plan.config, plan.run
    # Before the first collective on GPUs, which may fail for a reason that these name.
    notes = gpu_warnings(group, takes_any_gpu=config.device == "auto" and not isinstance(config.model, NetworkConfig))
    if group.is_chief:
        for note in notes:
            say(f"Warning: {note}")
    if config.profile_steps:
        notes.append(profiling.NOTE)
    if plan.previous:
        group.from_chief(lambda: require_own_files(plan))
    preparing_s = time.monotonic()
    dataset, vocabulary = _open_data(group, plan)
    prepare_s = time.monotonic() - preparing_s
    require_same_data(plan, dataset.facts)

    code = _submission_code(group, request, config)
    if code:
        config = group.run_on_all_ranks(lambda: code.with_its_batches(plan.config, group.size))
    choices = choose(config, group.devices, plan.previous.precision if plan.previous else None)
    state = TrainingState(config, choices.precision, choices.load_kernels(group.device))
    submission = None
    if code:
        sizes = (len(dataset.splits["train"]), config.batch.global_amount(group.size))
        submission = SubmissionAlgorithm(code, state, group, config.seed, *sizes)
        config = config.model_copy(update={"model": state.workload.config, "optimizer": code.config})
        plan = dataclasses.replace(plan, config=config)
    saver = Saver(run, config.checkpoint, state, plan.run_id)
    if plan.previous:
        state.counters = group.from_chief(saver.restore_newest)
        was_scaled = plan.previous.precision == "float16" or plan.previous.is_compressed
        if not was_scaled or state.counters.step == 0:
            state.counters.loss_scale = config.loss_scale.initial
    if config.epochs:
        config = config.model_copy(update={"steps": _last_step(config, dataset, state.counters, group.size)})
        plan = dataclasses.replace(plan, config=config)
    if plan.previous and (advice := _advice_if_finished(plan, plan.previous, state.counters.step)):
        if group.is_chief:
            say(f"{run.path} is already at step {state.counters.step:,}. {advice}, or use `hvbench evaluate`.")
        return _outcome(plan, plan.previous, state.counters.step, {})
    target = TargetTracker(
        config.target, group.from_chief(lambda: read_target_progress(run.path, config, state.counters.step))
    )
    _require_scorable(config, dataset)
    broadcast(state.variables() if plan.previous else state.model_variables())
    if plan.previous:
        state.rule.after_restore()
    table_refresh = None
    if isinstance(state.workload, Network):
        if not plan.previous and not dataset.facts.synthetic:
            require_room_beside_labels(state.workload, dataset.splits["train"])
        table_refresh = HashTableRefresh(state.workload, config, len(dataset.splits["train"]), group.size)
        table_refresh.begin(state.counters, has_tables=state.counters.step > 0)
    require_same_validation_score(group, plan, dataset, state)

    if vocabulary and plan.previous is None:
        group.from_chief(lambda: write_atomically(run.vocabulary, vocabulary.model))
    recorder = Recorder(
        group,
        run,
        plan.launch_number,
        config.monitor,
        run_id=plan.run_id,
        command=request.command,
        preset=request.preset,
        overrides=plan.overrides,
        config=flatten(config.model_dump()),
        precision=choices.precision,
        tf32=uses_tf32(group.devices),
        kernels=choices.kernels,
        parameters=state.workload.parameters,
        data=dataset.facts,
        start_step=state.counters.step,
        started_s=request.started_s,
        prepare_s=prepare_s,
        notes=notes,
    )
    launch = recorder.launch
    if membership:
        membership.join(run.path)
    if code:
        group.from_chief(lambda: write_atomically(run.launch(plan.launch_number) / "submission.py", code.source))
    if text := plan.bolt_text:
        group.from_chief(lambda: write_atomically(bolt_config(run.launch(plan.launch_number)), text))
    if group.is_chief:
        held.enter_context(sending(run, config.tracking))
    recorder.log("".join(tensorflow_start.held_back).rstrip())
    for rank, speed in zip(launch.ranks, group.all_gather(matmul_flops_per_s(state.workload.dtype)), strict=True):
        rank.matmul_flops_per_s = speed
    with (
        StopRequest(run, group.is_chief, lambda: bool(membership and membership.is_changing)) as stop,
        recorder.recording(lambda error: _known_failure(error, group.rank, launch.fault)),
        Heartbeat(group, recorder, config.faults, stop, outlives_others=bool(membership)) as lifeline,
    ):
        as_factors = cheaper_as_factors(config, state, dataset.splits["train"], group.size)
        padding = padding_for(config, group, state.workload, dataset.splits["train"])
        functions = StepFunctions(config, state, group.rank, as_factors, padding)
        assert not group.first_difference(functions.exchange.layout), "the ranks' buckets differ"
        launch.early_share, launch.touched_rows = functions.exchange.early_share, as_factors
        recorder.update_manifest()
        for line in _introduction(plan, launch, dataset.facts):
            recorder.announce(line)
        ignored = unread(code.config.file, code.source, code.config.hyperparameters) if code else []
        for warning in filter(None, [choices.warning, *ignored]):
            recorder.announce(f"Warning: {warning}")
        evaluator = Evaluator(group, state.workload, config.eval, vocabulary)
        with SaveQueue(group, recorder, state) as saves:
            if submission:
                submission.begin(functions, target)
            algorithm = submission or RuleAlgorithm(functions, config, state, group.size, table_refresh)
            loop = Loop(
                config, group, dataset, state, algorithm, target, evaluator, saver, saves, recorder, stop, lifeline
            )
            loop.run()
        launch.status = "complete" if loop.finished else "stopped"
    if membership and not loop.finished and not group.count(stop.by_user):
        membership.check_host_updates()
    return _outcome(plan, launch, state.counters.step, loop.scores)


def _open_data(group: HorovodRanks, plan: Plan) -> tuple[Dataset, Vocabulary | None]:
    """Its facts include what a later launch needs to recognise it."""
    earlier_data = plan.previous.data if plan.previous else None
    vocabulary_file = plan.run.vocabulary if earlier_data and earlier_data.vocabulary_size else None
    dataset, vocabulary = open_dataset(group, plan.config, vocabulary_file, earlier_data)
    if vocabulary:
        dataset.facts.vocabulary_sha256 = hashlib.sha256(vocabulary.model).hexdigest()
    if not plan.config.benchmark:
        fingerprint_on_all_hosts(group, dataset)
    return dataset, vocabulary


def _advice_if_finished(plan: Plan, previous: Launch, step: int) -> str | None:
    """How to make the run go on, if a resume at `step` has nothing to do."""
    config = plan.config
    has_same_target = config.target.is_set and not any(key.startswith("target.") for key in plan.changed_settings())
    ended_early = has_same_target and step < previous.config["steps"]
    is_complete = previous.status == "complete" and (step == config.steps or ended_early)
    if step <= config.steps and not is_complete:
        return None
    if ended_early:
        return "Change its target or budget"
    return "Raise --steps or epochs" if config.epochs else "Raise --steps"


def _submission_code(group: HorovodRanks, request: TrainRequest, config: RunConfig) -> SubmissionCode | None:
    if not isinstance(own := config.optimizer, SubmissionConfig):
        return None

    def read() -> tuple[SubmissionConfig, str]:
        file, step_hint = submission_file(own.file), own.step_hint or request.own_steps() or config.steps
        return own.model_copy(update={"file": str(file), "step_hint": step_hint}), checked_source(file)

    settled, source = group.from_chief(read)
    return group.run_on_all_ranks(lambda: SubmissionCode(settled, source))


def _last_step(config: RunConfig, dataset: Dataset, done: Counters, ranks: int) -> int:
    """The one that completes `config.epochs`."""
    remaining = (config.epochs or 0) * len(dataset.splits["train"]) - done.data_position
    return done.step + max(0, -(-remaining // config.batch.global_amount(ranks)))


def _require_scorable(config: RunConfig, dataset: Dataset) -> None:
    for split in ("validation", "test") if config.evaluates else ():
        if getattr(config.target, split) is not None and split not in dataset.splits:
            raise UserError(f"The data has no {split} split for target.{split}. Add --set target.{split}=none.")


def _known_failure(error: BaseException, rank: int, fault: Fault | None) -> RunFailed | None:
    if isinstance(error, SubmissionFailed):
        return RunFailed(str(error))
    if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
        advice = "Halve the batch and double batch.accumulation for the same training."
        return RunFailed(f"Rank {rank} ran out of memory. {advice}")
    collective = horovod_error(error)
    if collective is None:
        return None
    if fault and fault.kind in ("killed", "silent"):  # Whatever NCCL made of that.
        return ContactLost(fault.message)
    return collective.as_failure(f"Rank {rank}")


def _introduction(plan: Plan, launch: Launch, data: DataFacts) -> Iterator[str]:
    config, ranks = plan.config, len(launch.ranks)
    global_batch = config.batch.global_amount(ranks)
    device = "one GPU" if launch.ranks[0].device == "gpu" else units.counted(launch.ranks[0].threads or 1, "CPU thread")
    arithmetic = f"{launch.precision}, {launch.kernels} kernels"
    yield f"Training {launch.preset} in {plan.run.path}: {launch.parameters:,} parameters, {arithmetic}"
    yield (
        f"{units.counted(ranks, 'rank')} on {', '.join(host.name for host in launch.hosts)} over {launch.collectives}, "
        f"{device} each; {global_batch:,} {config.batch.unit} a step in all"
    )
    if ranks > 1:
        when = "during" if launch.early_share else "after"
        yield f"Gradients are exchanged {when} the backward pass, as {'fp16' if launch.is_compressed else 'float32'}"
        if launch.touched_rows:
            yield f"Of {', '.join(launch.touched_rows)} only the touched rows are exchanged"
    if isinstance(config.model, NetworkConfig):
        yield from config.model.describe(data.splits["train"].examples, global_batch)
    if data.synthetic:
        yield "Synthetic data: timing is valid, quality is not. Give --data PATH to learn something."
    else:
        sizes = (f"{s.examples:,} {name}{' (held out)' * s.held_out}" for name, s in data.splits.items())
        yield f"Data: {', '.join(sizes)}"
        if data.kind == "features":  # Several folders may have been searched.
            yield f"From {', '.join(file.path for split in data.splits.values() for file in split.files)}"
    if config.benchmark:
        yield "Benchmark: nothing is evaluated or saved."
    if isinstance(config.optimizer, SubmissionConfig):
        yield f"{config.optimizer.file} chooses the batch and updates the weights"
    else:
        yield config.schedule.summary(config.optimizer.name)
        if config.schedule.scale_rule != "off":
            factor = config.schedule.batch_factor(global_batch)
            yield f"The learning rate is multiplied by {factor:.3g} ({config.schedule.scale_rule} rule)"
    if plan.previous:
        changes = "; ".join(plan.changed_settings().values())
        yield f"Resuming at step {launch.start_step:,}" + (f", with {changes}" if changes else "")
        before = config.batch.global_amount(len(plan.previous.ranks))
        if before != global_batch and plan.changed_settings().keys().isdisjoint(_GLOBAL_BATCH_KEYS):
            yield f"The number of ranks changed, so the global batch goes from {before:,} to {global_batch:,}"


def _outcome(plan: Plan, launch: Launch, step: int, scores: dict[str, Scores]) -> dict[str, Any]:
    by_split = {name: dataclasses.asdict(scores[name]) if name in scores else None for name in ("validation", "test")}
    summary = {"run_dir": str(plan.run.path), "status": launch.status, "steps": step}
    return summary | {"synthetic_data": launch.synthetic_data} | by_split
