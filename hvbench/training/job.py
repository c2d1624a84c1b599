"""One launch of a training run, from the ranks meeting to the last record."""

import contextlib
import dataclasses
import secrets
import time
import traceback
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from hvbench import units
from hvbench.config.load import flatten
from hvbench.data.vocabulary import Vocabulary
from hvbench.errors import RunFailed, UserError, explain
from hvbench.files import write_atomically
from hvbench.rundir.layout import FORMAT_VERSION, launch_manifest
from hvbench.rundir.manifest import Launch, RunManifest, write_manifest
from hvbench.terminal import say
from hvbench.training import hosts
from hvbench.training.cluster import Cluster
from hvbench.training.datasets import open_dataset
from hvbench.training.evaluation import Evaluator, Scores
from hvbench.training.loop import Loop
from hvbench.training.recorder import Recorder
from hvbench.training.request import Plan, TrainRequest
from hvbench.training.restore import weight_variables
from hvbench.training.saving import Saver
from hvbench.training.state import TrainingState, broadcast
from hvbench.training.step import StepFunctions
from hvbench.training.stopping import StopRequest


def train(request: TrainRequest) -> dict[str, Any] | None:
    """The outcome on rank 0, and None on the others."""
    cluster = Cluster(request.machine_config())
    hosts.require_same_release(cluster)
    with contextlib.ExitStack() as held:

        def claim() -> Plan:
            plan, lock = request.claim()
            held.enter_context(lock)
            held.callback(_remove_if_unused, plan)
            return plan

        outcome = _launch(request, cluster, cluster.from_chief(claim))
    return outcome if cluster.is_chief else None


def _remove_if_unused(plan: Plan) -> None:
    """A launch that was refused leaves nothing behind."""
    if not plan.run.manifest.exists():
        with contextlib.suppress(OSError):
            plan.run.lock.unlink()
            plan.run.path.rmdir()


def _launch(request: TrainRequest, cluster: Cluster, plan: Plan) -> dict[str, Any]:
    config, run = plan.config, plan.run
    preparing_s = time.monotonic()
    has_vocabulary = plan.previous is not None and plan.previous.data.vocabulary_size is not None
    dataset, vocabulary = open_dataset(cluster, config, run.vocabulary if has_vocabulary else None)
    prepare_s = time.monotonic() - preparing_s
    plan.require_same_data(dataset.facts)

    precision = cluster.precision(config)
    state = TrainingState(config, precision)
    saver = Saver(run, config.checkpoint, state)
    if plan.previous:
        state.counters = cluster.from_chief(saver.restore_newest)
        if plan.previous.precision != precision:
            state.counters.loss_scale = config.loss_scale.initial
        step = state.counters.step
        if step > config.steps or (step == config.steps and plan.previous.status == "complete"):
            if cluster.is_chief:
                say(f"{run.path} is already at step {step:,}. Raise --steps, or use `hvbench evaluate`.")
            return _outcome(plan, plan.previous, step, {})
    broadcast(state.variables() if plan.previous else weight_variables(state.workload))

    clock = hosts.agree_on_clock(cluster)
    host_facts, rank_facts = hosts.describe_cluster(cluster, clock)
    launch = Launch(
        token=cluster.from_chief(secrets.token_hex),
        command=request.command,
        preset=request.preset,
        overrides=plan.overrides,
        config=flatten(config.model_dump()),
        precision=precision,
        controller=cluster.controller,
        collectives=cluster.collectives,
        parameters=state.workload.parameters,
        data=dataset.facts,
        hosts=host_facts,
        ranks=rank_facts,
        start_step=state.counters.step,
        started_s=request.started_s,
        prepare_s=prepare_s,
    )
    cluster.from_chief(lambda: _create_launch(plan, launch, vocabulary))
    recorder = Recorder(cluster, clock, run.launch(plan.launch_number), launch, config.monitor)
    with StopRequest(run, cluster.is_chief) as stop, _recorded_ending(plan, launch, cluster, recorder):
        for line in _introduction(plan, launch):
            recorder.announce(line)
        functions = StepFunctions(config, state, cluster.rank)
        evaluator = Evaluator(cluster, state.workload, config.eval, vocabulary)
        loop = Loop(config, cluster, dataset, state, functions, evaluator, saver, recorder, stop)
        cluster.from_chief(lambda: _write_launch(plan, launch))
        loop.run()
        launch.status = "complete" if state.counters.step == config.steps else "stopped"
    return _outcome(plan, launch, state.counters.step, loop.scores)


