"""What a step would take if something were different."""

import dataclasses
import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from hvbench import units
from hvbench.analysis.calibration import differences_from_run, require_fitting
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.exchange_model import Exchange, Overlap, payload_share
from hvbench.analysis.findings import Study
from hvbench.analysis.link_state import cpu_work_s, displaced_compute_s, link_is_full
from hvbench.analysis.measures.network import FLOAT32_BYTES
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.measures.uncertainty import estimate, margin
from hvbench.analysis.slowdowns import slow_stretches
from hvbench.analysis.suspects.cores import lost_shares
from hvbench.analysis.suspects.slow_ranks import laggards
from hvbench.errors import UserError
from hvbench.rundir.manifest import Launch
from hvbench.rundir.netbench_result import NetbenchResult

MAX_RANKS = 1024
_ASSUMED_LINK_BITS_PER_S = 10e9
_ASSUMED_WINDOW_SHARE = 0.4
# On CPUs, Gloo adds float16 values one by one. Measured with two ranks.
_FP16_SOFTWARE_FACTOR = 3.0
# One run cannot show how much the next will differ from it.
_LEAST_DRIFT = 0.1
_SIGMAS_PER_MEDIAN = 1.4826
# The factors by which the range moves a figure either way.
_ASSUMED_DOUBT, _MODELLED_DOUBT, _UNSURE_LINK_DOUBT, _LINK_DOUBT = 3.0, 1.5, 1.3, 1.06


@dataclass(frozen=True)
class WhatIf:
    link_bits_per_s: float | None = None
    fp16: bool | None = None
    """None leaves it as it was."""
    accumulation: int | None = None
    no_straggler: bool = False
    ranks: int | None = None
    hosts: int | None = None
    calibration: NetbenchResult | None = None
    batch: int | None = None
    """Of each rank, in the run's unit."""


def predict(study: Study, what_if: WhatIf) -> dict[str, Any]:
    evidence = study.evidence
    if evidence is None or not study.timed.has_phases:
        raise UserError(
            f"{study.run.path} has no timed steps that are split into compute and exchange, and a prediction rests on "
            "those. Record some with `hvbench train`, or with `hvbench.record` and its `allreduce`."
        )
    launch = evidence.launch
    model = _Model(study, evidence, what_if)
    if what_if.calibration:
        require_fitting(what_if.calibration, launch, model.gradient_bytes)
    if launch.touched_rows and (model.ranks != len(launch.ranks) or model.passes != 1 or what_if.fp16 is not None):
        raise UserError(
            f"{study.run.path} exchanges touched rows, whose bytes and update grow with the global batch. Only another "
            "--link can be predicted for it. Measure other ranks and batches with `hvbench sweep`."
        )
    low, middle, high = (model.step(lean) for lean in (-1, 0, 1))
    step_s, alone_s = sum(middle.values()), model.one_rank_s()
    low_s, high_s = sum(low.values()), sum(high.values())
    work_ratio = model.passes * model.ranks / len(evidence.launch.ranks)
    differences = differences_from_run(what_if.calibration, launch) if what_if.calibration else []
    return {
        "step_s": step_s,
        "low_s": low_s,
        "high_s": high_s,
        **middle,
        "measured_step_s": evidence.mean_step_s,
        "speedup": work_ratio * evidence.mean_step_s / step_s,
        "scaling_efficiency": min(1.0, alone_s / step_s),
        # A machine that is slower today is as much slower for one rank alone.
        "scaling_efficiency_low": min(1.0, alone_s / (high["work_s"] / (1 + model.drift) + high["exchange_s"])),
        "scaling_efficiency_high": min(1.0, alone_s / (low["work_s"] * (1 + model.drift) + low["exchange_s"])),
        "ranks": model.ranks,
        "hosts": model.hosts,
        "link_bits_per_s": 8 * model.payload_bytes_per_s / model.payload_share if model.hosts > 1 else None,
        "extrapolation": model.is_extrapolation,
        "synthetic_data": evidence.launch.synthetic_data,
        "assumptions": differences + model.assumptions(),
    }


