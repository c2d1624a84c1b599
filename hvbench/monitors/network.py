"""Each network interface, and each InfiniBand port, whose RDMA traffic the interface counters never see."""

import os
from pathlib import Path

import psutil

from hvbench.monitors.kernel_file import KernelFile
from hvbench.monitors.sampler import Guard, Watch
from hvbench.rundir import tables
from hvbench.rundir.tables import Row

_INFINIBAND = Path("/sys/class/infiniband")
# column: (counter file, multiplier). The data counters count words of four bytes.
_PORT_COUNTERS = {
    "sent_bytes": ("port_xmit_data", 4),
    "received_bytes": ("port_rcv_data", 4),
    "errors": ("port_rcv_errors", 1),
    "send_wait_ticks": ("port_xmit_wait", 1),
}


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
    return {f"{port.parents[1].name}:{port.name}": port for port in sorted(root.glob("*/ports/*"))}


class InfinibandSampler:
    table = tables.INFINIBAND

    def __init__(self, watch: Watch, root: Path = _INFINIBAND) -> None:
        self._guard = Guard()
        self._ports = infiniband_ports(root)

    def sample(self) -> list[Row]:
        rows: list[Row] = []
        for name, port in self._ports.items():
            row: dict[str, float | str | None] = {"name": name}
            for column, (file, multiplier) in _PORT_COUNTERS.items():
                row[column] = self._guard(f"{name} {file}", _counter, port / "counters" / file, multiplier)
            rows.append(row)
        return rows


def _counter(path: Path, multiplier: int) -> int:
    return int(path.read_bytes()) * multiplier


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