def _write_launch(plan: Plan, launch: Launch) -> None:
    write_manifest(launch_manifest(plan.run.launch(plan.launch_number)), launch)


def _create_launch(plan: Plan, launch: Launch, vocabulary: Vocabulary | None) -> None:
    plan.run.launch(plan.launch_number).mkdir()
    _write_launch(plan, launch)
    if plan.previous is None:
        if vocabulary:
            write_atomically(plan.run.vocabulary, vocabulary.model)
        write_manifest(plan.run.manifest, RunManifest(format_version=FORMAT_VERSION, created_s=launch.started_s))


@contextlib.contextmanager
def _recorded_ending(plan: Plan, launch: Launch, cluster: Cluster, recorder: Recorder) -> Iterator[None]:
    """However the launch ends, short of a kill, the run directory says how."""
    try:
        yield
        recorder.finish()
    except UserError as error:  # Raised on all ranks at once, so they can still talk.
        launch.status, launch.message = "failed", str(error)
        recorder.finish()
        raise
    except BaseException as error:
        recorder.log(traceback.format_exc())
        recorder.stop_sidecar()
        known = _known_failure(error, cluster.rank)
        launch.status, launch.message = "failed", known or f"{type(error).__name__}: {error}"[:500]
        if known:
            raise RunFailed(f"{known} The logs are in {plan.run.launch(plan.launch_number)}.") from None
        raise
    finally:
        launch.ended_s = recorder.clock.now_s()
        if cluster.is_chief:
            try:
                _write_launch(plan, launch)
            except OSError as error:
                say(f"Warning: could not record how the run ended. {explain(error)}")


def _known_failure(error: BaseException, rank: int) -> str | None:
    if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
        return f"Rank {rank} ran out of memory. Halve the batch and double batch.accumulation for the same training."
    if isinstance(error, tf.errors.OpError) and "horovod" in error.message.lower():
        return f"Rank {rank} lost contact with the others: one of them failed or was killed."
    return None


def _introduction(plan: Plan, launch: Launch) -> Iterator[str]:
    config, ranks = plan.config, len(launch.ranks)
    global_batch = config.batch.global_amount(ranks)
    device = "one GPU" if launch.ranks[0].device == "gpu" else units.counted(launch.ranks[0].threads, "CPU thread")
    yield f"Training {launch.preset} in {plan.run.path}: {launch.parameters:,} parameters, {launch.precision}"
    yield (
        f"{units.counted(ranks, 'rank')} on {', '.join(host.name for host in launch.hosts)} over {launch.collectives}, "
        f"{device} each; {global_batch:,} {config.batch.unit} a step in all"
    )
    if launch.data.synthetic:
        yield "Synthetic data: timing is valid, quality is not. Give --data PATH to learn something."
    else:
        sizes = (f"{s.examples:,} {name}{' (held out)' * s.held_out}" for name, s in launch.data.splits.items())
        yield f"Data: {', '.join(sizes)}"
    if config.benchmark:
        yield "Benchmark: nothing is evaluated or saved."
    if config.schedule.scale_rule != "off":
        factor = config.schedule.batch_factor(global_batch)
        yield f"The learning rate is multiplied by {factor:.3g} ({config.schedule.scale_rule} rule)"
    if plan.previous:
        changes = "; ".join(plan.changed_settings().values())
        yield f"Resuming at step {launch.start_step:,}" + (f", with {changes}" if changes else "")
        before = config.batch.global_amount(len(plan.previous.ranks))
        if before != global_batch and not any(key.startswith("batch.") for key in plan.changed_settings()):
            yield f"The number of ranks changed, so the global batch goes from {before:,} to {global_batch:,}"


def _outcome(plan: Plan, launch: Launch, step: int, scores: dict[str, Scores]) -> dict[str, Any]:
    by_split = {name: dataclasses.asdict(scores[name]) if name in scores else None for name in ("validation", "test")}
    summary = {"run_dir": str(plan.run.path), "status": launch.status, "steps": step}
    return summary | {"synthetic_data": launch.data.synthetic} | by_split
