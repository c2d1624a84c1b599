"""Scoring a saved checkpoint, alone or under horovodrun."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from hvbench.checkpoints.bundle import open_bundle
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.roles import OWN_TABLES
from hvbench.checkpoints.steps import step_of
from hvbench.config.load import machine_config
from hvbench.config.run import RunConfig
from hvbench.data.splits import Dataset
from hvbench.data.token_pairs import TokenPairs
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import Launch, last_training
from hvbench.training.auto_settings import choose
from hvbench.training.datasets import open_dataset
from hvbench.training.evaluation.evaluator import Evaluator
from hvbench.training.evaluation.keeping import keep_scores
from hvbench.training.evaluation.scores import Scores
from hvbench.training.hash_table_refresh import HashTableRefresh
from hvbench.training.horovod_ranks import HorovodRanks
from hvbench.training.saving.restore import choose_checkpoint, restore, table_variables, weight_variables
from hvbench.training.saving.same_data import add_fingerprints, require_fit_to_score
from hvbench.training.saving.saver import read_counters
from hvbench.training.state import Counters, broadcast
from hvbench.training.stored_config import require_same_tokens, stored_config, stored_vocabulary
from hvbench.workloads import build_workload
from hvbench.workloads.base import Workload
from hvbench.workloads.networks.network import Network

_DIRECTION_SAMPLE_PAIRS = 200
# An untrained model scores both directions alike. A trained one has a far lower loss in its own.
_CLEARLY_LOWER_LOSS = 0.8


@dataclass(frozen=True, kw_only=True)
class CheckpointScores:
    """The fields are the keys of `evaluate --json`. A split that was not scored is None."""

    checkpoint: str
    step: int | None
    validation: Scores | None
    test: Scores | None
    held_out: list[str]
    """The scored splits that were held out of the training files."""
    synthetic_data: bool


@dataclass(frozen=True)
class _Loaded:
    path: Path
    step: int | None
    counters: Counters | None
    """None unless the checkpoint has hash tables."""


def evaluate_run(
    run: RunDirectory, choice: str, splits: Sequence[str], overrides: dict[str, Any]
) -> CheckpointScores | None:
    """Returns the scores on rank 0, and None on the other ranks. Only rank 0 needs to see the run."""
    group = HorovodRanks.start(machine_config(overrides))
    config = group.from_chief(lambda: stored_config(run, overrides))
    launch = group.from_chief(lambda: last_training(run))
    trained = launch.data
    assert trained
    workload = _build(group, config, launch)
    loaded = _load(group, config, launch, workload, lambda: choose_checkpoint(run, choice))
    if trained.vocabulary_size:
        group.from_chief(lambda: stored_vocabulary(run).model)
    is_other_data = any(key.startswith("data.") for key in overrides)
    # A split that the run lacked may have been added to its folder since.
    keeps_its_files = not is_other_data and all(split in trained.splits for split in splits)
    dataset, vocabulary = open_dataset(group, config, run.vocabulary, trained if keeps_its_files else None)
    wanted = [split for split in splits if split in dataset.splits]
    if not wanted:
        raise UserError(f"{config.data.path} has no {' or '.join(splits)} split.")
    fingerprint_on_all_hosts(group, dataset)
    require_same_tokens(run, trained, dataset.facts)
    require_fit_to_score(trained, dataset.facts, wanted, is_other_data)
    evaluator = Evaluator(group, workload, config.eval, vocabulary)
    if vocabulary and is_other_data:
        _require_trained_direction(evaluator, dataset, wanted)

    scores = {split: evaluator.score(dataset.splits[split], with_bleu=True) for split in wanted}
    if not group.is_chief:
        return None
    keep_scores(run, scores, checkpoint=loaded.path, step=loaded.step, data=dataset.facts, overrides=overrides)
    return CheckpointScores(
        checkpoint=str(loaded.path),
        step=loaded.step,
        validation=scores.get("validation"),
        test=scores.get("test"),
        held_out=[split for split in wanted if dataset.facts.splits[split].held_out],
        synthetic_data=dataset.facts.synthetic,
    )


def fingerprint_on_all_hosts(group: HorovodRanks, dataset: Dataset) -> None:
    """Fingerprints the scored splits. Each rank scores a share of its own host's copy, so the copies must agree."""
    fingerprints = group.run_on_all_ranks(lambda: add_fingerprints(dataset))
    difference = group.first_difference(fingerprints)
    if difference:
        there, _, _ = difference
        raise UserError(
            f"The validation or test data at {dataset.facts.path} differs between {group.host_names[0]} and "
            f"{there}. Copy it again."
        )


