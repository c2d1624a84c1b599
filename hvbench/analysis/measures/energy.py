"""The energy that a run took, and the time and energy that went in after its best validation."""

from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.measures.job_gpus import spare_gpus
from hvbench.analysis.measures.steps import counters, readings
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts, Launch
from hvbench.rundir.reader import Run

_LONGEST_GAP_PERIODS = 20


def _counted_j(samples: pd.DataFrame, since_s: float) -> float | None:
    spans = [(times_s, joules) for _, times_s, joules in counters(samples, "energy_j") if len(joules) > 1]
    return sum(joules[-1] - np.interp(since_s, times_s, joules) for times_s, joules in spans) if spans else None


def gpu_energy_j(run: Run, samples: pd.DataFrame, since_s: float = 0.0) -> float | None:
    """From its energy counter; on a GPU without one, from its power."""
    if not run.last.config.get("import.gpu_times_known", True):
        return None
    if (counted_j := _counted_j(samples, since_s)) is not None:
        return counted_j
    spans = [(times_s, watts) for _, times_s, watts in readings(samples, "power_w") if len(watts) > 1]
    return sum(_integral_j(times_s, watts, since_s) for times_s, watts in spans) if spans else None


def _integral_j(times_s: np.ndarray, watts: np.ndarray, since_s: float) -> float:
    sampled = np.diff(times_s) <= _LONGEST_GAP_PERIODS * np.median(np.diff(times_s))
    return float((np.diff(times_s.clip(min=since_s)) * sampled) @ (watts[1:] + watts[:-1]) / 2)


def _energy_j(run: Run, machines: list[HostFacts], since_s: float) -> dict[str, float | None]:
    gpu_j = _total_j(_gpus_j(run, since_s))
    cpu_j = _total_j(_cpu_packages_j(run, machines, since_s))
    measured_j = None if gpu_j is None and cpu_j is None else (gpu_j or 0) + (cpu_j or 0)
    return {"gpu_j": gpu_j, "cpu_j": cpu_j, "measured_j": measured_j}


def _total_j(parts_j: list[float | None]) -> float | None:
    """A kind of device counts only if each of them was measured."""
    if not parts_j or None in parts_j:
        return None
    return sum(filter(None, parts_j))


def _gpus_j(run: Run, since_s: float) -> list[float | None]:
    """The energy of each GPU that the job used, in any of its launches."""
    used: set[tuple[str, int]] = set()
    for launch in run.launches.values():
        if _has_unsampled_gpu(launch):
            return [None]
        for host in launch.hosts:
            spare = spare_gpus(run, host)
            for gpu in host.gpus:
                if gpu.ranks or (launch.source != "train" and gpu.index not in spare):
                    used.add((host.name, gpu.index))
    return [gpu_energy_j(run, run.samples(tables.GPUS, name, index), since_s) for name, index in sorted(used)]


def _has_unsampled_gpu(launch: Launch) -> bool:
    """Whether a rank trained on a GPU that its host's sampler could not see."""
    sampled_ranks = {rank for host in launch.hosts for gpu in host.gpus for rank in gpu.ranks}
    return any(rank.gpu_pci_bus_id and rank.rank not in sampled_ranks for rank in launch.ranks)


def _cpu_packages_j(run: Run, machines: list[HostFacts], since_s: float) -> list[float | None]:
    parts_j: list[float | None] = []
    for host in machines:
        packages = [samples for (name, _), samples in run.series(tables.ENERGY).items() if name == host.name]
        if not packages:
            return []
        parts_j += [_counted_j(samples, since_s) for samples in packages]
    return parts_j


def energy(run: Run, machines: list[HostFacts]) -> dict[str, float | None]:
    """`machines` has one host for each kernel."""
    return _energy_j(run, machines, 0.0)


def after_best(run: Run, machines: list[HostFacts], best_step: int | None, steps: int) -> dict[str, Any]:
    evaluations = run[tables.EVALUATIONS]
    best = evaluations[(evaluations["split"] == "validation") & (evaluations["step"] == best_step)]
    if best.empty:
        return dict.fromkeys(("steps", "time_s", "energy_j"))
    since_s = (best["time_s"] + best["duration_s"].fillna(0)).iloc[-1]
    spans_s = ((launch.ended_s or 0.0) - max(since_s, launch.started_s) for launch in run.launches.values())
    on_one_clock = run.last.source != "import"
    if not on_one_clock and evaluations["step"].max() == steps - 1:
        steps -= 1  # This log gives an evaluation the number of its step, and not the count of steps done.
    return {
        "steps": max(0, steps - int(best["step"].iloc[-1])),
        "time_s": sum(max(0.0, span_s) for span_s in spans_s) if len(run[tables.STEPS]) else None,
        "energy_j": _energy_j(run, machines, since_s)["measured_j"] if on_one_clock else None,
    }
