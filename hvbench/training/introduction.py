"""The lines that `train` prints before its first step."""

from collections.abc import Iterator

from hvbench import units
from hvbench.config.networks import NetworkConfig
from hvbench.config.optimizers import SubmissionConfig
from hvbench.config.run import RunConfig
from hvbench.config.submission import unread
from hvbench.rundir.manifest import DataFacts, Launch
from hvbench.training.preparation import Training

_GLOBAL_BATCH_KEYS = ("batch.size", "batch.tokens", "batch.accumulation")


def introduction(training: Training, launch: Launch) -> Iterator[str]:
    config = training.config
    data = training.dataset.facts
    arithmetic = f"{launch.precision}, {launch.kernels} kernels"
    yield f"Training {launch.preset} in {training.plan.run.path}: {launch.parameters:,} parameters, {arithmetic}"
    yield f"{_ranks(launch)}; {training.global_batch:,} {config.batch.unit} a step in all"
    yield from _exchange(launch)
    if isinstance(config.model, NetworkConfig):
        yield from config.model.describe(data.splits["train"].examples, training.global_batch)
    yield from _data(data)
    if config.benchmark:
        yield "Benchmark: nothing is evaluated or saved."
    yield from _updates(config, training.global_batch)
    yield from _resume(training, launch)
    for warning in _warnings(training):
        yield f"Warning: {warning}"


def _ranks(launch: Launch) -> str:
    first = launch.ranks[0]
    device = "one GPU" if first.device == "gpu" else units.counted(first.threads or 1, "CPU thread")
    hosts = ", ".join(host.name for host in launch.hosts)
    return f"{units.counted(len(launch.ranks), 'rank')} on {hosts} over {launch.collectives}, {device} each"


def _exchange(launch: Launch) -> Iterator[str]:
    changed = "This changes the mathematics"
    wire_format = "fp16" if launch.is_compressed else "float32"
    if launch.power_sgd_rank:
        yield f"Gradients are approximated by PowerSGD at rank {launch.power_sgd_rank}. {changed}"
        return
    if launch.exchanges_every_steps > 1:
        when = f"after every {launch.exchanges_every_steps:,} local steps"
        yield f"Weights are exchanged {when}, as {wire_format}. {changed}"
        return
    if len(launch.ranks) == 1:
        return
    when = "during" if launch.early_share else "after"
    yield f"Gradients are exchanged {when} the backward pass, as {wire_format}"
    if launch.sums_by_host:
        yield "The ranks of each host add up their gradients first, so these cross its link once"
    as_factors = [matrix.name for matrix in launch.matrices if matrix.as_factors]
    if as_factors:
        yield f"Of {', '.join(as_factors)} only the two factors are exchanged"
    if launch.touched_rows:
        yield f"Of {', '.join(launch.touched_rows)} only the touched rows are exchanged"


def _data(data: DataFacts) -> Iterator[str]:
    if data.synthetic:
        yield "Synthetic data: timing is valid, quality is not. Give --data PATH to learn something."
        return
    sizes = []
    for name, split in data.splits.items():
        held_out = " (held out)" if split.held_out else ""
        sizes.append(f"{split.examples:,} {name}{held_out}")
    yield f"Data: {', '.join(sizes)}"
    if data.kind == "features":  # Several folders may have been searched.
        paths = [file.path for split in data.splits.values() for file in split.files]
        yield f"From {', '.join(paths)}"


def _updates(config: RunConfig, global_batch: int) -> Iterator[str]:
    if isinstance(config.optimizer, SubmissionConfig):
        yield f"{config.optimizer.file} chooses the batch and updates the weights"
        return
    yield config.schedule.summary(config.optimizer.name)
    if config.schedule.scale_rule != "off":
        factor = config.schedule.batch_factor(global_batch)
        yield f"The learning rate is multiplied by {factor:.3g} ({config.schedule.scale_rule} rule)"


def _resume(training: Training, launch: Launch) -> Iterator[str]:
    previous = training.plan.previous
    if previous is None:
        return
    changes = training.plan.changed_settings()
    with_changes = f", with {'; '.join(changes.values())}" if changes else ""
    yield f"Resuming at step {launch.start_step:,}{with_changes}"
    before = training.config.batch.global_amount(len(previous.ranks))
    if before != training.global_batch and changes.keys().isdisjoint(_GLOBAL_BATCH_KEYS):
        yield f"The number of ranks changed, so the global batch goes from {before:,} to {training.global_batch:,}"


def _warnings(training: Training) -> Iterator[str]:
    if training.choices.warning:
        yield training.choices.warning
    if training.submission:
        code = training.submission.code
        yield from unread(code.config.file, code.source, code.config.hyperparameters)
