"""Which points of a sweep differ only in their number of ranks."""

from dataclasses import dataclass

from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.sweep.axes import OPTIONAL_AXES, Axes, Method, axes_of, key_of, without
from hvbench.rundir.sweep import Point


@dataclass(frozen=True)
class RankSeries:
    """Points that differ only in their number of ranks, with the fewest ranks first."""

    axes: Axes
    points: list[Point]

    @property
    def key(self) -> str:
        return key_of(self.axes)

    @property
    def method(self) -> Method:
        return Method(self.axes["engine"], self.axes.get("exchange"), self.points[0].command)

    @property
    def scaling(self) -> str:
        return self.axes["scaling"]


def series_of(points: list[Point]) -> list[RankSeries]:
    """Sort points into series. A point that lacks an optional axis, as one rank lacks an exchange, is in several."""
    found = []
    for relatives in grouped(points, lambda point: key_of(without(axes_of(point), OPTIONAL_AXES))).values():
        members = [(point, axes_of(point)) for point in relatives]
        for series_axes in _fullest([axes for _, axes in members]):
            by_ranks = {point.ranks: point for point, axes in members if axes.items() <= series_axes.items()}
            found.append(RankSeries(series_axes, [by_ranks[ranks] for ranks in sorted(by_ranks)]))
    return found


def _fullest(all_axes: list[Axes]) -> list[Axes]:
    """The distinct sets of axes that are not contained in another."""
    distinct = list({key_of(axes): axes for axes in all_axes}.values())
    return [axes for axes in distinct if not any(axes.items() < other.items() for other in distinct)]


def one_rank_points(all_series: list[RankSeries]) -> dict[str, Point]:
    """Map the id of each point of several ranks to the point of its series that has one rank, if there is one."""
    found: dict[str, Point] = {}
    for series in all_series:
        first, *larger = series.points
        if first.ranks == 1:
            found |= {point.id: first for point in larger}
    return found
