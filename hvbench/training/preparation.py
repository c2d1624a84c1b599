"""Getting ready to train: the data, the model, and what a resume takes over from the launch before."""

import dataclasses
import hashlib
import math
import time
from dataclasses import dataclass

from hvbench.config.optimizers import SubmissionConfig
from hvbench.config.run import RunConfig
from hvbench.config.submission import checked_source, submission_file
from hvbench.data.splits import Dataset, Split
from hvbench.data.vocabulary import Vocabulary
from hvbench.errors import UserError
from hvbench.rundir.manifest import Launch
from hvbench.training.auto_settings import Choices, choose
from hvbench.training.datasets import open_dataset
from hvbench.training.devices import hold_back_float16_noise
from hvbench.training.evaluation.checkpoint_scoring import fingerprint_on_all_hosts
from hvbench.training.hash_table_refresh import HashTableRefresh, require_room_beside_labels
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.request import Plan, TrainRequest
from hvbench.training.saving.exchange_memory import restore_memory
from hvbench.training.saving.resuming import require_own_files, require_same_data, require_same_validation_score
from hvbench.training.saving.saver import Saver
from hvbench.training.state import Counters, TrainingState, broadcast
from hvbench.training.submission.algorithm import SubmissionAlgorithm
from hvbench.training.submission.code import SubmissionCode
from hvbench.training.target import TargetTracker, read_target_progress, targets_by_split
from hvbench.workloads.networks.network import Network


@dataclass(frozen=True, kw_only=True)
class Training:
    """A model with its data, ready for its next step on all ranks."""

    plan: Plan
    group: HorovodRanks
    dataset: Dataset
    vocabulary: Vocabulary | None
    data_prepare_s: float
    choices: Choices
    state: TrainingState
    global_batch: int
    """The examples or tokens of a step, on all ranks together."""
    saver: Saver
    target: TargetTracker
    submission: SubmissionAlgorithm | None
    """The user's code that takes the steps. None if an update rule does."""
    table_refresh: HashTableRefresh | None
    """None unless the model is a network that may have sparse layers."""

    @property
    def config(self) -> RunConfig:
        return self.plan.config

    @property
    def train_split(self) -> Split:
        return self.dataset.splits["train"]

    @property
    def epochs_done(self) -> int:
        return self.state.counters.data_position // len(self.train_split)


@dataclass(frozen=True)
class AlreadyFinished:
    """A resume that has nothing to do."""

    launch: Launch
    step: int
    advice: str
    """How to make the run go on."""


def prepare_training(request: TrainRequest, group: HorovodRanks, plan: Plan) -> Training | AlreadyFinished:
    """Collective. The result has its own plan, since a submission or `epochs` may change the config."""
    config = plan.config
    previous = plan.previous
    if previous:
        group.from_chief(lambda: require_own_files(plan))
    started_s = time.monotonic()
    dataset, vocabulary = _open_data(group, plan)
    data_prepare_s = time.monotonic() - started_s
    require_same_data(plan, dataset.facts)

    code = _load_submission(group, request, config)
    if code:
        config = group.run_on_all_ranks(lambda: code.with_its_batches(plan.config, group.size))
    global_batch = config.batch.global_amount(group.size)
    choices = choose(config, group.devices, previous.precision if previous else None)
    if choices.precision == "float16" or config.exchange.compression == "fp16":
        hold_back_float16_noise()
    state = TrainingState(config, choices.precision, choices.load_kernels(group.device))
    train_examples = len(dataset.splits["train"])
    submission = None
    if code:
        submission = SubmissionAlgorithm(
            code, state, group, seed=config.seed, train_examples=train_examples, global_batch=global_batch
        )
        config = config.model_copy(update={"model": state.workload.config, "optimizer": code.config})

    saver = Saver(plan.run, config.checkpoint, state, plan.run_id)
    if previous:
        state.counters = _restore(group, saver, previous, config)
    step = state.counters.step
    if config.epochs:
        remaining_examples = max(0, config.epochs * train_examples - state.counters.data_position)
        config = config.model_copy(update={"steps": step + math.ceil(remaining_examples / global_batch)})
    plan = dataclasses.replace(plan, config=config)
    advice = _advice_if_finished(plan, step)
    if previous and advice:
        return AlreadyFinished(previous, step, advice)

    earlier = group.from_chief(lambda: read_target_progress(plan.run.path, config, step))
    _require_splits_for_targets(config, dataset)
    _share_weights(state, is_resumed=previous is not None)
    state.exchange_memory.begin()
    if previous:
        restore_memory(group, state.exchange_memory, saver.restored)
    table_refresh = _start_hash_tables(plan, state, dataset, group.size)
    require_same_validation_score(group, plan, dataset, state)
    return Training(
        plan=plan,
        group=group,
        dataset=dataset,
        vocabulary=vocabulary,
        data_prepare_s=data_prepare_s,
        choices=choices,
        state=state,
        global_batch=global_batch,
        saver=saver,
        target=TargetTracker(config.target, earlier),
        submission=submission,
        table_refresh=table_refresh,
    )


