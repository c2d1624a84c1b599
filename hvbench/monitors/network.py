"""Each network interface, and each InfiniBand port, whose RDMA traffic the interface counters never see."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from hvbench.monitors.kernel_file import KernelFile
from hvbench.monitors.sampler import Guard, Watch
from hvbench.rundir import tables
from hvbench.rundir.tables import Row

_INFINIBAND = Path("/sys/class/infiniband")
# Each read is a query to the card, so counters other than bytes are read only this often.
_SLOW_PERIOD_S = 1.0


class _Counter(NamedTuple):
    file: str
    multiplier: int = 1
    top: int | None = None
    """The value at which it sticks."""
    is_slow: bool = False


# The data counters count words of four bytes. Old cards have only 32 bits for them.
_PORT_COUNTERS = {
    "sent_bytes": _Counter("counters/port_xmit_data", multiplier=4, top=2**32 - 1),
    "received_bytes": _Counter("counters/port_rcv_data", multiplier=4, top=2**32 - 1),
    "errors": _Counter("counters/port_rcv_errors", top=2**16 - 1, is_slow=True),
    "send_wait_ticks": _Counter("counters/port_xmit_wait", top=2**32 - 1, is_slow=True),
}
# A driver that answers no management datagrams, such as that of AWS's EFA, has no folder `counters`.
_DRIVER_COUNTERS = {"sent_bytes": _Counter("hw_counters/tx_bytes"), "received_bytes": _Counter("hw_counters/rx_bytes")}


class NicSampler:
    table = tables.NICS

    def __init__(self, watch: Watch) -> None:
        interfaces = Guard()("interface states", psutil.net_if_stats) or {}
        self._up = {name for name, stats in interfaces.items() if stats.isup}
        self._counters = KernelFile("/proc/net/dev")

    def sample(self) -> list[Row]:
        rows: list[Row] = []
        for line in self._counters.whole().splitlines()[2:]:
            label, _, numbers = line.rpartition(b":")
            name = os.fsdecode(label.strip())
            counts = list(map(int, numbers.split()))
            received_bytes, _, errors_in, drops_in = counts[:4]
            sent_bytes, _, errors_out, drops_out = counts[8:12]
            if name in self._up or sent_bytes or received_bytes:
                row: Row = {
                    "name": name,
                    "sent_bytes": sent_bytes,
                    "received_bytes": received_bytes,
                    "errors": errors_in + errors_out,
                    "drops": drops_in + drops_out,
                }
                rows.append(row)
        return rows


def infiniband_ports(root: Path = _INFINIBAND) -> dict[str, Path]:
    """The active ports. One that is down has a rate too."""
    ports = filter(_is_active, sorted(root.glob("*/ports/*")))
    return {f"{port.parents[1].name}:{port.name}": port for port in ports}


def _is_active(port: Path) -> bool:
    try:
        return "ACTIVE" in (port / "state").read_text()  # As in "4: ACTIVE".
    except OSError:
        return True


class InfinibandSampler:
    table = tables.INFINIBAND

    def __init__(self, watch: Watch, root: Path = _INFINIBAND) -> None:
        self._guard = Guard()
        self._ports = infiniband_ports(root)
        self._counters = {
            name: _PORT_COUNTERS if (port / "counters").is_dir() else _DRIVER_COUNTERS
            for name, port in self._ports.items()
        }
        self._slow_due_s = time.monotonic()
        self._latest: dict[str, dict[str, float | str | None]] = {name: {"name": name} for name in self._ports}

    def sample(self) -> list[Row]:
        """A counter that is not due keeps its last value."""
        are_all_due = time.monotonic() >= self._slow_due_s
        if are_all_due:
            self._slow_due_s = time.monotonic() + _SLOW_PERIOD_S
        for name, port in self._ports.items():
            for column, counter in self._counters[name].items():
                if are_all_due or not counter.is_slow:
                    self._latest[name][column] = self._guard(f"{name} {counter.file}", _count, port, counter)
        return [dict(row) for row in self._latest.values()]


def _count(port: Path, counter: _Counter) -> int | None:
    value = int((port / counter.file).read_bytes())
    return None if value == counter.top else value * counter.multiplier


def advertised_bits_per_s(root: Path = _INFINIBAND) -> dict[str, float | None]:
    """The rate that each link claims. A virtual or rate-limited link can carry far less."""
    guard = Guard()
    interfaces = guard("link speeds", psutil.net_if_stats) or {}
    rates = {}
    for name, stats in interfaces.items():
        if stats.isup:
            rates[name] = stats.speed * 1e6 if stats.speed > 0 else None
    for name, port in infiniband_ports(root).items():
        rates[name] = guard(name, _port_bits_per_s, port)
    return rates


def _port_bits_per_s(port: Path) -> float:
    gigabits_per_s = (port / "rate").read_text().split()[0]  # As in "100 Gb/sec (4X EDR)".
    return float(gigabits_per_s) * 1e9
