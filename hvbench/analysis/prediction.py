"""What a step would take if something were different: the step model, changed as the user asks."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hvbench.analysis.causes.pricing import ModelledRun
from hvbench.analysis.evidence.gathering import gather_evidence
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import examples_of_a_rank
from hvbench.analysis.model.calibration import ends_too_early
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import Calibrate, ScaleGradients, SetLink, SetTransport
from hvbench.analysis.model.resize import MAX_RANKS, Resize
from hvbench.analysis.model.sending import USUAL_POWER_SGD_RANK, RuledOut, Sending
from hvbench.analysis.model.sending_changes import SetSending
from hvbench.analysis.model.step_model import StepModel
from hvbench.analysis.model.terms import FAR_FACTOR, LEAST_DRIFT, Lean, Terms
from hvbench.analysis.model.work_changes import Accumulate, EvenWaits, ScaleBatch, SlowRanksKeepUp
from hvbench.rundir.manifest import Launch, Transport
from hvbench.rundir.netbench_result import NetbenchResult

_SHARED_CORES_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """What is to be different. None leaves a setting as it was."""

    link_bits_per_s: float | None = None
    compression: Literal["none", "fp16", "power_sgd"] | None = None
    power_sgd_rank: int | None = None
    every_steps: int | None = None
    factors: bool | None = None
    accumulation: int | None = None
    batch: int | None = None
    """Each rank's batch, in the run's unit."""
    ranks: int | None = None
    hosts: int | None = None
    transport: Transport | None = None
    gradient_bytes: float | None = None
    calibration: NetbenchResult | None = None
    no_straggler: bool = False
    """Whether every rank keeps up with the others, whatever made it slow."""
    without: tuple[str, ...] = ()
    """Causes that are gone, by their names in report.json."""

    @property
    def removes_causes(self) -> bool:
        return self.no_straggler or bool(self.without)

    def sending_after(self, sending: Sending) -> Sending:
        """A way that is asked for takes the place of those that it cannot go with."""
        if self.compression == "power_sgd" or self.power_sgd_rank:
            sending = sending.with_power_sgd(self.power_sgd_rank or sending.power_sgd_rank or USUAL_POWER_SGD_RANK)
        elif self.compression:
            sending = sending.with_fp16() if self.compression == "fp16" else sending.uncompressed()
        if self.every_steps:
            sending = sending.with_local_steps(self.every_steps)
        return sending if self.factors is None else dataclasses.replace(sending, factors=self.factors)


class Obstacle(enum.Enum):
    NO_STEP = enum.auto()
    NO_ROUND = enum.auto()
    SIZE_NOT_KNOWN = enum.auto()
    SENDING_RULED_OUT = enum.auto()
    LOCAL_STEPS_IN_FP16 = enum.auto()
    TOUCHED_ROWS = enum.auto()
    MORE_HOSTS_THAN_RANKS = enum.auto()
    TOO_MANY_RANKS = enum.auto()
    BATCH_NOT_KNOWN = enum.auto()
    EXAMPLES_NOT_KNOWN = enum.auto()
    GRADIENTS_NOT_KNOWN = enum.auto()
    CAUSE_NOT_FOUND = enum.auto()
    CALIBRATED_ON_OTHER_DEVICES = enum.auto()
    CALIBRATION_TOO_SMALL = enum.auto()


class CannotPredict(Exception):
    """Why there is no prediction, with the figures that its message needs."""

    def __init__(
        self, obstacle: Obstacle, ranks: int = 0, hosts: int = 0, causes: Sequence[str] = (), gradient_bytes: float = 0
    ) -> None:
        super().__init__(obstacle)
        self.obstacle = obstacle
        self.ranks = ranks
        self.hosts = hosts
        self.causes = causes
        self.gradient_bytes = gradient_bytes


class Assumption(enum.Enum):
    """What the reader of a prediction must know that it rests on."""

    OTHER_CLUSTER = enum.auto()
    OTHER_BACKEND = enum.auto()
    EXTRAPOLATION = enum.auto()
    SLOW_STRETCHES = enum.auto()
    NO_CLEAR_STRAGGLER = enum.auto()
    SHARED_CORES = enum.auto()
    LINK_ASSUMED = enum.auto()
    LINK_NOT_KNOWN = enum.auto()
    NO_LINK_ON_ONE_HOST = enum.auto()
    SOFTWARE_NOT_MEASURED = enum.auto()
    PCIE_ASSUMED = enum.auto()
    TRANSPORT_ASSUMED = enum.auto()
    OTHER_TRANSPORT = enum.auto()
    OTHER_GRADIENTS = enum.auto()
    FP16 = enum.auto()
    FACTORS = enum.auto()
    NO_FACTORS = enum.auto()
    WHOLE_MATRICES = enum.auto()
    POWER_SGD = enum.auto()
    MATRICES_NOT_KNOWN = enum.auto()
    LOCAL_STEPS = enum.auto()
    LINK_NOT_FILLED = enum.auto()
    WINDOW_ASSUMED = enum.auto()
    COMPUTE_PROPORTIONAL = enum.auto()
    MORE_RANKS_PER_HOST = enum.auto()
    GLOBAL_BATCH_CHANGES = enum.auto()


@dataclass(frozen=True)
class Prediction:
    step_s: float
    low_s: float
    high_s: float
    work_s: float
    exchange_s: float
    pause_s: float
    """A step's share of the saves and of the time between steps, which `step_s` does not hold."""
    measured_step_s: float
    measured_pause_s: float
    speedup: float
    """Examples a second against the run's, with the pauses counted in both."""
    speedup_low: float
    speedup_high: float
    step_speedup: float
    """The same for the steps alone, as a sweep measures speed."""
    scaling_efficiency: float
    scaling_efficiency_low: float
    scaling_efficiency_high: float
    ranks: int
    hosts: int
    link_bits_per_s: float | None
    transport: Transport | None
    extrapolation: bool
    synthetic_data: bool | None
    assumptions: list[Assumption]