def _open_data(group: HorovodRanks, plan: Plan) -> tuple[Dataset, Vocabulary | None]:
    """Opens the data, and adds to its facts what a later launch needs to recognise it."""
    earlier_data = plan.previous.data if plan.previous else None
    vocabulary_file = plan.run.vocabulary if earlier_data and earlier_data.vocabulary_size else None
    dataset, vocabulary = open_dataset(group, plan.config, vocabulary_file, earlier_data)
    if vocabulary:
        dataset.facts.vocabulary_sha256 = hashlib.sha256(vocabulary.model).hexdigest()
    if not plan.config.benchmark:
        fingerprint_on_all_hosts(group, dataset)
    return dataset, vocabulary


def _load_submission(group: HorovodRanks, request: TrainRequest, config: RunConfig) -> SubmissionCode | None:
    """Rank 0 reads the submission's file, and all ranks run that text. None for a run with an update rule."""
    given = config.optimizer
    if not isinstance(given, SubmissionConfig):
        return None

    def read() -> tuple[SubmissionConfig, str]:
        file = submission_file(given.file)
        step_hint = given.step_hint or request.preset_steps() or config.steps
        return given.model_copy(update={"file": str(file), "step_hint": step_hint}), checked_source(file)

    resolved, source = group.from_chief(read)
    return group.run_on_all_ranks(lambda: SubmissionCode(resolved, source))


def _restore(group: HorovodRanks, saver: Saver, previous: Launch, config: RunConfig) -> Counters:
    """Restores rank 0's variables from the newest checkpoint, and gives all ranks its counters."""
    counters = group.from_chief(saver.restore_newest)
    sent_gradients_in_fp16 = previous.is_compressed and previous.exchanges_every_steps == 1
    was_scaled = previous.precision == "float16" or sent_gradients_in_fp16
    if not was_scaled or counters.step == 0:
        counters.loss_scale = config.loss_scale.initial
    return counters


def _advice_if_finished(plan: Plan, step: int) -> str | None:
    """How to make the run go on, if a resume at `step` has nothing to do."""
    config = plan.config
    previous = plan.previous
    if previous is None:
        return None
    has_same_target = config.target.is_set and not any(key.startswith("target.") for key in plan.changed_settings())
    ended_early = has_same_target and step < previous.config["steps"]
    is_complete = previous.status == "complete" and (step == config.steps or ended_early)
    if step <= config.steps and not is_complete:
        return None
    if ended_early:
        return "Change its target or budget"
    return "Raise --steps or epochs" if config.epochs else "Raise --steps"


def _require_splits_for_targets(config: RunConfig, dataset: Dataset) -> None:
    if not config.evaluates:
        return
    for split in targets_by_split(config.target):
        if split not in dataset.splits:
            raise UserError(f"The data has no {split} split for target.{split}. Add --set target.{split}=none.")


def _share_weights(state: TrainingState, is_resumed: bool) -> None:
    """Gives all ranks rank 0's weights and, after a resume, the rest of its state."""
    if is_resumed:
        broadcast(state.variables())
        state.rule.after_restore()
    else:
        broadcast(state.model_variables())


def _start_hash_tables(plan: Plan, state: TrainingState, dataset: Dataset, ranks: int) -> HashTableRefresh | None:
    if not isinstance(state.workload, Network):
        return None
    train = dataset.splits["train"]
    if not plan.previous and not dataset.facts.synthetic:
        require_room_beside_labels(state.workload, train)
    refresh = HashTableRefresh(state.workload, plan.config, len(train), ranks)
    refresh.begin(state.counters, has_tables=state.counters.step > 0)
    return refresh
