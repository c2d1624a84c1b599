"""A card's PCIe and NVLink bytes from NVML's counters, for cards without performance metrics.

nvmlDeviceGetPcieThroughput is no choice, because it blocks for 20 ms a call.
"""

from collections.abc import Sequence
from functools import cached_property

import pynvml

from hvbench.monitors.gpu_nvml import Handle, active_nvlinks

# The ids are numbers, because the oldest nvidia-ml-py that hvbench runs with does not name them all.
PCIE_FIELDS = {"pcie_sent_bytes": 197, "pcie_received_bytes": 198}
NVLINK_KIB_FIELDS = {"nvlink_sent_bytes": 138, "nvlink_received_bytes": 139}
NVLINK_5_FIELDS = {"nvlink_sent_bytes": 202, "nvlink_received_bytes": 204}
_ALL_LINKS = 0xFFFFFFFF
_PCIE_WRAPS_AT_BYTES = 2**32
_UNION_MEMBER_BY_VALUE_TYPE = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


class TrafficCounters:
    def __init__(self, card: Handle) -> None:
        self._card = card
        self._last_counts: dict[str, int] = {}
        self._wraps = dict.fromkeys(PCIE_FIELDS, 0)

    def read(self) -> dict[str, int]:
        return self._pcie_bytes() | self._nvlink_bytes()

    def _pcie_bytes(self) -> dict[str, int]:
        """The counts with their wraps undone. Of several wraps between two samples, only one can be seen."""
        counts = self._sums(PCIE_FIELDS, scopes=[0])
        for column, count in counts.items():
            if count < self._last_counts.get(column, 0):
                self._wraps[column] += 1
        self._last_counts |= counts
        return {column: count + self._wraps[column] * _PCIE_WRAPS_AT_BYTES for column, count in counts.items()}

    def _nvlink_bytes(self) -> dict[str, int]:
        counts_kib = self._sums(NVLINK_KIB_FIELDS, scopes=[_ALL_LINKS])
        if counts_kib or not self._links:
            return {column: 1024 * count for column, count in counts_kib.items()}
        return self._sums(NVLINK_5_FIELDS, scopes=self._links)

    @cached_property
    def _links(self) -> list[int]:
        return active_nvlinks(self._card)

    def _sums(self, field_by_column: dict[str, int], scopes: Sequence[int]) -> dict[str, int]:
        """Each column's field, summed over the scopes. A column is left out unless all were read."""
        asked = [(field, scope) for field in field_by_column.values() for scope in scopes]
        answers = pynvml.nvmlDeviceGetFieldValues(self._card, asked)
        sums = {}
        for column, field in field_by_column.items():
            parts = [answer for answer in answers if answer.fieldId == field]
            if all(part.nvmlReturn == pynvml.NVML_SUCCESS for part in parts):
                sums[column] = sum(getattr(part.value, _UNION_MEMBER_BY_VALUE_TYPE[part.valueType]) for part in parts)
        return sums
