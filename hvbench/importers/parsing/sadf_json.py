"""The readings in the JSON of `sadf -j`, under the names that its other layouts give them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, Field

from hvbench.importers.parsing.sadf_lines import WHOLE_HOST, SadfHost, moment_of
from hvbench.importers.parsing.whole_json import read_json
from hvbench.importers.source import NothingUsable, Source

SIGN = re.compile(r'\A\{\s*"sysstat"\s*:')
_CPU = {"idle": "%idle", "iowait": "%iowait", "steal": "%steal"}
_MEMORY = {name: f"kb{name}" for name in ("memfree", "avail", "memused", "buffers", "cached")} | {
    "memused-percent": "%memused"
}
_DISKS = {name: f"{name}/s" for name in ("bread", "bwrtn", "rkB", "wkB", "rd_sec", "wr_sec")}
_INTERFACES = {name: f"{name}/s" for name in ("rxkB", "txkB", "rxerr", "txerr", "rxdrop", "txdrop")} | {
    "ifutil-percent": "%ifutil"
}
_MAX_READING = 1e18

_Readings = dict[str, Any]


class _Timestamp(BaseModel):
    date: str
    time: str
    interval: Annotated[float, Field(ge=0)]
    utc: bool = False
    tz: str = ""
    """Recent releases name the zone, in place of `utc`."""


class _Io(BaseModel):
    reads: _Readings = Field({}, alias="io-reads")
    writes: _Readings = Field({}, alias="io-writes")


class _Network(BaseModel):
    traffic: list[_Readings] = Field([], alias="net-dev")
    faults: list[_Readings] = Field([], alias="net-edev")


class _Record(BaseModel):
    timestamp: _Timestamp | None = None
    cpus: list[_Readings] = Field([], alias="cpu-load")
    cpus_of_old_releases: list[_Readings] = Field([], alias="cpu-load-all")
    memory: _Readings = {}
    io: _Io = Field(default_factory=_Io)
    disk: list[_Readings] = []
    network: _Network = Field(default_factory=_Network)


class _Host(BaseModel):
    nodename: str
    cores: Annotated[int, Field(gt=0, lt=100_000)] | None = Field(None, alias="number-of-cpus")
    statistics: list[_Record] = []


class _Sysstat(BaseModel):
    hosts: list[_Host]


class _File(BaseModel):
    sysstat: _Sysstat


def hosts_in_json(source: Source, instead: str) -> dict[str, SadfHost]:
    hosts: dict[str, SadfHost] = {}
    for described in read_json(source, _File, "the JSON of `sadf -j`", instead).sysstat.hosts:
        host = hosts.setdefault(described.nodename, SadfHost())
        host.cores = described.cores
        for record in described.statistics:
            try:
                _add(host, record)
            except ValueError as error:
                raise NothingUsable(f"{source.path} is the JSON of `sadf -j`, but {error}. {instead}") from None
    return hosts


def _add(host: SadfHost, record: _Record) -> None:
    stamp = record.timestamp
    # The record after a restart is empty, or has an interval that has overflowed.
    if stamp is None or not 0 < stamp.interval < 1e9:
        return
    zone = "UTC" if stamp.utc else stamp.tz
    moment = moment_of(f"{stamp.date} {stamp.time} {zone}".strip())
    for device, readings, fields in _devices(record):
        for key, field in fields.items():
            value = readings.get(key)
            if isinstance(value, int | float) and 0 <= value < _MAX_READING:
                host.add(device, field, moment, round(stamp.interval), value)


def _devices(record: _Record) -> Iterator[tuple[str, _Readings, dict[str, str]]]:
    """Each device with its readings, and the fields that their keys stand for."""
    for cpu in record.cpus or record.cpus_of_old_releases:
        if cpu.get("cpu") == "all":
            yield "all", cpu, _CPU
    yield WHOLE_HOST, record.memory, _MEMORY
    yield WHOLE_HOST, record.io.reads | record.io.writes, _DISKS
    for disk in record.disk:
        yield str(disk.get("disk-device")), disk, _DISKS
    for interface in (*record.network.traffic, *record.network.faults):
        yield str(interface.get("iface")), interface, _INTERFACES
