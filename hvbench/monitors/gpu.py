"""NVIDIA GPUs through NVML. Drivers and cards differ in what they offer, so each reading stands alone."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pynvml

from hvbench.monitors.sampler import Guard, Watch
from hvbench.rundir import tables
from hvbench.rundir.tables import Row

Readings = Mapping[str, float | None]

_ALL_LINKS = 0xFFFFFFFF
# column: (field id, scope, bytes per unit). Counters, because nvmlDeviceGetPcieThroughput blocks for 20 ms a call.
_TRAFFIC_FIELDS = {
    "pcie_sent_bytes": (197, 0, 1),
    "pcie_received_bytes": (198, 0, 1),
    "nvlink_sent_bytes": (138, _ALL_LINKS, 1024),
    "nvlink_received_bytes": (139, _ALL_LINKS, 1024),
}
_UNION_MEMBER_BY_VALUE_TYPE = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_ACTIVITY_METRICS = {
    "sm_activity_pct": pynvml.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy_pct": pynvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_activity_pct": pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
}
_ACTIVITY_MIN_INTERVAL_S = 0.1


def _first_offered(*calls: Callable[[], Any]) -> Any:
    """The result of the first call that the driver has. NVML replaces calls, and a driver may lack old or new ones."""
    for call in calls[:-1]:
        try:
            return call()
        except (pynvml.NVMLError_FunctionNotFound, AttributeError):
            continue
    return calls[-1]()


def _utilization(handle: Any) -> Readings:
    rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
    return {"utilization_pct": rates.gpu, "memory_activity_pct": rates.memory}


def _memory(handle: Any) -> Any:
    # Version 2 leaves out what the driver reserves, as nvidia-smi does.
    return _first_offered(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )


def _temperature_c(handle: Any) -> int:
    return _first_offered(
        lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
        lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
    )


def _throttle_reasons(handle: Any) -> int:
    return _first_offered(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )


def _traffic(handle: Any) -> Readings:
    fields = pynvml.nvmlDeviceGetFieldValues(handle, [(field, scope) for field, scope, _ in _TRAFFIC_FIELDS.values()])
    readings = {}
    for (column, (_, _, unit_bytes)), field in zip(_TRAFFIC_FIELDS.items(), fields, strict=True):
        if field.nvmlReturn == pynvml.NVML_SUCCESS:
            count = getattr(field.value, _UNION_MEMBER_BY_VALUE_TYPE[field.valueType])
            readings[column] = count * unit_bytes
    return readings


class _Activity:
    """How busy the multiprocessors really are (Hopper and newer), between one sample and the next."""

    def __init__(self) -> None:
        self._request: Any = None
        self._previous_s: float | None = None

    def __call__(self, handle: Any) -> Readings:
        now_s = time.monotonic()
        if self._previous_s is not None and now_s - self._previous_s <= _ACTIVITY_MIN_INTERVAL_S:
            return {}
        if self._request is None:
            request = pynvml.c_nvmlGpmMetricsGet_t()
            request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
            request.numMetrics = len(_ACTIVITY_METRICS)
            self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
            for number, metric_id in enumerate(_ACTIVITY_METRICS.values()):
                request.metrics[number].metricId = metric_id
            self._request = request
        previous_sample, new_sample = self._samples
        pynvml.nvmlGpmSampleGet(handle, new_sample)
        self._request.sample1 = previous_sample
        self._request.sample2 = new_sample
        self._samples.reverse()
        is_first_sample = self._previous_s is None
        self._previous_s = now_s
        if is_first_sample:
            return {}
        metrics = zip(_ACTIVITY_METRICS, pynvml.nvmlGpmMetricsGet(self._request).metrics, strict=False)
        return {column: metric.value for column, metric in metrics if metric.nvmlReturn == pynvml.NVML_SUCCESS}


def _readers() -> dict[str, Callable[[Any], Readings]]:
    return {
        "utilisation": _utilization,
        "memory": lambda gpu: {"memory_used_bytes": _memory(gpu).used},
        "power": lambda gpu: {"power_w": pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000},
        "energy": lambda gpu: {"energy_j": pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000},
        "temperature": lambda gpu: {"temperature_c": _temperature_c(gpu)},
        "SM clock": lambda gpu: {"sm_clock_mhz": pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)},
        "memory clock": lambda gpu: {"memory_clock_mhz": pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM)},
        "throttle reasons": lambda gpu: {"throttle_reasons": _throttle_reasons(gpu)},
        "PCIe and NVLink traffic": _traffic,
        "SM activity": _Activity(),
    }


class GpuSampler:
    table = tables.GPUS

    def __init__(self, watch: Watch) -> None:
        self._guard = Guard()
        if watch.gpu_indices:
            pynvml.nvmlInit()
        self._gpus = []
        for index in watch.gpu_indices:
            handle = self._guard(f"GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)
            if handle is not None:
                self._gpus.append((index, handle, _readers()))

    def sample(self) -> list[Row]:
        rows: list[Row] = []
        for index, handle, readers in self._gpus:
            row: dict[str, float | None] = {"index": index}
            for name, read in readers.items():
                row |= self._guard(f"GPU {index} {name}", read, handle) or {}
            rows.append(row)
        return rows


@dataclass(frozen=True)
class GpuDescription:
    """What does not change about a GPU. A fact that the driver does not give is None."""

    index: int
    ranks: list[int]
    name: str | None
    uuid: str | None
    memory_total_bytes: int | None
    power_limit_w: float | None
    max_sm_clock_mhz: float | None


def describe_gpus(pci_bus_id_by_rank: Mapping[int, str | None]) -> list[GpuDescription]:
    """The ranks' GPUs, matched by PCI address because CUDA and NVML number them differently.

    Given no ranks, every GPU: a run on CPUs beside idle GPUs is worth knowing about.
    """
    guard = Guard()
    guard("NVML", pynvml.nvmlInit)
    ranks_by_index: dict[int, list[int]] = {}
    if not pci_bus_id_by_rank:
        ranks_by_index = {index: [] for index in range(guard("GPU count", pynvml.nvmlDeviceGetCount) or 0)}
    for rank, bus_id in pci_bus_id_by_rank.items():
        index = guard(bus_id, _index_at, bus_id) if bus_id else None
        if index is not None:
            ranks_by_index.setdefault(index, []).append(rank)
    gpus = []
    for index, ranks in sorted(ranks_by_index.items()):
        handle = guard(f"GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)
        if handle is not None:
            gpus.append(_describe_gpu(handle, index, ranks, guard))
    return gpus


def _describe_gpu(handle: Any, index: int, ranks: list[int], guard: Guard) -> GpuDescription:
    return GpuDescription(
        index=index,
        ranks=ranks,
        name=guard("name", pynvml.nvmlDeviceGetName, handle),
        uuid=guard("UUID", pynvml.nvmlDeviceGetUUID, handle),
        memory_total_bytes=guard("total memory", lambda: _memory(handle).total),
        power_limit_w=guard("power limit", lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000),
        max_sm_clock_mhz=guard("highest SM clock", pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM),
    )


def driver_version() -> str | None:
    guard = Guard()
    guard("NVML", pynvml.nvmlInit)
    return guard("driver", pynvml.nvmlSystemGetDriverVersion)


def _index_at(pci_bus_id: str) -> int:
    return pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id))
