"""What NCCL prints under NCCL_DEBUG=INFO: who its ranks are, and what carries their bytes between hosts."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from hvbench.importers.capture import Capture
from hvbench.importers.options import MAX_RANKS
from hvbench.rundir.manifest import Transport

# The host, process, thread and GPU come first, unless grep took them away. Releases before 2.3 leave out "NCCL".
MARK = re.compile(
    r":(?P<pid>\d{1,9}):\d{1,9} \[-?\d{1,3}\] (?:\S{1,200}:\d+ )?(?:NCCL )?(?P<level>INFO|WARN) "
    r"|\bNCCL (?P<bare_level>INFO|WARN) "
)
_HOST_BACKWARDS = re.compile(r"[\w.-]*")
_LONGEST_HOST = 100
# mpirun tags each write, and old releases write a message in several.
_INNER_TAG = re.compile(r"\[\d+,\d+\]<std(?:out|err)>:")
_MESSAGE_CHARACTERS = 200

_RANK = re.compile(r"\brank (?P<rank>\d{1,5}) n[rR]anks (?P<size>\d{1,6})\b(?: nNodes (?P<hosts>\d{1,5}) )?")
_DEVICE = re.compile(r" (cudaDev \d+(?: nvmlDev \d+)?)(?: busId (\w+))?(?= (?:-|commId|parent) )")
_CHOSEN_NETWORK = re.compile(r"Using (?:internal |external )?[Nn]etwork (.+)")
_CONNECTION = re.compile(r" via (?:COLL)?NET/([^/]+)/(\d{1,3})")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w+)")
_SOCKETS = re.compile(r"NET/Socket : Using |Bootstrap ?: Using |NET : Using interface ")
_INTERFACE = re.compile(r"[ \]]([\w.@-]{1,30}):[\da-f.:]+(?:%[\w.@-]+)?<")
_PORT = re.compile(r"[\] +]([\w.-]{1,30}:\d{1,2})[:\d]*/(?:IB|RoCE)")

# Networks and libfabric's providers, by the start of their names.
_OVER_TCP = ("socket", "fastsocket", "gpudirecttcpx", "tcp")
_OVER_RDMA = ("ib", "gib", "nccl rdma", "sharp", "efa", "cxi", "verbs")
# Why NCCL takes sockets. An earlier entry is the cause of the later ones.
_RDMA_FAULTS = [
    re.compile(pattern)
    for pattern in (
        r"NCCL_NET set by environment to (?i:socket)",
        r"NCCL_IB_DISABLE set by environment to [1-9]",
        r"NET/OFI .*(?:initialization failed|Could not find any|Unable to find a protocol|No eligible providers)",
        r"Failed to open libibverbs|dl\w*sym failed on ibv_",
        r"(?:Call to )?ibv_(?:get_device_list|open_device)\b.* failed|NET/IB : Unable to (?:open|query) ",
        r"NET/IB : No IP interface found",
        r"NET/IB : No device found",
    )
]


class _Process(NamedTuple):
    host: str
    pid: str


@dataclass
class _Network:
    """What one host's ranks said about the network."""

    chosen: str = ""
    provider: str = ""
    connected: dict[str, set[int]] = field(default_factory=dict)
    """For each network that a connection to another host took, the numbers of the devices."""
    interfaces: list[str] = field(default_factory=list)
    ports: list[str] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
    """The messages, by their place in `_RDMA_FAULTS`."""

    def take(self, message: str) -> None:
        if connection := _CONNECTION.search(message):
            self.connected.setdefault(connection[1], set()).add(int(connection[2]))
        elif chosen := _CHOSEN_NETWORK.match(message):
            self.chosen = chosen[1]
        elif provider := _PROVIDER.match(message):
            self.provider = provider[1]
        elif _SOCKETS.match(message):
            # The ranks may meet over one interface and then send over several.
            if message.startswith("NET/Socket") or not self.interfaces:
                self.interfaces = _INTERFACE.findall(message)
        elif message.startswith("NET/IB") and (ports := _PORT.findall(message)):
            self.ports = list(dict.fromkeys(self.ports + ports))
        else:
            for place, fault in enumerate(_RDMA_FAULTS):
                if fault.match(message):
                    self.faults.setdefault(place, message[:_MESSAGE_CHARACTERS])

    @property
    def transport(self) -> Transport | None:
        names = list(self.connected) or [self.chosen]
        if names == [""]:  # Releases 2.4 and 2.5 do not name their choice.
            names = [self.provider or ("IB" if self.ports else "Socket" if self.faults else "")]
        names = [self.provider if re.search("Libfabric|OFI", name) else name for name in names]
        if any(name.lower().startswith(_OVER_TCP) for name in names):
            return "tcp"
        if any(name.lower().startswith(_OVER_RDMA) for name in names):
            return "rdma"
        return None

    @property
    def devices(self) -> list[str]:
        """The interfaces or ports of the transport."""
        if self.transport == "rdma":
            return self.ports
        used = self.connected.get("Socket", set())
        return [name for number, name in enumerate(self.interfaces) if number in used] or self.interfaces


