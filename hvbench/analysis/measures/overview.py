"""What a run was: its model, its hosts, its data, and how far it got."""

from dataclasses import dataclass

from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import shares_clock
from hvbench.analysis.measures.time_account import launch_wall_s
from hvbench.rundir import tables
from hvbench.rundir.manifest import DataFacts, Fault, Status
from hvbench.rundir.reader import Run


@dataclass(frozen=True)
class RunOverview:
    """The run as its last launch describes it. Steps and wall time are of all launches."""

    name: str
    engine: str | None
    preset: str | None
    status: Status
    message: str | None
    fault: Fault | None
    notes: list[str]
    steps: int | None
    """The steps done. None if nothing in the run counts them."""
    step_unit: str
    planned_steps: int | None
    ranks: int | None
    hosts: list[str]
    hosts_known: bool
    parameters: int | None
    wall_s: float | None
    synthetic_data: bool | None
    benchmark: bool | None
    device: str | None
    precision: str | None
    collectives: str | None
    global_batch: int | None
    global_batch_unit: str | None


@dataclass(frozen=True)
class LaunchSummary:
    """One start of the job."""

    number: int
    ranks: int | None
    dated: bool
    """Whether `started_s` is a real date. A log without dates is set at the time of its import."""
    hosts: list[str]
    command: list[str]
    start_step: int
    started_s: float
    ended_s: float | None
    status: Status
    message: str | None
    fault: Fault | None


@dataclass(frozen=True)
class DataUse:
    facts: DataFacts
    epochs: float | None
    """How many times the run went through its training examples."""


def overview(run: Run) -> RunOverview:
    """The run's main facts."""
    launch = run.last
    config = run.config
    return RunOverview(
        name=run.path.resolve().name,
        engine=launch.engine,
        preset=launch.preset,
        status=launch.status,
        message=launch.message,
        fault=launch.fault,
        notes=launch.notes,
        steps=_steps_done(run),
        step_unit=launch.step_unit,
        planned_steps=config.steps if config else None,
        ranks=len(launch.ranks) or None,
        hosts=[host.name for host in launch.hosts],
        hosts_known=launch.hosts_known,
        parameters=launch.parameters,
        wall_s=_wall_s(run),
        synthetic_data=launch.synthetic_data,
        benchmark=config.benchmark if config else None,
        device=launch.ranks[0].device if launch.ranks else None,
        precision=launch.precision,
        collectives=launch.collectives,
        global_batch=config.batch.global_amount(len(launch.ranks)) if config else None,
        global_batch_unit=config.batch.unit if config else None,
    )


def launch_summaries(run: Run) -> list[LaunchSummary]:
    """Each of the run's launches, the first one first."""
    return [
        LaunchSummary(
            number=number,
            ranks=len(launch.ranks) or None,
            dated=launch.dated,
            hosts=[host.name for host in launch.hosts],
            command=launch.command,
            start_step=launch.start_step,
            started_s=launch.started_s,
            ended_s=launch.ended_s,
            status=launch.status,
            message=launch.message,
            fault=launch.fault,
        )
        for number, launch in run.launches.items()
    ]


def data_use(run: Run) -> DataUse | None:
    """The run's data, or None if it recorded nothing about them."""
    data = run.last.data
    if data is None:
        return None
    examples_per_epoch = data.splits["train"].examples
    if not examples_per_epoch:
        return DataUse(data, epochs=None)
    return DataUse(data, epochs=known(run[tables.STEPS]["examples"].sum() / examples_per_epoch))


def _steps_done(run: Run) -> int | None:
    steps = run[tables.STEPS]["step"]
    if len(steps):
        return max(run.last.start_step, run.last.end_step or 0, int(steps.max()) + 1)
    # Ranks that record their steps and have recorded none have done none.
    return run.last.start_step if shares_clock(run.last) else None


def _wall_s(run: Run) -> float | None:
    """The time of all launches, or None if the run is known only from records that span no time."""
    wall_s = sum(launch_wall_s(run).values())
    if not wall_s and not shares_clock(run.last):
        return None
    return wall_s
