"""From a checkpoint into variables."""

from pathlib import Path

import tensorflow as tf

from hvbench.checkpoints import locate
from hvbench.checkpoints.compare import require_whole
from hvbench.checkpoints.model import Checkpoint
from hvbench.checkpoints.roles import OWN_TABLES, OWN_WEIGHTS
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.training.saving.belonging import require_of_run
from hvbench.workloads.base import Workload


def weight_variables(workload: Workload) -> dict[str, tf.Variable]:
    """The model's weights and running statistics, by their names in a checkpoint."""
    return {OWN_WEIGHTS + name: weight for name, weight in (workload.weights | workload.statistics).items()}


def table_variables(workload: Workload) -> dict[str, tf.Variable]:
    """The hash tables of sparse layers, by their names in a checkpoint."""
    return {OWN_TABLES + name: table for name, table in workload.tables.items()}


def restore(checkpoint: Checkpoint, variables: dict[str, tf.Variable]) -> None:
    require_whole(checkpoint)
    shapes = {tensor.name: tensor.shape for tensor in checkpoint.tensors}
    misfits = [name for name, variable in variables.items() if shapes.get(name) != tuple(variable.shape)]
    misfits += [name for name in shapes if name.startswith(OWN_WEIGHTS) and name not in variables]
    if misfits:
        raise UserError(f"{checkpoint.path} is not a checkpoint of this run's model: see {misfits[0]}.")
    for name, variable in variables.items():
        variable.assign(checkpoint.read(name))


def choose_checkpoint(run: RunDirectory, choice: str) -> Checkpoint:
    """Opens `latest`, `best`, one of the run's checkpoints by its name, or a path. Another run's is refused."""
    if choice == "best":
        best = locate.best_checkpoints(run)
        if not best:
            raise UserError(
                f"{run.path} has no best checkpoint; --mode train_eval saves them. Use --checkpoint latest."
            )
        path = best[-1]
    elif choice == "latest":
        path = run.path
    else:
        by_name = {prefix.name: prefix for prefix in locate.best_and_periodic(run)}
        path = by_name.get(choice, Path(choice))
    checkpoint = locate.open_checkpoint(path)
    require_whole(checkpoint)
    require_of_run(checkpoint, run)
    return checkpoint