class NcclLog:
    """Give it every line of a job's output, and then let it `fill` a capture."""

    def __init__(self) -> None:
        self.first_warning: str | None = None
        self._claims: dict[int, dict[int, _Process]] = defaultdict(dict)
        """For each size of communicator, the process that last had each rank."""
        self._places: dict[_Process, set[tuple[str, int, int]]] = defaultdict(set)
        """For each process, its GPUs, each with the size of a communicator and its rank there."""
        self._host_totals: dict[int, int] = {}
        self._networks: dict[_Process, _Network] = defaultdict(_Network)
        self._messages: Counter[_Process] = Counter()

    def take(self, text: str) -> bool:
        """Returns whether the line has a message of NCCL's. Ranks that write at once can put several into one."""
        if "INFO " not in text and "WARN " not in text:
            return False
        text = _INNER_TAG.sub("", text)
        marks = list(MARK.finditer(text))
        for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=False):
            process = _Process(_host_before(text, mark), mark["pid"] or "")
            message = text[mark.end() : end].strip()
            self._messages[process] += 1
            if "WARN" in (mark["level"], mark["bare_level"]):
                self.first_warning = self.first_warning or message[:_MESSAGE_CHARACTERS]
            rank = _RANK.search(message)
            if rank:
                self._take_rank(process, rank, message)
            else:
                self._networks[process].take(message)
        return bool(marks)

    def _take_rank(self, process: _Process, match: re.Match[str], message: str) -> None:
        rank = int(match["rank"])
        size = int(match["size"])
        if not rank < size <= MAX_RANKS:
            return
        self._claims[size][rank] = process
        if match["hosts"] and int(match["hosts"]) <= size:
            self._host_totals[size] = int(match["hosts"])
        device = _DEVICE.search(message)
        if device and size > 1:
            self._places[process].add((device[2] or device[1], size, rank))

    def fill(self, capture: Capture) -> None:
        if self._claims:
            self._fill_ranks(capture)
        is_on_one_host = capture.host_total == 1 or len(set(capture.rank_hosts)) == 1
        if not is_on_one_host or any(network.connected for network in self._networks.values()):
            self._fill_transport(capture)
        if self._claims or capture.transport:
            capture.collectives = "nccl"
            capture.on_gpus = True

    def _fill_ranks(self, capture: Capture) -> None:
        """The largest communicator gives the ranks. Smaller ones number theirs anew."""
        size = max(self._claims)
        gpus = self._gpus_of_groups()
        if len(gpus) > size:
            capture.ranks = max(capture.ranks or 0, len(gpus))
            if capture.ranks == len(gpus):
                capture.rank_hosts = [host for host, _ in gpus]
            capture.notes.append(
                f"No communicator joins all of its {len(gpus)} GPUs, so their ranks are numbered host by host."
            )
            return
        capture.ranks = max(capture.ranks or 0, size)
        if capture.ranks > size:
            return
        hosts = {rank: self._host_of(process) for rank, process in self._claims[size].items() if process.host}
        if len(hosts) == size:
            capture.rank_hosts = [hosts[rank] for rank in range(size)]
        else:
            capture.host_of_rank = hosts
            capture.host_total = self._host_totals.get(size)

    def _gpus_of_groups(self) -> list[tuple[str, str]]:
        """Every host and GPU, if the GPUs are in several groups, as those of a model that is split are.

        Otherwise two GPUs with the same rank mean that the job was started again.
        """
        if all(len(places) == len({device for device, _, _ in places}) for places in self._places.values()):
            return []
        gpus = {(self._host_of(process), place[0]) for process, places in self._places.items() for place in places}
        return sorted(gpu for gpu in gpus if gpu[0])

    def _host_of(self, process: _Process) -> str:
        """A process's host, without the end of another program's line that may be stuck to it."""
        endings = (_Process(process.host[start:], process.pid) for start in range(len(process.host)))
        return max(endings, key=lambda other: self._messages[other], default=process).host

    def _fill_transport(self, capture: Capture) -> None:
        by_transport: dict[Transport | None, dict[_Process, _Network]] = defaultdict(dict)
        for process, network in self._networks.items():
            by_transport[network.transport][process] = network
        # One host on sockets sets the pace of all.
        transport: Transport = "tcp" if "tcp" in by_transport else "rdma"
        networks = by_transport.get(transport)
        if not networks:
            return
        capture.transport = transport
        capture.interfaces = list(dict.fromkeys(name for network in networks.values() for name in network.devices))
        if transport == "rdma":
            return
        faults = [fault for network in networks.values() for fault in network.faults.items()]
        capture.rdma_fault = min(faults)[1] if faults else None
        on_sockets = {self._host_of(process) for process in networks}
        on_rdma = {self._host_of(process) for process in by_transport.get("rdma", {})}
        if on_rdma - on_sockets:
            capture.notes.append(f"NCCL took sockets on {', '.join(sorted(on_sockets))}, and RDMA on the other hosts.")


def _host_before(text: str, mark: re.Match[str]) -> str:
    if not mark["pid"]:
        return ""
    backwards = _HOST_BACKWARDS.match(text[max(0, mark.start() - _LONGEST_HOST) : mark.start()][::-1])
    assert backwards
    return backwards[0][::-1]
