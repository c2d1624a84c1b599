"""Everything that analysis finds on one run. Each field is a section of report.json."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hvbench.analysis.alerts.raising import Alert, alerts_on
from hvbench.analysis.causes.verdict import Verdict, judge
from hvbench.analysis.learning.epochs import Epoch, epochs
from hvbench.analysis.learning.progress import Learning, learning
from hvbench.analysis.learning.rate import LearningRate, learning_rate
from hvbench.analysis.learning.scores import distinct_scorings
from hvbench.analysis.learning.target import TimeToTarget, time_to_target
from hvbench.analysis.measures.after_best import AfterBest, after_best
from hvbench.analysis.measures.energy import Energy, energy
from hvbench.analysis.measures.gpu_time import GpuTime, gpu_time
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.measures.machines import Machine
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.memory import MemoryGrowth, memory_growth
from hvbench.analysis.measures.monitoring import MonitoringCost, monitoring_costs
from hvbench.analysis.measures.network import Network
from hvbench.analysis.measures.overview import (
    DataUse,
    LaunchSummary,
    RunOverview,
    data_use,
    launch_summaries,
    overview,
)
from hvbench.analysis.measures.time_account import TimeAccount, time_account
from hvbench.analysis.measures.timing import RankTime, StepTime, Throughput, rank_times, step_time, throughput
from hvbench.rundir.manifest import HostFacts, ImportedFile, Profile
from hvbench.rundir.scorings import Scoring


@dataclass(frozen=True)
class RunReport:
    """The facts of a run's report, without any of its words."""

    run: RunOverview
    alerts: list[Alert]
    time_account: TimeAccount
    step_time: StepTime
    throughput: Throughput
    gpu_time: GpuTime | None
    profile: Profile | None
    verdict: Verdict
    """What limits the run's speed, and its slow stretches."""
    learning: Learning
    scorings: list[Scoring]
    """What `hvbench evaluate` found, on the run's data or on any other, the oldest first."""
    epochs: list[Epoch]
    target: TimeToTarget | None
    after_best: AfterBest
    learning_rate: LearningRate
    network: Network
    machines: list[Machine]
    gpus: list[GpuUse]
    energy: Energy
    memory_growth: MemoryGrowth
    ranks: list[RankTime]
    data: DataUse | None
    monitoring: list[MonitoringCost]
    hosts: list[HostFacts]
    launches: list[LaunchSummary]
    imported: list[ImportedFile]
    config: dict[str, Any]
    """The last launch's settings as they were stored, by dotted key."""


def analyse(measured: MeasuredRun, *, scorings: Sequence[Scoring] = (), now_s: float | None = None) -> RunReport:
    """All findings on a run.

    `now_s` is the time at which the run was read. It shows a hang in a running job that has no samples.
    """
    run = measured.run
    timed = measured.timed
    run_overview = overview(run)
    run_learning = learning(run, scorings)
    return RunReport(
        run=run_overview,
        alerts=alerts_on(run, run_learning, now_s),
        time_account=time_account(run),
        step_time=step_time(timed),
        throughput=throughput(timed),
        gpu_time=gpu_time(timed),
        profile=run.last.profile,
        verdict=judge(measured),
        learning=run_learning,
        scorings=distinct_scorings(scorings),
        epochs=epochs(run),
        target=time_to_target(run),
        after_best=after_best(run, run_learning.best_step, steps_done=run_overview.steps or 0),
        learning_rate=learning_rate(run),
        network=measured.network,
        machines=measured.machines,
        gpus=measured.gpus,
        energy=energy(run),
        memory_growth=memory_growth(run, timed),
        ranks=rank_times(timed),
        data=data_use(run),
        monitoring=monitoring_costs(run),
        hosts=run.last.hosts,
        launches=launch_summaries(run),
        imported=run.last.imported,
        config=run.last.config,
    )
