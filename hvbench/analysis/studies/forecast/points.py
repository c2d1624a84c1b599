"""Runs and rows of tables in one form: a setup, and what was measured there."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from hvbench.analysis.causes.pricing import ModelledRun
from hvbench.analysis.evidence.gathering import gather_evidence
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.analysis.evidence.link_state import NEAR_LINK_RATE
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import examples_of_a_rank
from hvbench.analysis.model.backends import Stack
from hvbench.analysis.model.last_rank import Cores
from hvbench.analysis.model.pooled.observations import Observation, Setup, Times
from hvbench.analysis.model.sending import RuledOut
from hvbench.analysis.prediction import CannotPredict, Obstacle, batch_of
from hvbench.rundir.allreduce_traffic import ring_share
from hvbench.rundir.points import PointRow


class Place(NamedTuple):
    """Where a point comes from."""

    path: str
    line: int | None = None


@dataclass(frozen=True, kw_only=True)
class MeasuredPoint:
    place: Place
    setup: Setup
    times: Times
    states_its_stack: bool = True
    """If not, the point has the library and the devices of the others."""
    pause_s: float = 0.0
    """A step's share of the saves and of the time between steps."""
    examples_per_unit: float = 1.0
    """The examples in one unit of the batch, which may count tokens."""
    cores: Cores | None = None
    traits: dict[str, str] = field(default_factory=dict)
    """What is known of the job. Points that differ in one of these cannot be fitted together."""
    ruled_out: RuledOut = field(default_factory=RuledOut)
    name: str | None = None
    price_per_host_hour: float | None = None
    synthetic_data: bool | None = None

    @property
    def observation(self) -> Observation:
        return Observation(self.setup, self.times)

    def with_setup(self, **changes: object) -> "MeasuredPoint":
        return dataclasses.replace(self, setup=dataclasses.replace(self.setup, **changes))  # type: ignore[arg-type]


def point_of_row(path: str, row: PointRow) -> MeasuredPoint:
    choice = row.choice
    assert choice.hosts
    assert choice.ranks
    assert row.step_s
    device = "cpu" if row.collectives in ("gloo", "mpi") else "gpu"
    setup = Setup(
        hosts=choice.hosts,
        ranks=choice.ranks,
        stack=Stack(device, row.collectives, choice.transport),
        batch=choice.batch,
        accumulation=choice.accumulation or 1,
        link_bits_per_s=choice.link_bits_per_s,
        gradient_bytes=choice.gradient_bytes,
    )
    return MeasuredPoint(
        place=Place(path, row.line),
        setup=setup,
        times=Times(step_s=row.step_s),
        states_its_stack=row.collectives is not None,
        name=choice.name,
        price_per_host_hour=choice.price_per_host_hour,
    )


def points_of_run(measured: MeasuredRun, modelled: ModelledRun | None = None) -> list[MeasuredPoint]:
    """The run's own point, and after it that of the step on one host, if the user stated one.

    `modelled` is given for a run with phases that is the only source.
    """
    launch = measured.timed.launch
    if not measured.timed.mean_s > 0:
        raise CannotPredict(Obstacle.NO_STEP)
    if measured.timed.lacks_a_round:
        raise CannotPredict(Obstacle.NO_ROUND)
    # What a lone run's own model says about its causes holds wherever its ranks were.
    lacks_hosts = not launch.hosts_known and len(launch.ranks) > 1 and modelled is None
    if not launch.ranks or lacks_hosts:
        raise CannotPredict(Obstacle.SIZE_NOT_KNOWN)
    modelled = modelled or ModelledRun.of(gather_evidence(measured))
    point = _whole_step(measured, modelled)
    if modelled.whole.has_phases and modelled.whole.step_s.mean > 0:
        point = _with_phases(point, modelled)
    baseline_s = launch.stated.baseline_step_s
    if not baseline_s or point.setup.hosts == 1:
        return [point]
    on_one_host = point.with_setup(hosts=1, ranks=point.setup.ranks_per_host)
    return [point, dataclasses.replace(on_one_host, times=Times(step_s=baseline_s))]


def point_to_fit(measured: MeasuredRun) -> MeasuredPoint | None:
    """The run's own point, unless it has none or its gradients' size depends on the batch."""
    if measured.timed.launch.touched_rows:
        return None
    try:
        return points_of_run(measured)[0]
    except CannotPredict:
        return None


