"""The gains of the remedies for a run without phases, from the fit with which `predict` answers for that run."""

import dataclasses

from hvbench.analysis.causes.finding import Finding, Remedy
from hvbench.analysis.causes.verdict import Verdict
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import SetLink
from hvbench.analysis.model.link_changes import UseFabric
from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.model.sending_changes import SendingChange
from hvbench.analysis.model.step_model import Range
from hvbench.analysis.model.work_changes import Accumulate
from hvbench.analysis.prediction import CannotPredict
from hvbench.analysis.studies.forecast.points import points_of_run
from hvbench.analysis.studies.forecast.pool import Pool
from hvbench.analysis.studies.forecast.predictions import pooled_predictions
from hvbench.rundir.points import Choice


def with_fitted_gains(verdict: Verdict, measured: MeasuredRun) -> Verdict:
    """A run with phases keeps the gains of its own model, which `predict` uses too. So does one that it refuses."""
    findings = [verdict.main, *verdict.others]
    has_remedies = any(finding.remedies for finding in findings)
    if measured.timed.has_phases or measured.timed.launch.touched_rows or not has_remedies:
        return verdict
    try:
        pool = Pool.of(points_of_run(measured))
        main, *others = (_with_gains(finding, pool) for finding in findings)
    except CannotPredict:
        return verdict
    return dataclasses.replace(verdict, main=main, others=others)


def _with_gains(finding: Finding, pool: Pool) -> Finding:
    remedies = sorted((_with_gain(remedy, pool) for remedy in finding.remedies), key=_place)
    return dataclasses.replace(finding, remedies=remedies)


def _place(remedy: Remedy) -> tuple[bool, bool, float]:
    """The exact remedies come first, the best before the others, and those without a price last."""
    if remedy.speedup is None:
        return True, False, 0.0
    return False, remedy.change.is_inexact, -remedy.speedup.likely


def _with_gain(remedy: Remedy, pool: Pool) -> Remedy:
    setup = _setup_after(remedy.change, pool)
    if setup is None or remedy.speedup is None:
        return remedy
    (prediction,) = pooled_predictions(pool, [setup])
    speedup = Range(float(prediction.speedup_low), prediction.speedup, float(prediction.speedup_high))
    return dataclasses.replace(remedy, speedup=speedup)


def _setup_after(change: Change, pool: Pool) -> Setup | None:
    """None for a change that is no choice of `predict`'s."""
    match change:
        case UseFabric():
            return pool.setup_of(Choice(link_bits_per_s=change.bits_per_s, transport="rdma"))
        case SetLink():
            return pool.setup_of(Choice(link_bits_per_s=change.bits_per_s))
        case SendingChange():
            setup = pool.setup_of(Choice())
            return dataclasses.replace(setup, sending=change.after(setup.sending))
        case Accumulate():
            return pool.setup_of(Choice(accumulation=round(change.factor * pool.reference.setup.accumulation)))
    return None