def with_phases(measured: MeasuredRun) -> ModelledRun | None:
    """The run's own model, if its timed steps are split into work and exchange."""
    evidence = gather_evidence(measured)
    if not evidence.has_phases or not evidence.step_s.mean > 0:
        return None
    return ModelledRun.of(evidence)


def predict(run: ModelledRun, what_if: WhatIf) -> Prediction:
    evidence = run.whole
    resize = _resize(evidence.launch, what_if)
    model = _without_causes(run, what_if).changed(*_changes(run, what_if, resize))

    was = run.model.step()
    best = model.step(Lean.BEST)
    likely = model.step(Lean.LIKELY)
    worst = model.step(Lean.WORST)
    speedup = model.speedup_over(run.model)
    terms = model.normal_terms()
    alone_s = model.mean(lambda terms: terms.one_rank_s)
    # A machine that is slower today is as much slower for one rank alone, so its drift leaves the efficiency as it is.
    drift_factor = 1 + terms.drift
    return Prediction(
        step_s=likely.step_s,
        low_s=best.step_s,
        high_s=worst.step_s,
        work_s=likely.work_s,
        exchange_s=likely.exchange_s,
        pause_s=likely.pause_s,
        measured_step_s=evidence.step_s.mean,
        measured_pause_s=was.pause_s,
        speedup=speedup.likely,
        speedup_low=speedup.low,
        speedup_high=speedup.high,
        step_speedup=likely.examples / was.examples * was.step_s / max(likely.step_s, 1e-9),
        scaling_efficiency=_efficiency(alone_s, likely.step_s),
        scaling_efficiency_low=_efficiency(alone_s, max(likely.work_s, worst.work_s / drift_factor) + worst.exchange_s),
        scaling_efficiency_high=_efficiency(alone_s, min(likely.work_s, best.work_s * drift_factor) + best.exchange_s),
        ranks=resize.ranks,
        hosts=resize.hosts,
        link_bits_per_s=_finite(terms.exchange.link_bits_per_s) if resize.hosts > 1 else None,
        transport=terms.stack.transport if resize.hosts > 1 else None,
        extrapolation=_is_extrapolation(evidence.launch, what_if, resize),
        synthetic_data=evidence.launch.synthetic_data,
        assumptions=_assumptions(run, model, what_if, resize),
    )


