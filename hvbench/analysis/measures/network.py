"""What the gradient exchange should put on the wire, and what it did."""

import math
from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.measures.correlation import correlation
from hvbench.analysis.measures.links import FABRIC, Link, is_local
from hvbench.analysis.measures.steps import TimedSteps, mean_of, sample_rates
from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

FLOAT32_BYTES = 4
_BYTES_TOLERANCE = 0.1
_PACKET_BYTES = 1448
_QUIET_SHARE_OF_PEAK = 0.01
# A shorter stretch of a capture may be a download or a save, and not the training.
_LEAST_ACTIVE_SHARE = 0.25
_LEAST_ACTIVE_SAMPLES = 3


def ring_share(ranks: int) -> float:
    """How many times the gradients' size each rank sends to the next."""
    return 2 * (ranks - 1) / ranks


def expected_bytes_per_step(launch: Launch, gradient_bytes: float) -> float:
    """Sent by the busiest host in a ring over the ranks. NaN if their places are not known."""
    hosts = [rank.host for rank in launch.ranks]
    if not hosts or not launch.config.get("import.hosts_known", True):
        return np.nan
    senders = [host for host, following in zip(hosts, hosts[1:] + hosts[:1], strict=True) if host != following]
    # NCCL orders its rings by host, whatever the order of the ranks.
    crossings = min(1, len(senders)) if launch.collectives == "nccl" else max(map(senders.count, hosts))
    return crossings * ring_share(len(hosts)) * gradient_bytes


def gradient_bytes_of(run: Run) -> float:
    """In a mean step, as recorded; else a float32 for each parameter."""
    steps = run[tables.STEPS]
    recorded = steps["exchanged_bytes"][steps["launch"] == steps["launch"].max()].mean()
    return FLOAT32_BYTES * (run.last.parameters or np.nan) if math.isnan(recorded) else recorded


def needed_bytes_per_s(run: Run, timed: TimedSteps) -> float:
    return expected_bytes_per_step(timed.launch, gradient_bytes_of(run)) / timed.mean_s


def network(run: Run, timed: TimedSteps, links: dict[str, Link]) -> dict[str, Any]:
    launch, gradient_bytes = timed.launch, gradient_bytes_of(run)
    shown = links and (len(launch.hosts) > 1 or not timed.on_one_clock)
    hosts = [_host_traffic(timed, host.name, links.get(host.name)) for host in launch.hosts if shown]
    measured = [host for host in hosts if host["mean_bytes_per_s"] is not None]
    busiest = max(measured, key=lambda host: host["mean_bytes_per_s"], default={})
    exchange_s, sent_bytes = mean_of(timed.exchange_s), busiest.get("sent_bytes_per_step")
    own_bytes, transfer_s = busiest.get("own_bytes_per_step") or sent_bytes, mean_of(timed.transfer_s)
    expected = expected_bytes_per_step(launch, gradient_bytes)
    return {
        "gradient_bytes": gradient_bytes,
        "gradient_bytes_assumed": run[tables.STEPS]["exchanged_bytes"].isna().all(),
        "expected_bytes_per_step": expected,
        "measured_bytes_per_step": sent_bytes,
        "needed_bytes_per_s": needed_bytes_per_s(run, timed),
        "host": busiest.get("host"),
        "interface": busiest.get("interface"),
        "advertised_bits_per_s": busiest.get("advertised_bits_per_s"),
        "stated_bits_per_s": launch.stated.link_bits_per_s,
        "faster_interface": _faster_interface(launch, busiest),
        "exchange_s": exchange_s,
        "hidden_exchange_s": transfer_s - exchange_s,
        "exchange_bytes_per_s": own_bytes / transfer_s if own_bytes and transfer_s > 0 else None,
        "allreduce_s": timed.chief["allreduce_s"].mean(),
        "allreduce_latency_s": launch.allreduce_latency_s,
        **_reconciled(launch, expected, busiest),
        "hosts": hosts,
        "correlation": correlation(timed, links[busiest["host"]].samples) if busiest else None,
    }


def _host_traffic(timed: TimedSteps, host: str, link: Link | None) -> dict[str, Any]:
    keys = """interface advertised_bits_per_s mean_bytes_per_s peak_bytes_per_s sent_bytes_per_step own_bytes_per_step
        retransmitted_share active_bytes_per_s"""
    if link is None:
        return {"host": host} | dict.fromkeys(keys.split())
    all_rate, own_bytes = timed.rate(link.samples, "sent_bytes"), mean_of(link.own_bytes(timed))
    own_rate = own_bytes / timed.mean_s if own_bytes > 0 else None
    rates = timed.during(sample_rates(link.samples, "sent_bytes", timed.launch.period_s))["rate"]
    per_step = (
        None if rate is None or math.isnan(timed.mean_s) else rate * timed.mean_s for rate in (all_rate, own_rate)
    )
    resent = _PACKET_BYTES * (timed.rate(link.connections, "retransmissions") or 0) / own_rate if own_rate else None
    values = (link.name, link.advertised_bits_per_s, all_rate, rates.max(), *per_step, resent, _active_rate(rates))
    return {"host": host} | dict(zip(keys.split(), values, strict=True))


def _active_rate(rates: pd.Series) -> float | None:
    """The mean without the quiet start and end of a capture that is longer than the job. None if little is left."""
    places = np.flatnonzero(rates > _QUIET_SHARE_OF_PEAK * rates.max())
    if len(places) < _LEAST_ACTIVE_SAMPLES:
        return None
    active = rates.iloc[places[0] : places[-1] + 1]
    return float(active.mean()) if len(active) >= _LEAST_ACTIVE_SHARE * len(rates) else None


def _reconciled(launch: Launch, expected: float, busiest: dict[str, Any]) -> dict[str, Any]:
    """Why the interface's bytes differ from the ring's. The ranks' own sockets, if sampled, say which are whose."""
    measured, own = busiest.get("sent_bytes_per_step"), busiest.get("own_bytes_per_step")
    if measured is None or not expected > 0:
        return {"reconciliation": None, "foreign_bytes_per_step": None}
    is_ring = launch.collectives != "mpi"
    job_bytes = own or (expected if is_ring else None)
    foreign = max(0.0, measured - job_bytes) if job_bytes else None
    if job_bytes and measured > (1 + _BYTES_TOLERANCE) * job_bytes:
        return {"reconciliation": "foreign_traffic", "foreign_bytes_per_step": foreign}
    if abs(measured / expected - 1) <= _BYTES_TOLERANCE:
        verdict = "matches"
    else:
        # No algorithm gets by with less than one copy of the gradients, and a ring sends under two.
        verdict = (
            "other_algorithm" if measured > expected or (not is_ring and measured >= expected / 2) else "other_path"
        )
    return {"reconciliation": verdict, "foreign_bytes_per_step": None}


def _faster_interface(launch: Launch, busiest: dict[str, Any]) -> dict[str, Any] | None:
    """One that every host has, and that advertises at least twice the rate of the one in use."""
    if not busiest.get("advertised_bits_per_s") or busiest["interface"] == FABRIC:
        return None
    rates = [{link.name: link.advertised_bits_per_s or 0.0 for link in host.links} for host in launch.hosts]
    names = [name for name in rates[0] if not is_local(name) and ":" not in name]
    rate, name = max(((min(own.get(name, 0.0) for own in rates), name) for name in names), default=(0.0, ""))
    return {"name": name, "advertised_bits_per_s": rate} if rate >= 2 * busiest["advertised_bits_per_s"] else None
