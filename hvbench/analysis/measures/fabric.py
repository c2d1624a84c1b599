"""A host's RDMA ports: which of them carried the job's gradients, and what those can carry together."""

from dataclasses import dataclass

import pandas as pd

from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.samples import SampleArrays

# A job stripes its bytes about evenly. A port with less than this share of the busiest one's has other traffic.
_LEAST_SHARE_OF_BUSIEST = 0.25


@dataclass(frozen=True)
class Fabric:
    """The ports that a job stripes over, as one interface."""

    samples: SampleArrays
    advertised_bits_per_s: float | None
    usable_bits_per_s: float | None
    """What they carry together when the busiest of them is full."""


def port_rates(host: HostFacts) -> dict[str, float]:
    """The bits a second that each port advertises. A port is named like mlx5_0:1, but so is eth0's alias eth0:1."""
    names = {link.name for link in host.links}
    rates = {}
    for link in host.links:
        device, _, port = link.name.partition(":")
        if port and device not in names and link.advertised_bits_per_s:
            rates[link.name] = link.advertised_bits_per_s
    return rates


def fabric_in_use(host: HostFacts, ports: dict[str, SampleArrays], sent_bytes_per_s: dict[str, float]) -> Fabric:
    """The sum of those of a host's sampled ports that carried a real share of the bytes."""
    allowed = [name for name in ports if _nccl_may_use(host, name)] or list(ports)
    least_bytes_per_s = _LEAST_SHARE_OF_BUSIEST * max(sent_bytes_per_s[name] for name in allowed)
    used = [name for name in allowed if sent_bytes_per_s[name] >= least_bytes_per_s]

    frames = pd.concat(ports[name].to_frame() for name in used)
    columns = [column for column in ("sent_bytes", "received_bytes") if column in frames]
    samples = SampleArrays(frames.groupby(["launch", "time_s"], as_index=False)[columns].sum(min_count=len(used)))
    rates = port_rates(host)
    if not all(name in rates for name in used):
        return Fabric(samples, None, None)
    advertised_bits_per_s = sum(rates[name] for name in used)
    busiest_load = max(sent_bytes_per_s[name] / rates[name] for name in used)
    if not busiest_load:
        return Fabric(samples, advertised_bits_per_s, advertised_bits_per_s)
    return Fabric(samples, advertised_bits_per_s, sum(sent_bytes_per_s[name] for name in used) / busiest_load)


def _nccl_may_use(host: HostFacts, name: str) -> bool:
    """Whether NCCL_IB_HCA allows a port. It lists prefixes of devices, each perhaps with a port.

    A leading ^ makes it a list of those to leave out, and a leading = asks for whole names.
    """
    setting = host.environment.get("NCCL_IB_HCA", "")
    if not setting:
        return True
    entries = setting.removeprefix("^")
    wants_whole_names = entries.startswith("=")
    device, _, port = name.partition(":")
    is_listed = False
    for entry in filter(None, entries.removeprefix("=").split(",")):
        listed_device, listed_port, *_ = [*entry.split(":"), ""]
        is_that_device = device == listed_device if wants_whole_names else device.startswith(listed_device)
        if is_that_device and listed_port in ("", port):
            is_listed = True
    return is_listed != setting.startswith("^")