def _efficiency(alone_s: float, step_s: float) -> float:
    return 1.0 if alone_s >= step_s else alone_s / step_s


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _without_causes(run: ModelledRun, what_if: WhatIf) -> StepModel:
    """The model without the causes that are to be gone, each removed exactly as the report priced it."""
    gone = set(what_if.without)
    if not what_if.removes_causes:
        return run.model
    found = [cause.name for cause in run.causes]
    if not gone <= set(found):
        raise CannotPredict(Obstacle.CAUSE_NOT_FOUND, causes=found)
    model = run.model
    if what_if.no_straggler:
        gone |= {"straggler", "uneven_work"}
        model = model.changed(EvenWaits())
    for cause in run.causes:
        if cause.name in gone:
            model = cause.removed_from(model)
    if what_if.no_straggler and not {"straggler", "uneven_work"} & set(found):
        # The report may have charged the slow ranks to a throttled GPU or to crowded cores.
        model = model.changed(SlowRanksKeepUp())
    return model


def _changes(run: ModelledRun, what_if: WhatIf, resize: Resize) -> list[Change]:
    launch = run.whole.launch
    if run.whole.measured.timed.lacks_a_round:
        raise CannotPredict(Obstacle.NO_ROUND)
    changes = _changes_to_a_step(run, what_if)
    measured_bytes = run.model.normal_terms().exchange.gradient_bytes
    gradient_factor = _gradient_factor(run, what_if)
    if gradient_factor != 1:
        changes.append(ScaleGradients(gradient_factor))
    if what_if.calibration:
        changes.append(_calibration(run, what_if.calibration, run.model.changed(*changes, resize).normal_terms()))
    transport = what_if.transport or _assumed_transport(run, what_if, resize)
    if transport:
        changes.append(SetTransport(transport))
    if what_if.calibration or (resize.ranks, resize.hosts) != (len(launch.ranks), len(launch.hosts)):
        changes.append(resize)
    if what_if.link_bits_per_s:
        changes.append(SetLink(what_if.link_bits_per_s))
    knows_bytes = measured_bytes or run.model.normal_terms().exchange.sent_bytes
    if not knows_bytes and _takes_a_new_path(launch, what_if, resize):
        raise CannotPredict(Obstacle.GRADIENTS_NOT_KNOWN)
    if launch.touched_rows:
        passes = run.model.changed(*changes).normal_terms().passes
        sends_otherwise = what_if.compression or what_if.sending_after(Sending()).is_inexact
        if resize.ranks != len(launch.ranks) or passes != 1 or sends_otherwise or gradient_factor != 1:
            raise CannotPredict(Obstacle.TOUCHED_ROWS)
    return changes


def require_possible(sending: Sending, ruled_out: RuledOut) -> None:
    """Refuses a way of sending that the job could not take."""
    if dataclasses.replace(sending, fp16=False) in ruled_out:
        raise CannotPredict(Obstacle.SENDING_RULED_OUT)
    if sending in ruled_out:
        raise CannotPredict(Obstacle.LOCAL_STEPS_IN_FP16)


def _changes_to_a_step(run: ModelledRun, what_if: WhatIf) -> list[Change]:
    """Those that do not depend on the cluster."""
    launch = run.whole.launch
    sending = what_if.sending_after(Sending.of(launch))
    require_possible(sending, RuledOut.of(launch))
    changes: list[Change] = [SetSending(sending)]
    if what_if.accumulation:
        changes.append(Accumulate(what_if.accumulation / (launch.stored_count("batch.accumulation") or 1)))
    if what_if.batch:
        batch = batch_of(run.whole.measured)
        if batch is None:
            raise CannotPredict(Obstacle.BATCH_NOT_KNOWN)
        changes.append(ScaleBatch(what_if.batch / batch))
    return changes


def _calibration(run: ModelledRun, calibration: NetbenchResult, asked: Terms) -> Calibrate:
    """The change that reads the calibration's curve at the size of what is to be sent."""
    was = run.model.normal_terms()
    payload = dataclasses.replace(asked.payload, is_fp16=was.payload.is_fp16)
    require_fitting(
        calibration, was.device, asked.exchange.gradient_bytes * payload.wire_bytes / was.payload.wire_bytes
    )
    return Calibrate(calibration, payload)


