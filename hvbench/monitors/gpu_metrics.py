"""NVML's performance metrics (GPM) of Hopper and newer. Each is a mean between one sample and the next."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pynvml

from hvbench.monitors.gpu_nvml import Handle

_ACTIVITY_METRICS = {
    "sm_activity_pct": pynvml.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy_pct": pynvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_activity_pct": pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
}
# NVML's plain utilisation is not offered under MIG.
_SLICE_METRICS = {**_ACTIVITY_METRICS, "utilization_pct": pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL}
# These are in MiB/s.
_TRAFFIC_METRICS = {
    "pcie_sent_bytes": pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "pcie_received_bytes": pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
    "nvlink_sent_bytes": pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "nvlink_received_bytes": pynvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}
_MIN_INTERVAL_S = 0.1


class _Meter:
    """Takes samples into two buffers in turn, and asks NVML for the metrics between them."""

    def __init__(self, metrics: Mapping[str, int], take_sample: Callable[[Any], object]) -> None:
        self._metrics = metrics
        self._take_sample = take_sample
        self._buffers: list[Any] = []
        self.sampled_s: float | None = None
        """When the last sample was taken. None if none ever was."""

    def read(self) -> dict[str, float]:
        """The metrics since the last sample. There are none the first time, or sooner than NVML allows."""
        now_s = time.monotonic()
        if self.sampled_s is not None and now_s - self.sampled_s <= _MIN_INTERVAL_S:
            return {}
        if not self._buffers:
            self._buffers = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        earlier, later = self._buffers
        self._take_sample(later)
        self._buffers.reverse()
        is_first_sample = self.sampled_s is None
        self.sampled_s = now_s
        return {} if is_first_sample else self._between(earlier, later)

    def _between(self, earlier: Any, later: Any) -> dict[str, float]:
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        request.numMetrics = len(self._metrics)
        request.sample1 = earlier
        request.sample2 = later
        for number, metric_id in enumerate(self._metrics.values()):
            request.metrics[number].metricId = metric_id
        metrics = zip(self._metrics, pynvml.nvmlGpmMetricsGet(request).metrics, strict=False)
        return {column: metric.value for column, metric in metrics if metric.nvmlReturn == pynvml.NVML_SUCCESS}


class CardMetrics:
    """How busy a whole card's multiprocessors are, and the bytes that it has moved since the first sample."""

    def __init__(self, card: Handle) -> None:
        self._meter = _Meter(_ACTIVITY_METRICS | _TRAFFIC_METRICS, partial(pynvml.nvmlGpmSampleGet, card))
        self._moved_bytes: dict[str, int] = {}

    @property
    def is_offered(self) -> bool:
        return self._meter.sampled_s is not None

    def read(self) -> dict[str, float]:
        since_s = self._meter.sampled_s
        metrics = self._meter.read()
        until_s = self._meter.sampled_s
        if since_s is not None and until_s is not None:
            for column in metrics.keys() & _TRAFFIC_METRICS.keys():
                new_bytes = round(metrics[column] * 2**20 * (until_s - since_s))
                self._moved_bytes[column] = self._moved_bytes.get(column, 0) + new_bytes
        return {**metrics, **self._moved_bytes}


class SliceMetrics:
    """How busy some MIG slices of a card are, on average."""

    def __init__(self, card: Handle, slices: Sequence[Handle]) -> None:
        instances = {pynvml.nvmlDeviceGetGpuInstanceId(handle) for handle in slices}
        self._meters = [
            _Meter(_SLICE_METRICS, partial(pynvml.nvmlGpmMigSampleGet, card, instance)) for instance in instances
        ]

    def read(self) -> dict[str, float]:
        of_each = [meter.read() for meter in self._meters]
        columns = [column for column in _SLICE_METRICS if all(column in metrics for metrics in of_each)]
        return {column: statistics.fmean(metrics[column] for metrics in of_each) for column in columns}
