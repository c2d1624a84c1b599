"""One program that stays alive, and races one rival after another. Transformer-base's do not fit in memory together."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import markdown_table
from benchmarks.speed.programs import Peer
from benchmarks.speed.store import Store
from benchmarks.speed.targets import Estimate
from benchmarks.speed.turns import Program, Running, race, warmed_up
from hvbench import units

Starter = Callable[[Path], Program]
"""Gives the program that records in this folder, if it records."""


@dataclass(frozen=True)
class Pace:
    """How long a race must be for a fair figure. The fields are those of `turns.race`."""

    warm_up_steps: int
    steps: int
    seconds: float
    whole_steps: bool
    turn_s: float = 0.5


DIGITS_PACE = Pace(warm_up_steps=20, steps=10, seconds=16, whole_steps=True)


@dataclass(frozen=True)
class Standing:
    ratio: Estimate
    """The speed of the program that stays, over its rival's."""
    speed: float
    rival_speed: float
    peak_bytes: int
    """Of its largest rank."""
    rival_peak_bytes: int

    def __str__(self) -> str:
        return f"{self.ratio} times as fast"


class Races(contextlib.ExitStack):
    """The program starts with the first race that is not in the store yet, and ends with the `with` block."""

    def __init__(self, store: Store, name: str, starter: Starter) -> None:
        super().__init__()
        self._store = store
        self._name = name
        self._starter = starter
        self._running: Running | None = None

    def against(self, name: str, rival: Starter, pace: Pace) -> Standing:
        name = f"{self._name}-against-{name}"
        return self._store.kept(name, Standing, lambda: self._race(name, rival, pace))

    def _race(self, name: str, rival: Starter, pace: Pace) -> Standing:
        if self._running is None:
            self._running = self.enter_context(self._started(self._name, self._starter, pace))
        with self._started(name, rival, pace) as theirs:
            result = race(self._running, theirs, pace.steps, pace.seconds, pace.whole_steps, pace.turn_s)
            return Standing(
                ratio=Estimate(result.ratio, result.low, result.high),
                speed=result.speeds[0],
                rival_speed=result.speeds[1],
                peak_bytes=self._running.peak_rank_bytes(),
                rival_peak_bytes=theirs.peak_rank_bytes(),
            )

    def _started(self, name: str, starter: Starter, pace: Pace) -> contextlib.AbstractContextManager[Running]:
        run = self._store.fresh(name)
        return warmed_up(starter(run), run.with_name(f"{name}.log"), pace.warm_up_steps)


def peers_section(title: str, unit: str, standings: dict[Peer, Standing]) -> str:
    rows = [
        [
            peer.label,
            f"{standing.rival_speed:,.0f}",
            f"{standing.speed:,.0f}",
            f"{standing.ratio}",
            units.size(standing.rival_peak_bytes),
            units.size(standing.peak_bytes),
        ]
        for peer, standing in standings.items()
    ]
    header = ["Baseline", f"Its {unit}/s", "hvbench's, meanwhile", "Ratio", "Its peak memory a rank", "hvbench's"]
    return f"## {title}\n\n{markdown_table(header, rows)}"