def _takes_a_new_path(launch: Launch, what_if: WhatIf, resize: Resize) -> bool:
    """Whether the gradients would travel in a way that the run did not time."""
    if resize.ranks == 1:
        return False
    has_first_link = len(launch.hosts) == 1 and resize.hosts > 1
    return bool(what_if.link_bits_per_s or what_if.calibration or has_first_link or len(launch.ranks) == 1)


def _gradient_factor(run: ModelledRun, what_if: WhatIf) -> float:
    if not what_if.gradient_bytes:
        return 1.0
    uncompressed_bytes = run.model.normal_terms().gradients.size_bytes
    if not uncompressed_bytes:
        raise CannotPredict(Obstacle.GRADIENTS_NOT_KNOWN)
    return what_if.gradient_bytes / uncompressed_bytes


def _assumed_transport(run: ModelledRun, what_if: WhatIf, resize: Resize) -> Transport | None:
    """That of NCCL's first link, if the user does not say."""
    stack = run.model.normal_terms().stack
    _, measured_hosts = _measured_size(run.whole.launch, what_if)
    if what_if.transport or not stack.is_nccl or measured_hosts > 1 or resize.hosts == 1:
        return None
    return stack.usual_on(what_if.link_bits_per_s).transport


def batch_of(measured: MeasuredRun) -> int | None:
    """A rank's batch in one pass: as it was set, or else as it was counted."""
    launch = measured.timed.launch
    batch = launch.stored_count("batch.size") or launch.stored_count("batch.tokens")
    counted = round((examples_of_a_rank(measured.timed) or 0) / (launch.stored_count("batch.accumulation") or 1))
    return batch or (counted if counted > 0 else None)


def require_fitting(calibration: NetbenchResult, device: str, gradient_bytes: float) -> None:
    if calibration.device != device:
        raise CannotPredict(Obstacle.CALIBRATED_ON_OTHER_DEVICES)
    if ends_too_early(calibration, gradient_bytes):
        raise CannotPredict(Obstacle.CALIBRATION_TOO_SMALL, gradient_bytes=gradient_bytes)


def _measured_size(launch: Launch, what_if: WhatIf) -> tuple[int, int]:
    """The ranks and the hosts whose exchange was measured: the calibration's, or else the run's."""
    if what_if.calibration:
        return what_if.calibration.ranks, len(what_if.calibration.hosts)
    return len(launch.ranks), len(launch.hosts)


def size_between(ranks: int | None, hosts: int | None, measured_ranks: int, measured_hosts: int) -> tuple[int, int]:
    """The ranks and hosts that are asked for. Unless both are given, each host keeps its number of ranks."""
    ranks_per_host = math.ceil(measured_ranks / measured_hosts)
    if ranks is None:
        hosts = hosts or measured_hosts
        ranks = measured_ranks if hosts == measured_hosts else hosts * ranks_per_host
    elif hosts is None:
        hosts = measured_hosts if ranks == measured_ranks else math.ceil(ranks / ranks_per_host)
    if hosts > ranks:
        raise CannotPredict(Obstacle.MORE_HOSTS_THAN_RANKS, ranks, hosts)
    if ranks > max(MAX_RANKS, measured_ranks):
        raise CannotPredict(Obstacle.TOO_MANY_RANKS, ranks, hosts)
    return ranks, hosts


def _resize(launch: Launch, what_if: WhatIf) -> Resize:
    measured_ranks, measured_hosts = _measured_size(launch, what_if)
    ranks, hosts = size_between(what_if.ranks, what_if.hosts, measured_ranks, measured_hosts)
    return Resize(ranks, hosts, assumes_a_link=hosts > 1 and measured_hosts == 1 and not what_if.link_bits_per_s)


def _is_extrapolation(launch: Launch, what_if: WhatIf, resize: Resize) -> bool:
    measured_ranks, measured_hosts = _measured_size(launch, what_if)
    most_ranks = max(measured_ranks, len(launch.ranks))
    most_hosts = max(measured_hosts, len(launch.hosts))
    return resize.ranks > most_ranks or resize.hosts > most_hosts


