"""The fields of `nvidia-smi --query-gpu` that hvbench reads, and what one cell of each means."""

import re
from typing import NamedTuple

from hvbench.importers.capture import Gpu
from hvbench.importers.parsing.values import MIB, coarse_number, number, scaled


class Quantity(NamedTuple):
    unit: str
    fields: tuple[str, ...]
    """The fields that give it, best first."""


READINGS = {
    "utilization_pct": Quantity("%", ("utilization.gpu",)),
    "memory_activity_pct": Quantity("%", ("utilization.memory",)),
    "memory_used_bytes": Quantity("MiB", ("memory.used",)),
    "power_w": Quantity("W", ("power.draw", "power.draw.average", "power.draw.instant")),
    "temperature_c": Quantity("C", ("temperature.gpu",)),
    "sm_clock_mhz": Quantity("MHz", ("clocks.current.sm", "clocks.sm", "clocks.current.graphics", "clocks.gr")),
    "memory_clock_mhz": Quantity("MHz", ("clocks.current.memory", "clocks.mem")),
}
READING_FIELDS = frozenset(field for quantity in READINGS.values() for field in quantity.fields)
THROTTLE_FIELDS = ("clocks_event_reasons.active", "clocks_throttle_reasons.active")
_BIT_OF_REASON = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
# A query may ask for the reasons one by one instead. Their cells are "Active" or "Not Active".
BIT_OF_REASON_FIELD = {
    field.replace("active", reason): bit for field in THROTTLE_FIELDS for reason, bit in _BIT_OF_REASON.items()
}
IDENTITY_FIELDS = ("pci.bus_id", "gpu_bus_id", "uuid", "gpu_uuid", "serial", "gpu_serial")
# Users add such a column when they gather several hosts' rows. New drivers have a hostname, mostly [N/A].
HOST_FIELDS = ("hostname", "host", "node")

_MEMORY_TOTAL = Quantity("MiB", ("memory.total",))
_POWER_LIMIT = Quantity("W", ("enforced.power.limit", "power.limit"))
_DEFAULT_POWER_LIMIT = Quantity("W", ("power.default_limit",))
_MAX_CLOCK = Quantity("MHz", ("clocks.max.sm", "clocks.max.graphics", "clocks.max.gr"))
_MIG_FIELD = "mig.mode.current"
_IS_ENABLED = {"enabled": True, "disabled": False}
DESCRIPTION_FIELDS = (
    "name",
    "gpu_name",
    _MIG_FIELD,
    *IDENTITY_FIELDS,
    *_MEMORY_TOTAL.fields,
    *_POWER_LIMIT.fields,
    *_DEFAULT_POWER_LIMIT.fields,
    *_MAX_CLOCK.fields,
)

_WORD = re.compile("[a-z]+")
_WITH_UNIT = re.compile(r"(?P<number>.*\d)\s*(?P<unit>%|[A-Za-z]+)")
_FIELD_OF_WORDS = {
    tuple(_WORD.findall(field)): field
    for field in (*READING_FIELDS, *THROTTLE_FIELDS, *BIT_OF_REASON_FIELD, *DESCRIPTION_FIELDS)
}


def field_of(title: str) -> str:
    """The field that a column's title names, without its unit, and however its words are joined."""
    name = title.partition("[")[0].strip().lower()
    return _FIELD_OF_WORDS.get(tuple(_WORD.findall(name)), name)


def reading(field: str, unit: str, cell: str) -> float | None:
    """The value in a cell, with or without its unit. Memory is given in bytes."""
    with_unit = _WITH_UNIT.fullmatch(cell)
    if with_unit and with_unit["unit"].lower() != unit.lower():
        raise ValueError(f"{field} is in {unit}, but its cell is {cell[:40]!r}; check the columns' names")
    text = with_unit["number"] if with_unit else cell
    value = coarse_number(text) if unit in ("MiB", "MHz") else number(text)
    if value is not None and (value < 0 or (unit == "%" and value > 100)):
        raise ValueError(f"{field} cannot be {cell[:40]}; check the columns' names")
    return scaled(value, MIB) if unit == "MiB" else value


def throttle_reasons(cell: str) -> int | None:
    """NVML's bits, which nvidia-smi prints in hexadecimal."""
    if not cell.lower().startswith("0x"):
        return None
    bits = int(cell, 16)
    if bits >= 2**64:
        raise ValueError(f"the throttle reasons cannot be {cell[:40]}; check the columns' names")
    return bits


def is_active(cell: str) -> bool | None:
    """Whether the cell of one throttle reason says that it holds."""
    return {"active": True, "not active": False}.get(cell.lower())


def described_gpu(cells: dict[str, str]) -> Gpu:
    """The GPU that a row's cells for DESCRIPTION_FIELDS describe. "[N/A]" and its like stand for what is not known."""
    known = {field: cell for field, cell in cells.items() if cell and not cell.startswith("[") and "N/A" not in cell}
    total_bytes = _first_reading(_MEMORY_TOTAL, known)
    bus_id = known.get("pci.bus_id") or known.get("gpu_bus_id")
    return Gpu(
        name=known.get("name") or known.get("gpu_name"),
        bus_id=None if bus_id is None else bus_id.lower(),
        uuid=known.get("uuid") or known.get("gpu_uuid"),
        memory_total_bytes=None if total_bytes is None else round(total_bytes),
        power_limit_w=_first_reading(_POWER_LIMIT, known),
        default_power_limit_w=_first_reading(_DEFAULT_POWER_LIMIT, known),
        max_sm_clock_mhz=_first_reading(_MAX_CLOCK, known),
        has_mig=_IS_ENABLED.get(known.get(_MIG_FIELD, "").lower()),
    )


def _first_reading(quantity: Quantity, cells: dict[str, str]) -> float | None:
    for field in quantity.fields:
        value = reading(field, quantity.unit, cells.get(field, ""))
        if value is not None:
            return value
    return None
