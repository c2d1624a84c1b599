"""An interface's speed from sysstat's %ifutil, which is the busier direction's share of that speed."""

from typing import NamedTuple

from hvbench import units
from hvbench.importers.parsing.values import scaled
from hvbench.importers.series import Readings
from hvbench.rundir.manifest import LinkFacts

_USUAL_BITS_PER_S = [gbit * 1e9 for gbit in (0.01, 0.1, 1, 2, 2.5, 5, 10, 20, 25, 40, 50, 56, 100, 200, 400, 800)]


class _Peak(NamedTuple):
    used_pct: float
    bytes_per_s: float


class LinkSpeeds:
    def __init__(self) -> None:
        self._peaks: dict[str, _Peak] = {}

    def take(self, name: str, bytes_per_s: Readings, used_pct: float | None) -> None:
        """Takes one interval of an interface, with its rates in both directions."""
        if used_pct:
            peak = _Peak(used_pct, max(rate or 0 for rate in bytes_per_s.values()))
            self._peaks[name] = max(peak, self._peaks.get(name, peak))

    def links(self) -> list[LinkFacts]:
        """The interfaces whose speed follows."""
        links = []
        for name, peak in self._peaks.items():
            if peak.used_pct < 1:  # It has too few digits.
                continue
            bits_per_s = 8 * peak.bytes_per_s * 100 / peak.used_pct
            near = [usual for usual in _USUAL_BITS_PER_S if abs(bits_per_s / usual - 1) < 0.02]
            links += [LinkFacts(name=name, advertised_bits_per_s=usual) for usual in near]
        return links


def described(link: LinkFacts) -> str:
    return f"{link.name} at {units.bit_rate(scaled(link.advertised_bits_per_s, 1 / 8))}"
