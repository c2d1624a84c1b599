"""NVIDIA GPUs through NVML. Drivers and cards differ in what they offer, so each reading stands alone."""

from collections.abc import Callable, Mapping, Sequence

import pynvml

from hvbench.monitors.gpu_metrics import CardMetrics, SliceMetrics
from hvbench.monitors.gpu_nvml import Handle, first_offered, memory, mig_slices
from hvbench.monitors.gpu_traffic import TrafficCounters
from hvbench.monitors.sampler import Guard, Watch
from hvbench.rundir import tables
from hvbench.rundir.tables import Row

Readings = Mapping[str, float | None]
Readers = dict[str, Callable[[], Readings]]


def _utilization(card: Handle) -> Readings:
    rates = pynvml.nvmlDeviceGetUtilizationRates(card)
    return {"utilization_pct": rates.gpu, "memory_activity_pct": rates.memory}


def _temperature_c(card: Handle) -> int:
    return first_offered(
        lambda: pynvml.nvmlDeviceGetTemperatureV(card, pynvml.NVML_TEMPERATURE_GPU),
        lambda: pynvml.nvmlDeviceGetTemperature(card, pynvml.NVML_TEMPERATURE_GPU),
    )


def _throttle_reasons(card: Handle) -> int:
    return first_offered(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(card),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card),
    )


def _readers_of_any_card(card: Handle) -> Readers:
    """What all tenants of a card share."""
    return {
        "power": lambda: {"power_w": pynvml.nvmlDeviceGetPowerUsage(card) / 1000},
        "energy": lambda: {"energy_j": pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1000},
        "temperature": lambda: {"temperature_c": _temperature_c(card)},
        "SM clock": lambda: {"sm_clock_mhz": pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM)},
        "memory clock": lambda: {"memory_clock_mhz": pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM)},
        "throttle reasons": lambda: {"throttle_reasons": _throttle_reasons(card)},
    }


def _readers_of_a_whole_card(card: Handle) -> Readers:
    metrics = CardMetrics(card)
    counters = TrafficCounters(card)
    return {
        "utilisation": lambda: _utilization(card),
        "memory": lambda: {"memory_used_bytes": memory(card).used},
        "SM activity": metrics.read,
        # The metrics give the traffic too, and unlike the PCIe counters they do not wrap.
        "PCIe and NVLink traffic": lambda: {} if metrics.is_offered else counters.read(),
    }


def _readers_of_slices(card: Handle, uuids: Sequence[str]) -> Readers:
    """The readers of those slices that are on this card. There are none if no slice is."""
    slices = [handle for uuid, handle in mig_slices(card).items() if uuid in uuids]
    if not slices:
        return {}
    return {
        "memory": lambda: {"memory_used_bytes": sum(memory(handle).used for handle in slices)},
        "SM activity": SliceMetrics(card, slices).read,
    }


class GpuSampler:
    table = tables.GPUS

    def __init__(self, watch: Watch) -> None:
        self._guard = Guard()
        if watch.gpu_indices:
            pynvml.nvmlInit()
        self._readers: dict[int, Readers] = {}
        for index in watch.gpu_indices:
            card = self._guard(f"GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)
            if card is not None:
                of_slices = self._guard(f"GPU {index} MIG", _readers_of_slices, card, watch.mig_slices)
                self._readers[index] = _readers_of_any_card(card) | (of_slices or _readers_of_a_whole_card(card))

    def sample(self) -> list[Row]:
        rows: list[Row] = []
        for index, readers in self._readers.items():
            row: dict[str, float | None] = {"index": index}
            for name, read in readers.items():
                row |= self._guard(f"GPU {index} {name}", read) or {}
            rows.append(row)
        return rows
