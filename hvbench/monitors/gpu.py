"""NVIDIA GPUs through NVML. Drivers and cards differ in what they offer, so each reading stands alone."""

import time
from collections.abc import Callable, Mapping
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
    """NVML replaces calls over time, and a driver may have only the old one or only the new."""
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
    return {
        column: getattr(field.value, _UNION_MEMBER_BY_VALUE_TYPE[field.valueType]) * unit_bytes
        for (column, (_, _, unit_bytes)), field in zip(_TRAFFIC_FIELDS.items(), fields, strict=True)
        if field.nvmlReturn == pynvml.NVML_SUCCESS
    }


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
            request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_ACTIVITY_METRICS)
            self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
            for number, metric_id in enumerate(_ACTIVITY_METRICS.values()):
                request.metrics[number].metricId = metric_id
            self._request = request
        pynvml.nvmlGpmSampleGet(handle, self._samples[1])
        self._request.sample1, self._request.sample2 = self._samples
        self._samples.reverse()
        first, self._previous_s = self._previous_s is None, now_s
        if first:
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
        handles = {i: self._guard(f"GPU {i}", pynvml.nvmlDeviceGetHandleByIndex, i) for i in watch.gpu_indices}
        self._gpus = [(index, handle, _readers()) for index, handle in handles.items() if handle is not None]

    def sample(self) -> list[Row]:
        rows: list[Row] = []
        for index, handle, readers in self._gpus:
            row: dict[str, float | None] = {"index": index}
            for name, read in readers.items():
                row |= self._guard(f"GPU {index} {name}", read, handle) or {}
            rows.append(row)
        return rows


def describe_gpus(pci_bus_id_by_rank: Mapping[int, str | None]) -> list[dict[str, Any]]:
    """The ranks' GPUs, matched by PCI address because CUDA and NVML number them differently.

    Given no ranks, every GPU: a run on CPUs beside idle GPUs is worth knowing about.
    """
    guard = Guard()
    guard("NVML", pynvml.nvmlInit)
    ranks_by_index: dict[int, list[int]] = {}
    if not pci_bus_id_by_rank:
        ranks_by_index = {index: [] for index in range(guard("GPU count", pynvml.nvmlDeviceGetCount) or 0)}
    for rank, bus_id in pci_bus_id_by_rank.items():
        if bus_id and (index := guard(bus_id, _index_at, bus_id)) is not None:
            ranks_by_index.setdefault(index, []).append(rank)
    gpus = []
    for index, ranks in sorted(ranks_by_index.items()):
        if (handle := guard(f"GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)) is not None:
            facts = {key: guard(key, read, handle) for key, read in _FACTS.items()}
            gpus.append({"index": index, "ranks": ranks, **facts})
    return gpus


def driver_version() -> str | None:
    guard = Guard()
    guard("NVML", pynvml.nvmlInit)
    return guard("driver", pynvml.nvmlSystemGetDriverVersion)


def _index_at(pci_bus_id: str) -> int:
    return pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id))


_FACTS: dict[str, Callable[[Any], Any]] = {
    "name": pynvml.nvmlDeviceGetName,
    "uuid": pynvml.nvmlDeviceGetUUID,
    "memory_total_bytes": lambda gpu: _memory(gpu).total,
    "power_limit_w": lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
    "max_sm_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_SM),
}