def _layout(what_if: WhatIf, ranks_now: int, hosts_now: int) -> tuple[int, int]:
    """Unless both are given, each host keeps its number of ranks."""
    per_host = math.ceil(ranks_now / hosts_now)
    ranks = what_if.ranks or (ranks_now if what_if.hosts in (None, hosts_now) else (what_if.hosts or 0) * per_host)
    hosts = what_if.hosts or (hosts_now if ranks == ranks_now else math.ceil(ranks / per_host))
    if hosts > ranks:
        raise UserError(f"--hosts {hosts} is more than --ranks {ranks}. Every host needs a rank.")
    if ranks > MAX_RANKS:
        raise UserError(f"That makes {ranks:,} ranks, and predictions go up to {MAX_RANKS:,}.")
    return ranks, hosts


def _batch_factor(launch: Launch, batch: int | None) -> float:
    if batch is None:
        return 1.0
    if not (now := launch.stored_count("batch.size") or launch.stored_count("batch.tokens")):
        raise UserError("--batch needs a run of `hvbench train`, whose batch is known.")
    return batch / now


def _expected_maximum(count: int) -> float:
    """Of this many standard normal values (Blom's formula)."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


class _Model:
    def __init__(self, study: Study, evidence: Evidence, what_if: WhatIf) -> None:
        self._evidence, self._what_if, launch = evidence, what_if, evidence.launch
        self._device = launch.ranks[0].device or "cpu"
        self._ranks_now, self._hosts_now = len(launch.ranks), len(launch.hosts)
        calibration = what_if.calibration
        base = (calibration.ranks, len(calibration.hosts)) if calibration else (self._ranks_now, self._hosts_now)
        self.ranks, self.hosts = _layout(what_if, *base)
        self.is_extrapolation = self.ranks > max(self._ranks_now, base[0]) or self.hosts > max(self._hosts_now, base[1])
        passes_now = launch.stored_count("batch.accumulation") or 1
        self._batch_factor = _batch_factor(launch, what_if.batch)
        self.passes = self._batch_factor * (what_if.accumulation or passes_now) / passes_now

        self._busy_s = evidence.work_s + np.nan_to_num(evidence.input_s) + evidence.user_code_s
        self.drift = max(_LEAST_DRIFT, float(np.nan_to_num(margin(estimate(self._busy_s.max(axis=1))))))
        self._bytes_factor = 1.0 if what_if.fp16 in (None, launch.is_compressed) else 0.5 if what_if.fp16 else 2.0
        self._slow = laggards(evidence)
        self._pace_setters = np.arange(self._ranks_now)
        if self._slow and (what_if.no_straggler or self.ranks == 1):
            self._pace_setters = np.delete(self._pace_setters, self._slow.ranks)

        window_s = mean_of(evidence.overlap_window_s)
        if self._ranks_now == 1:
            window_s = _ASSUMED_WINDOW_SHARE * mean_of(evidence.compute_s) / passes_now
        self._overlap = Overlap(
            launch.early_share or 0.0, window_s, self._device == "cpu", displaced_compute_s(evidence)
        )
        once_s = [study.timed.by_rank[phase].mean() for phase in ("update_s", "other_s")]
        self._once_s = float(np.nansum([*once_s, self._overlap.cpu_s]))

        value_bytes = FLOAT32_BYTES // 2 if launch.is_compressed else FLOAT32_BYTES
        gradient_bytes = evidence.measured["network"]["gradient_bytes"] or value_bytes * (launch.parameters or 0)
        self.gradient_bytes = gradient_bytes
        self.payload_share = payload_share(calibration.collectives if calibration else launch.collectives)
        self._known = Exchange.of_netbench(calibration, gradient_bytes) if calibration else self._own(gradient_bytes)
        # What the model of overlap misses in this run, such as the pauses between buckets, it will miss in others too.
        is_own = self._overlap.early_share and not calibration and self.ranks > 1
        self._unmodelled_s = mean_of(evidence.exchange_s) - self._known.exposed_s(self._overlap) if is_own else 0.0
        self._overlap = dataclasses.replace(self._overlap, window_s=window_s * self._batch_factor)
        self._link_is_assumed = not what_if.link_bits_per_s and self.hosts > 1 and base[1] == 1
        link = what_if.link_bits_per_s or (_ASSUMED_LINK_BITS_PER_S if self._link_is_assumed else None)
        self.payload_bytes_per_s = self.payload_share * link / 8 if link else self._known.payload_bytes_per_s

    def _own(self, gradient_bytes: float) -> Exchange:
        evidence, network = self._evidence, self._evidence.measured["network"]
        transfer_s, is_full = mean_of(evidence.transfer_s), link_is_full(evidence)
        sent = (network["exchange_bytes_per_s"] or 0) * transfer_s
        if self._overlap.shares_cores and not is_full:  # Then a bucket in flight mostly waits for its turn on a core.
            transfer_s = min(transfer_s, mean_of(evidence.exchange_s) + self._overlap.cpu_s)
        return Exchange.explaining(
            transfer_s,
            ranks=self._ranks_now,
            device=self._device,
            gradient_bytes=gradient_bytes,
            sent_bytes=sent or network["expected_bytes_per_step"] or 0.0,
            latency_s=evidence.launch.allreduce_latency_s or 0.0,
            cpu_s=cpu_work_s(evidence),
            link_is_full=is_full,
            claimed_bytes_per_s=self.payload_share * (network["advertised_bits_per_s"] or math.nan) / 8,
        )

    def _slower_by_sharing_cores(self) -> float:
        machine, rank = self._evidence.measured["machines"][0], self._evidence.launch.ranks[0]
        if self._device == "gpu" or not machine["usable_cores"]:
            return 1.0
        host_cores = machine["usable_cores"] / len(machine["hosts"])
        now, then = (
            min(rank.threads or 1, host_cores / math.ceil(ranks / hosts))
            for ranks, hosts in ((self._ranks_now, self._hosts_now), (self.ranks, self.hosts))
        )
        return now / then

    def _accumulated(self, work_s: float) -> float:
        return work_s + (self.passes - 1) * max(0.0, work_s - self._once_s)

    def _jitter_s(self) -> float:
        """The step-to-step scatter of one rank's work, apart from what all ranks share."""
        if self._ranks_now == 1:
            differences_s = np.diff(self._busy_s[:, 0])
        else:
            differences_s = np.diff(self._busy_s - np.median(self._busy_s, axis=0), axis=1)
        # From the median, or a few steps that saved or stalled would decide it.
        return (
            float(_SIGMAS_PER_MEDIAN * np.median(np.abs(differences_s)) / math.sqrt(2)) if differences_s.size else 0.0
        )

    def step(self, lean: int) -> dict[str, float]:
        """`lean` is -1 with every uncertain figure at its best, and 1 at its worst."""
        return {"work_s": self._work_s(lean), "exchange_s": self._exchange_s(lean)}

    def _work_s(self, lean: int) -> float:
        if len(self._pace_setters) == self._ranks_now:
            work_s = self._evidence.mean_step_s - mean_of(self._evidence.exchange_s)
        else:
            work_s = float(self._busy_s[:, self._pace_setters].max(axis=1).mean())
        # The more ranks there are, the later the last of them finishes. Real tails are heavier than normal ones.
        deviations = _expected_maximum(self.ranks) - _expected_maximum(self._ranks_now)
        later_s = deviations * self._jitter_s() * math.sqrt(self.passes) * (2.0**lean if deviations > 0 else 1)
        work_s = self._accumulated(work_s) + later_s - self._overlap.cpu_s * (self.ranks == 1)
        return work_s * self._slower_by_sharing_cores() * (1 + self.drift) ** lean

    def _exchange_s(self, lean: int) -> float:
        what_if = self._what_if
        exchange = self._known.resized(self.ranks, self.hosts, self._device, hop_factor=_ASSUMED_DOUBT**lean)
        software_s = exchange.software_s * self._slower_by_sharing_cores() * self._software_doubt() ** lean
        if self._device == "cpu" and self._bytes_factor != 1:
            software_s *= _FP16_SOFTWARE_FACTOR if what_if.fp16 else 1 / _FP16_SOFTWARE_FACTOR
        if self._slow and what_if.no_straggler and self._device == "cpu" and not what_if.calibration:
            software_s *= 1 - self._slow.held_share
        exposed_s = dataclasses.replace(
            exchange,
            software_s=software_s,
            sent_bytes=exchange.sent_bytes * self._bytes_factor,
            payload_bytes_per_s=self.payload_bytes_per_s / self._link_doubt(lean) ** lean,
        ).exposed_s(self._overlap)
        return max(0.0, exposed_s + self._unmodelled_s)

    def _software_doubt(self) -> float:
        what_if = self._what_if
        if self._bytes_factor != 1 or not self._known.software_is_measured:
            return _ASSUMED_DOUBT
        changed = what_if.link_bits_per_s or what_if.calibration or self.ranks != self._ranks_now
        return _MODELLED_DOUBT if changed else 1 + self.drift

    def _link_doubt(self, lean: int) -> float:
        if self._link_is_assumed:
            return _ASSUMED_DOUBT
        unsure = self._evidence.launch.collectives == "mpi" or (self.is_extrapolation and lean > 0)
        return _UNSURE_LINK_DOUBT if unsure else _LINK_DOUBT

    def one_rank_s(self) -> float:
        """With the cores that a rank has now, all to itself."""
        typical = np.delete(np.arange(self._ranks_now), self._slow.ranks if self._slow else [])
        lost_s = lost_shares(self._evidence) * self._evidence.means("work_s")
        return self._accumulated(float((self._busy_s.mean(axis=0) - lost_s)[typical].mean())) - self._overlap.cpu_s

    def assumptions(self) -> list[str]:
        what_if, ranks_each = self._what_if, math.ceil(self.ranks / self.hosts)
        crowded = ranks_each > math.ceil(self._ranks_now / self._hosts_now)
        possible = [
            (
                self.is_extrapolation,
                f"This is an extrapolation: only {units.counted(self._ranks_now, 'rank')} on "
                f"{units.counted(self._hosts_now, 'host')} trained. It takes the hosts to be alike, a ring allreduce, "
                "and a switch that carries every link at once.",
            ),
            (
                slow_stretches(self._evidence.step_s),
                "Part of the run was slower. This starts from the mean of the whole, also for the link's rate.",
            ),
            (
                what_if.no_straggler
                and not (self._slow and self._slow.cost_s > _LEAST_DRIFT * self._evidence.mean_step_s),
                "No rank was clearly slower than the others.",
            ),
            (
                lost_shares(self._evidence).mean() > 0.1,
                "The ranks had to share their cores. The step keeps that loss, and so the efficiency is lower.",
            ),
            (self._link_is_assumed, "No link was measured, so 10 Gbit/s is assumed. Give --link or --calibration."),
            (
                self.hosts > 1 and math.isnan(self.payload_bytes_per_s),
                "The link was not full and its rate is not known, so it is taken to be fast enough. Give --link.",
            ),
            (what_if.link_bits_per_s and self.hosts == 1, "On one host no link is used. Add --hosts 2."),
            (
                self.ranks > 1 and not self._known.software_is_measured,
                "The time to copy and add the gradients was not measured. `hvbench netbench` can calibrate it.",
            ),
            (
                self._bytes_factor != 1,
                "fp16 halves the bytes. Copying and adding them is taken to cost "
                + (f"{_FP16_SOFTWARE_FACTOR:g} times as much." if self._device == "cpu" else "the same."),
            ),
            (
                self._ranks_now == 1 < self.ranks and self._overlap.early_share,
                f"Gradients are taken to leave during the last {_ASSUMED_WINDOW_SHARE:.0%} of a pass.",
            ),
            (
                self._batch_factor != 1,
                "Compute is taken to be proportional to the batch. A small batch uses a device less well than that.",
            ),
            (crowded and self._device == "gpu", f"Each host needs {ranks_each} GPUs."),
            (crowded and self._device == "cpu", f"{ranks_each} ranks share each host's cores."),
            (
                not math.isclose(self.passes * self.ranks, self._ranks_now),
                "The global batch changes, and with it the steps needed; this predicts speed only.",
            ),
        ]
        return [text for applies, text in possible if applies]