def validation_loss(group: HorovodRanks, config: RunConfig, launch: Launch, prefix: Path, dataset: Dataset) -> float:
    """The validation loss of one of the run's checkpoints, computed in a second model."""
    workload = _build(group, config, launch)
    _load(group, config, launch, workload, lambda: open_bundle(prefix))
    evaluator = Evaluator(group, workload, config.eval, None)
    return evaluator.score(dataset.splits["validation"], with_bleu=False).loss


def _build(group: HorovodRanks, config: RunConfig, launch: Launch) -> Workload:
    choices = choose(config, group.devices, launch.precision)
    return build_workload(config, choices.precision, choices.load_kernels(group.device))


def _load(
    group: HorovodRanks, config: RunConfig, launch: Launch, workload: Workload, find: Callable[[], Checkpoint]
) -> _Loaded:
    """Rank 0 finds and reads the checkpoint, and all ranks get its weights."""

    def variables(has_tables: bool) -> dict[str, tf.Variable]:
        if has_tables:
            return weight_variables(workload) | table_variables(workload)
        return weight_variables(workload)

    def on_chief() -> _Loaded:
        checkpoint = find()
        has_tables = any(tensor.name.startswith(OWN_TABLES) for tensor in checkpoint.tensors)
        restore(checkpoint, variables(has_tables))
        return _Loaded(checkpoint.path, step_of(checkpoint), read_counters(checkpoint) if has_tables else None)

    loaded = group.from_chief(on_chief)
    broadcast(variables(has_tables=loaded.counters is not None))
    if isinstance(workload, Network):  # An export or an average has no tables, and gets new ones.
        training_examples = launch.data.splits["train"].examples if launch.data else 0
        table_refresh = HashTableRefresh(workload, config, training_examples, group.size)
        table_refresh.begin(loaded.counters or Counters(), has_tables=loaded.counters is not None)
    return loaded


def _require_trained_direction(evaluator: Evaluator, dataset: Dataset, splits: list[str]) -> None:
    """Refuses swapped languages. Files and columns do not say theirs, but the model knows which one it writes."""
    for name in splits:
        pairs = dataset.splits[name]
        assert isinstance(pairs, TokenPairs)
        as_given = evaluator.score(pairs, with_bleu=False, at_most=_DIRECTION_SAMPLE_PAIRS)
        swapped = evaluator.score(_swapped(pairs, as_given.examples), with_bleu=False)
        if swapped.loss < _CLEARLY_LOWER_LOSS * as_given.loss:
            raise UserError(
                f"The {name} split of {dataset.facts.path} has its languages swapped: the loss is {as_given.loss:.2f} "
                f"as given, and {swapped.loss:.2f} from target to source. Swap the columns, or the files' names."
            )


def _swapped(pairs: TokenPairs, count: int) -> TokenPairs:
    """The first `count` pairs, each from its target to its source."""
    edges = pairs.offsets[: 2 * count + 1].tolist()
    sentences = []
    for start, middle, end in zip(edges[0::2], edges[1::2], edges[2::2], strict=False):
        sentences += [pairs.read_tokens(middle, end), pairs.read_tokens(start, middle)]
    tokens = np.concatenate(sentences)
    offsets = np.cumsum([0, *map(len, sentences)])
    return TokenPairs(offsets, lambda start, stop: tokens[start:stop], pairs.max_length)
