"""The one run that would narrow the ranges most."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.studies.forecast.pool import Pool, with_a_transport

_MOST_ASKED = 100
_MOST_KINDS = 12
# A smaller gain is within what chance gives among the fit's candidates.
_LEAST_NARROWING = 0.05
Item = TypeVar("Item")


@dataclass(frozen=True)
class Measurement:
    setup: Setup
    narrowing: float
    """The share by which it is expected to narrow the range of an average choice."""


@dataclass(frozen=True)
class NextMeasurements:
    best: Measurement | None
    at_hand: Measurement | None
    """The best one on the hardware that was measured already, if `best` needs other hardware."""


def next_measurements(pool: Pool, asked: Sequence[Setup]) -> NextMeasurements:
    """A run tells about a choice as far as their steps rise and fall together among the fit's draws."""
    asked = _spread(list(dict.fromkeys(asked)), _MOST_ASKED)
    options = _options(pool, asked)
    if not options:
        return NextMeasurements(None, None)
    of_asked = _standardised(pool.fit.drawn_steps_s(asked))
    of_options = _standardised(pool.fit.drawn_steps_s(options, run="next"))
    correlations = (of_options.T @ of_asked / len(of_asked)).clip(-1, 1)
    narrowings = 1 - np.sqrt(1 - correlations**2).mean(axis=1)
    useful = [Measurement(*entry) for entry in zip(options, narrowings, strict=True) if entry[1] >= _LEAST_NARROWING]
    useful.sort(key=lambda measurement: -measurement.narrowing)
    if not useful:
        return NextMeasurements(None, None)
    at_hand = next((measurement for measurement in useful if _is_at_hand(pool, measurement.setup)), None)
    return NextMeasurements(useful[0], None if at_hand is useful[0] else at_hand)


def _options(pool: Pool, asked: list[Setup]) -> list[Setup]:
    """The choices themselves, and their like on fewer hosts and on the measured link."""
    measured = with_a_transport(pool.reference.setup)
    options = list(asked)
    for like in _spread(asked, _MOST_KINDS):
        fewer_hosts = {2**power for power in range(math.ceil(math.log2(like.hosts)))} | {min(3, like.hosts)}
        sizes = [(hosts * like.ranks_per_host, hosts) for hosts in sorted(fewer_hosts | {like.hosts})]
        for ranks, hosts in (*sizes, (measured.ranks, measured.hosts), (1, 1)):
            resized = dataclasses.replace(like, ranks=ranks, hosts=hosts, cores=pool.cores_of_a_rank(ranks, hosts))
            options.append(resized)
            if not like.is_calibrated:
                options.append(
                    dataclasses.replace(resized, stack=measured.stack, link_bits_per_s=measured.link_bits_per_s)
                )
    # Whoever asks about one choice knows that trying it would tell.
    return [option for option in dict.fromkeys(options) if len(asked) > 1 or not _runs_alike(option, asked[0])]


def _runs_alike(one: Setup, other: Setup) -> bool:
    return one == other or (one.hosts == other.hosts == 1 and (one.ranks, one.batch) == (other.ranks, other.batch))


def _is_at_hand(pool: Pool, setup: Setup) -> bool:
    for observation in pool.observations:
        measured = observation.setup
        fits = setup.hosts <= measured.hosts and setup.ranks_per_host <= measured.ranks_per_host
        if fits and (
            setup.hosts == 1 or (setup.stack, setup.link_bits_per_s) == (measured.stack, measured.link_bits_per_s)
        ):
            return True
    return False


def _standardised(steps_s: np.ndarray) -> np.ndarray:
    logarithms = np.log(steps_s)
    return (logarithms - logarithms.mean(axis=0)) / logarithms.std(axis=0)


def _spread(items: list[Item], most: int) -> list[Item]:
    """At most so many of the items, evenly from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[place] for place in places]