def _assumptions(run: ModelledRun, model: StepModel, what_if: WhatIf, resize: Resize) -> list[Assumption]:
    launch = run.whole.launch
    terms = model.normal_terms()
    ranks_now = len(launch.ranks)
    was = run.model.normal_terms()
    stack = was.stack
    calibration = what_if.calibration
    applies = {
        Assumption.OTHER_CLUSTER: calibration is not None and not _is_of_the_same_cluster(calibration, launch),
        Assumption.OTHER_BACKEND: calibration is not None and _is_of_another_backend(calibration, launch),
        Assumption.EXTRAPOLATION: _is_extrapolation(launch, what_if, resize),
        Assumption.SLOW_STRETCHES: len(run.stretches) > 1,
        Assumption.NO_CLEAR_STRAGGLER: what_if.no_straggler and not _has_a_clear_straggler(run),
        Assumption.SHARED_CORES: "cpu_contention" not in what_if.without
        and run.whole.lost_shares.mean() > _SHARED_CORES_SHARE,
        Assumption.LINK_ASSUMED: resize.assumes_a_link,
        Assumption.LINK_NOT_KNOWN: resize.hosts > 1 and known(terms.exchange.payload_bytes_per_s) is None,
        Assumption.NO_LINK_ON_ONE_HOST: resize.hosts == 1 and what_if.link_bits_per_s is not None,
        Assumption.SOFTWARE_NOT_MEASURED: resize.ranks > 1 and not terms.exchange.software_is_measured,
        Assumption.PCIE_ASSUMED: stack.is_nccl and stack.has_nvlink is None and ranks_now == 1 and resize.ranks > 1,
        Assumption.TRANSPORT_ASSUMED: _assumed_transport(run, what_if, resize) is not None,
        Assumption.OTHER_TRANSPORT: resize.hosts > 1 and what_if.transport not in (None, stack.transport),
        Assumption.OTHER_GRADIENTS: not math.isclose(_gradient_factor(run, what_if), 1, rel_tol=0.01),
        Assumption.FP16: terms.payload.is_fp16 != was.payload.is_fp16,
        Assumption.FACTORS: terms.payload.gathered_bytes not in (0, was.payload.gathered_bytes),
        Assumption.NO_FACTORS: bool(what_if.factors) and not terms.payload.gathered_bytes,
        Assumption.WHOLE_MATRICES: resize.ranks > 1 and terms.payload.may_overlap and not was.payload.may_overlap,
        Assumption.POWER_SGD: resize.ranks > 1 and terms.sending.power_sgd_rank is not None,
        Assumption.MATRICES_NOT_KNOWN: terms.payload.size_is_assumed,
        Assumption.LOCAL_STEPS: resize.ranks > 1 and terms.sending.every_steps > 1,
        Assumption.LINK_NOT_FILLED: resize.hosts > 1
        and terms.payload_growth > FAR_FACTOR
        and terms.exchange.least_bytes_per_s > 0,
        Assumption.WINDOW_ASSUMED: ranks_now == 1
        and resize.ranks > 1
        and bool(launch.early_share)
        and terms.payload.may_overlap,
        Assumption.COMPUTE_PROPORTIONAL: what_if.batch not in (None, batch_of(run.whole.measured)),
        Assumption.MORE_RANKS_PER_HOST: math.ceil(resize.ranks / resize.hosts)
        > math.ceil(ranks_now / len(launch.hosts)),
        Assumption.GLOBAL_BATCH_CHANGES: not math.isclose(terms.passes * resize.ranks, ranks_now),
    }
    return [assumption for assumption in Assumption if applies[assumption]]


def _is_of_the_same_cluster(calibration: NetbenchResult, launch: Launch) -> bool:
    return set(calibration.hosts) == {host.name for host in launch.hosts} and calibration.ranks == len(launch.ranks)


def _is_of_another_backend(calibration: NetbenchResult, launch: Launch) -> bool:
    if not launch.collectives or not calibration.collectives:
        return False
    return calibration.collectives != launch.collectives


def _has_a_clear_straggler(run: ModelledRun) -> bool:
    keeping_up = run.model.changed(EvenWaits(), SlowRanksKeepUp())
    return keeping_up.seconds_saved_over(run.model) > LEAST_DRIFT * run.whole.step_s.mean
