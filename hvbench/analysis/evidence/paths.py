"""What TCP saw on the way from each host to each of its peers, during some steps."""

import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.evidence.records import StepRecords
from hvbench.analysis.measures.steps import mean_of
from hvbench.rundir import tables
from hvbench.rundir.samples import SampleArrays

# A path with less than this share of the busiest one's bytes carries only the ranks' coordination.
_LEAST_GRADIENT_SHARE = 0.1


@dataclass(frozen=True)
class Path:
    """The way from one host to another. A figure that was not sampled is NaN."""

    sender: str
    receiver: str | None
    """None if no host has the address, as behind a NAT."""
    bytes_per_step: float
    packets: float
    lost_packets: float
    """Those that were sent again, and that the receiver did not turn out to have."""
    least_round_trip_s: float
    queueing_s: float
    """How much longer than the least a usual round trip takes."""
    delivery_bytes_per_s: float
    """The usual rate at which bytes arrive while TCP has some to send."""
    busy_s: float
    """The time in a step in which bytes waited to be sent or acknowledged, although the receiver had room."""

    @property
    def ends(self) -> set[str | None]:
        return {self.sender, self.receiver}

    @property
    def loss_share(self) -> float:
        return self.lost_packets / self.packets

    @property
    def wire_s(self) -> float:
        """The time that a step's bytes take at the rate of delivery."""
        return self.bytes_per_step / self.delivery_bytes_per_s


def paths_of(records: StepRecords) -> list[Path]:
    """The paths that carried anything in these steps, from hosts whose gradients go by TCP."""
    measured = records.measured
    if not len(records.step) or not measured.timed.shares_clock:
        return []
    by_peer = measured.run.arrays_by_device(tables.PEERS)
    host_by_address = _host_by_address(records)
    paths = []
    for (host, address), samples in by_peer.items():
        link = measured.links.get(host)
        if link and len(link.connections):
            paths.append(_path(records, samples, host, host_by_address.get(str(address))))
    return [path for path in paths if path.packets > 0 and path.bytes_per_step > 0]


def carrying_gradients(paths: list[Path]) -> list[Path]:
    most_bytes = max((path.bytes_per_step for path in paths), default=0.0)
    return [path for path in paths if path.bytes_per_step >= _LEAST_GRADIENT_SHARE * most_bytes]


def _host_by_address(records: StepRecords) -> dict[str, str]:
    """The addresses that only one host has. Containers on several hosts may all have the same."""
    frame = records.measured.run[tables.PEERS]
    pairs = frame[["own_address", "host"]].drop_duplicates().dropna().drop_duplicates("own_address", keep=False)
    return dict(zip(pairs["own_address"], pairs["host"], strict=True))


def _path(records: StepRecords, samples: SampleArrays, sender: str, receiver: str | None) -> Path:
    times_s = samples["time_s"]
    is_inside = _is_within_a_step(records, times_s)
    # The interval up to a sample counts with that sample.
    counts = is_inside[1:] & (np.diff(samples["launch"]) == 0)
    steps = float(np.diff(times_s)[counts].sum()) / records.step_s.mean or math.nan

    def rise(column: str) -> float:
        return float(np.nansum(np.diff(samples[column])[counts].clip(min=0)))

    # Between the exchanges of local steps a link is idle, and shows neither its queue nor its rate.
    is_sending = is_inside & ~records.only_meets[records.started_s.searchsorted(times_s, side="right") - 1]
    least_round_trip_s = _median(samples["round_trip_s"][is_inside])
    return Path(
        sender=sender,
        receiver=receiver,
        bytes_per_step=rise("sent_bytes") / steps,
        packets=rise("packets"),
        lost_packets=max(0.0, rise("retransmissions") - rise("needless_retransmissions")),
        least_round_trip_s=least_round_trip_s,
        queueing_s=_median(samples["recent_round_trip_s"][is_sending]) - least_round_trip_s,
        delivery_bytes_per_s=_median(samples["delivery_bytes_per_s"][is_sending]) or math.nan,
        busy_s=(rise("busy_s") - rise("receiver_limited_s")) / steps,
    )


def _is_within_a_step(records: StepRecords, times_s: np.ndarray) -> np.ndarray:
    # Where only some steps have a row, a row stands for those that follow it too.
    steps_per_row = mean_of(records.measured.timed.steps_per_row)
    ends_s = np.concatenate([[-np.inf], records.started_s + steps_per_row * records.step_s.values])
    return times_s <= ends_s[records.started_s.searchsorted(times_s, side="right")]


def _median(values: np.ndarray) -> float:
    taken = values[~np.isnan(values)]
    return float(np.median(taken)) if taken.size else math.nan
