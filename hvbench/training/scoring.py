"""Scoring a saved checkpoint, alone or under horovodrun."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hvbench.checkpoints.describe import step_of
from hvbench.checkpoints.roles import OWN_TABLES
from hvbench.config.load import machine_config
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_training
from hvbench.training.choices import choose
from hvbench.training.cluster import Cluster
from hvbench.training.datasets import open_dataset
from hvbench.training.evaluation import Evaluator
from hvbench.training.restore import choose_checkpoint, restore, table_variables, weight_variables
from hvbench.training.saving import read_counters
from hvbench.training.state import Counters, broadcast
from hvbench.training.stored import stored_config
from hvbench.training.upkeep import TableUpkeep
from hvbench.workloads import build_workload
from hvbench.workloads.networks.network import Network


def evaluate_run(
    run: RunDirectory, choice: str, splits: Sequence[str], overrides: dict[str, Any]
) -> dict[str, Any] | None:
    """The scores on rank 0, and None on the others. Only rank 0 needs to see the run."""
    cluster = Cluster.start(machine_config(overrides))
    config = cluster.from_chief(lambda: stored_config(run, overrides))
    choices = choose(config, cluster.devices, cluster.from_chief(lambda: last_training(run).precision))
    workload = build_workload(config, choices.precision, choices.load_kernels(cluster.device))

    def load() -> tuple[dict[str, Any], Counters | None, int]:
        checkpoint, data = choose_checkpoint(run, choice), last_training(run).data
        has_tables = any(tensor.name.startswith(OWN_TABLES) for tensor in checkpoint.tensors)
        restore(checkpoint, weight_variables(workload) | (table_variables(workload) if has_tables else {}))
        facts = {"checkpoint": str(checkpoint.path), "step": step_of(checkpoint)}
        return facts, read_counters(checkpoint) if has_tables else None, data.splits["train"].examples if data else 0

    result, counters, training_examples = cluster.from_chief(load)
    broadcast(weight_variables(workload) | (table_variables(workload) if counters else {}))
    if isinstance(workload, Network):  # An export or an average has no tables, and gets new ones.
        upkeep = TableUpkeep(workload, config, training_examples, cluster.size)
        upkeep.begin(counters or Counters(), has_tables=counters is not None)
    dataset, vocabulary = open_dataset(cluster, config, run.vocabulary)
    if not any(split in dataset.splits for split in splits):
        raise UserError(f"{config.data.path} has no {' or '.join(splits)} split.")
    evaluator = Evaluator(cluster, workload, config.eval, vocabulary)
    for split in ("validation", "test"):
        wanted = split in splits and split in dataset.splits
        result[split] = dataclasses.asdict(evaluator.score(dataset.splits[split], with_bleu=True)) if wanted else None
    return result | {"synthetic_data": dataset.facts.synthetic} if cluster.is_chief else None