def _whole_step(measured: MeasuredRun, modelled: ModelledRun) -> MeasuredPoint:
    launch = measured.timed.launch
    ranks = len(launch.ranks)
    hosts = len({rank.host for rank in launch.ranks})
    link_bytes_per_s = LinkLoad.of(measured.network).bytes_per_s
    stack = Stack.of_run(measured).able_to_reach(launch.allreduce_bytes_per_s or 0.0)
    cores = Cores.of_run(measured) if stack.device == "cpu" else None
    terms = modelled.model.normal_terms()
    batch = batch_of(measured)
    examples_per_unit = terms.gradients.examples_per_pass / (batch or 1)
    setup = Setup(
        hosts=hosts,
        ranks=ranks,
        stack=stack,
        batch=batch,
        accumulation=launch.stored_count("batch.accumulation") or 1,
        link_bits_per_s=8 * link_bytes_per_s if link_bytes_per_s else None,
        gradient_bytes=terms.gradients.size_bytes or _carried_bytes(measured),
        sending=terms.sending,
        gradients=dataclasses.replace(terms.gradients, examples_per_pass=examples_per_unit),
        early_share=launch.early_share,
        cores=cores.of_a_rank(ranks, hosts) if cores else None,
    )
    allreduce_s = math.nan
    if launch.allreduce_bytes_per_s and setup.gradient_bytes and not launch.is_compressed:
        allreduce_s = ring_share(ranks) * setup.gradient_bytes / launch.allreduce_bytes_per_s
    examples = examples_of_a_rank(measured.timed)
    counts_tokens = launch.stored_count("batch.tokens") is not None
    return MeasuredPoint(
        place=Place(str(measured.run.path)),
        setup=setup,
        times=Times(step_s=measured.timed.mean_s, allreduce_s=allreduce_s),
        pause_s=known(modelled.model.step().pause_s) or 0.0,
        examples_per_unit=examples / setup.accumulation / setup.batch
        if counts_tokens and examples and setup.batch
        else 1,
        cores=cores,
        traits=_traits(measured, stack),
        ruled_out=RuledOut.of(launch),
        synthetic_data=launch.synthetic_data,
    )


def _carried_bytes(measured: MeasuredRun) -> float | None:
    """The gradients' size before compression, from what the link carried."""
    launch = measured.timed.launch
    network = measured.network
    uncompressed = 2 if launch.is_compressed else 1
    if network.measured_bytes_per_step and len(launch.hosts) > 1 and len(launch.ranks) > 1:
        return network.measured_bytes_per_step / ring_share(len(launch.ranks)) * uncompressed
    return None


def _with_phases(point: MeasuredPoint, modelled: ModelledRun) -> MeasuredPoint:
    """The point with the parts that the run's own model split its step into."""
    model = modelled.model
    terms = model.normal_terms()
    is_full = modelled.whole.link_is_full
    times = Times(
        step_s=model.step().step_s,
        work_s=model.step().work_s - model.mean(lambda terms: terms.overlap.cpu_s),
        allreduce_s=model.mean(lambda terms: terms.exchange.seconds) if point.setup.ranks > 1 else math.nan,
        software_s=terms.exchange.software_s if is_full and terms.exchange.software_is_measured else math.nan,
    )
    link_bits_per_s = point.setup.link_bits_per_s
    carried_bits_per_s = known(terms.exchange.link_bits_per_s)
    # A capped or shared link carries far less than it advertises.
    if is_full and carried_bits_per_s and carried_bits_per_s < NEAR_LINK_RATE * (link_bits_per_s or math.inf):
        link_bits_per_s = carried_bits_per_s
    early_share: float | None = terms.overlap.early_share
    if not terms.payload.may_overlap and modelled.whole.launch.config.get("exchange.mode") == "wait_free":
        early_share = None  # The run does not show how much of the whole gradients could leave early.
    point = point.with_setup(stack=terms.stack, link_bits_per_s=link_bits_per_s, early_share=early_share)
    return dataclasses.replace(point, times=times)


def _traits(measured: MeasuredRun, stack: Stack) -> dict[str, str]:
    launch = measured.timed.launch
    gpu_names = sorted({gpu.name for gpu in measured.gpus if gpu.name and not gpu.spare})
    traits = {
        "parameters": launch.parameters,
        "device": launch.ranks[0].device,
        "gpu": "+".join(gpu_names) if stack.device == "gpu" else None,
        "precision": launch.precision,
        "engine": launch.engine or ("horovod" if launch.has_training_config else None),
        "batch_unit": "tokens" if launch.stored_count("batch.tokens") else "examples",
    }
    return {name: str(value) for name, value in traits.items() if value}
