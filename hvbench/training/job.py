"""One launch of a training run, from the ranks meeting to the last record."""

import contextlib
import functools
from dataclasses import dataclass

import tensorflow as tf

from hvbench import tensorflow_start
from hvbench.config.load import flatten
from hvbench.config.networks import NetworkConfig
from hvbench.config.run import RunConfig
from hvbench.errors import ContactLost, RunFailed
from hvbench.files import write_atomically
from hvbench.host.placement import uses_tf32
from hvbench.probe.identity import is_elastic
from hvbench.probe.step_timer import StepTimer
from hvbench.recording.gpu_warnings import gpu_warnings
from hvbench.recording.heartbeat import Heartbeat
from hvbench.recording.recorder import Recorder
from hvbench.recording.sender import sending
from hvbench.rundir.layout import bolt_config
from hvbench.rundir.manifest import Fault, Launch
from hvbench.terminal import say
from hvbench.training import profiling
from hvbench.training.elastic import Membership, train_elastically
from hvbench.training.evaluation.during_training import Evaluations
from hvbench.training.evaluation.scores import Scores
from hvbench.training.exchange.factors import choose_factors
from hvbench.training.exchange.horovod_errors import horovod_error, horovod_errors_explained
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.introduction import introduction
from hvbench.training.loop import Loop
from hvbench.training.matmul_speed import matmul_flops_per_s
from hvbench.training.padding import padding_for
from hvbench.training.preparation import AlreadyFinished, Training, prepare_training
from hvbench.training.request import Plan, TrainRequest
from hvbench.training.saving.during_training import Checkpoints
from hvbench.training.saving.queue import SaveQueue
from hvbench.training.step import StepFunctions
from hvbench.training.stopping import StopRequest
from hvbench.training.submission.algorithm import SubmissionFailed


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a launch ended. The fields are the keys of `train --json`."""

    run_dir: str
    status: str
    steps: int
    synthetic_data: bool | None
    validation: Scores | None
    test: Scores | None


def train(request: TrainRequest) -> Outcome | None:
    """Returns the outcome on rank 0, and None on the other ranks."""
    return train_elastically(request, _train) if is_elastic() else _train(request)


def _train(request: TrainRequest, membership: Membership | None = None) -> Outcome | None:
    with horovod_errors_explained(), contextlib.ExitStack() as held:
        group = HorovodRanks.start(request.machine_config())
        group.require_same_release()
        plan = group.from_chief(lambda: request.claim(held))
        notes = _first_notes(group, plan.config)
        training = prepare_training(request, group, plan)
        if isinstance(training, AlreadyFinished):
            if group.is_chief:
                where = f"{plan.run.path} is already at step {training.step:,}"
                say(f"{where}. {training.advice}, or use `hvbench evaluate`.")
            outcome = _outcome(plan, training.launch, training.step, scores={})
        else:
            tensorflow_start.release_freed_memory()
            recorder = _open_launch(request, training, notes, held, membership)
            outcome = _run_launch(training, recorder, membership)
    return outcome if group.is_chief else None


def _first_notes(group: HorovodRanks, config: RunConfig) -> list[str]:
    """The notes for the manifest. Warnings are printed now, because they may explain why the first collective fails."""
    takes_any_gpu = config.device == "auto" and not isinstance(config.model, NetworkConfig)
    notes = gpu_warnings(group, takes_any_gpu=takes_any_gpu)
    if group.is_chief:
        for note in notes:
            say(f"Warning: {note}")
    if config.profile_steps:
        notes.append(profiling.NOTE)
    return notes


def _open_launch(
    request: TrainRequest,
    training: Training,
    notes: list[str],
    held: contextlib.ExitStack,
    membership: Membership | None,
) -> Recorder:
    """Adds the launch to the run directory, with copies of the files that it was started from."""
    plan = training.plan
    group = training.group
    workload = training.state.workload
    vocabulary = training.vocabulary
    if vocabulary and plan.previous is None:
        group.from_chief(lambda: write_atomically(plan.run.vocabulary, vocabulary.model))
    recorder = Recorder(
        group,
        plan.run,
        plan.launch_number,
        plan.config.monitor,
        run_id=plan.run_id,
        command=request.command,
        preset=request.preset,
        overrides=plan.overrides,
        config=flatten(plan.config.model_dump()),
        precision=training.choices.precision,
        tf32=uses_tf32(group.devices),
        kernels=training.choices.kernels,
        parameters=workload.parameters,
        data=training.dataset.facts,
        start_step=training.state.counters.step,
        started_s=request.started_s,
        prepare_s=training.data_prepare_s,
        notes=notes,
    )
    if membership:
        membership.join(plan.run.path)

    folder = plan.run.launch(plan.launch_number)
    if training.submission:
        group.from_chief(functools.partial(write_atomically, folder / "submission.py", training.submission.code.source))
    if plan.bolt_text:
        group.from_chief(functools.partial(write_atomically, bolt_config(folder), plan.bolt_text))
    if group.is_chief:
        held.enter_context(sending(plan.run, plan.config.tracking))
    recorder.log("".join(tensorflow_start.held_back).rstrip())
    speeds = group.all_gather(matmul_flops_per_s(workload.dtype))
    for rank, speed in zip(recorder.launch.ranks, speeds, strict=True):
        rank.matmul_flops_per_s = speed
    return recorder


def _run_launch(training: Training, recorder: Recorder, membership: Membership | None) -> Outcome:
    """Runs the loop while the hosts are sampled, and faults and requests to stop are watched for."""
    group = training.group
    launch = recorder.launch
    timer = recorder.step_timer(first_step=launch.start_step)
    with (
        StopRequest(training.plan.run, group.is_chief, lambda: bool(membership and membership.is_changing)) as stop,
        recorder.recording(lambda error: _known_failure(error, group.rank, launch.fault)),
        Heartbeat(
            group,
            recorder,
            training.config.faults,
            stop,
            timer,
            collective_error=horovod_error,
            outlives_others=bool(membership),
        ) as heartbeat,
        SaveQueue(group, recorder, training.state) as queue,
    ):
        functions = _build_step(training, recorder, timer)
        for line in introduction(training, launch):
            recorder.announce(line)
        checkpoints = Checkpoints(training, queue=queue, recorder=recorder, timer=timer)
        evaluations = Evaluations(
            training, recorder=recorder, timer=timer, checkpoints=checkpoints, is_stopping=lambda: heartbeat.is_stopping
        )
        if training.submission:
            training.submission.begin(functions, timer, training.target)
        loop = Loop(
            training,
            functions=functions,
            timer=timer,
            recorder=recorder,
            checkpoints=checkpoints,
            evaluations=evaluations,
            stop=stop,
        )
        is_complete = loop.run()
        launch.status = "complete" if is_complete else "stopped"
    if membership and not is_complete and not group.count(stop.by_user):
        membership.check_host_updates()
    return _outcome(training.plan, launch, training.state.counters.step, evaluations.latest)


def _build_step(training: Training, recorder: Recorder, timer: StepTimer) -> StepFunctions:
    """Traces the graphs of a step, and records how they exchange the gradients."""
    group = training.group
    as_factors = choose_factors(training.config, training.state, training.train_split, group.size)
    padding = padding_for(training.config, group, training.state.workload, training.train_split)
    functions = StepFunctions(training.config, training.state, group.rank, as_factors, padding, timer)
    assert not group.first_difference(functions.exchange.layout), "the ranks' buckets differ"
    launch = recorder.launch
    exchange = training.config.exchange
    launch.early_share = functions.exchange.early_share
    launch.touched_rows = as_factors.touched_rows
    launch.matrices = as_factors.matrices
    launch.power_sgd_rank = exchange.power_sgd_rank if exchange.compression == "power_sgd" else None
    launch.exchanges_every_steps = exchange.every_steps
    recorder.update_manifest()
    return functions


def _known_failure(error: BaseException, rank: int, fault: Fault | None) -> RunFailed | None:
    """The error in words for the user, or None if it is not one that hvbench expects."""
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


def _outcome(plan: Plan, launch: Launch, step: int, scores: dict[str, Scores]) -> Outcome:
    return Outcome(
        run_dir=str(plan.run.path),
        status=launch.status,
        steps=step,
        synthetic_data=launch.synthetic_data,
        validation=scores.get("validation"),
        test=scores.get("test"),
    )
