"""Speed-up, efficiency, the gain of an exchange over vanilla, and where adding ranks stops paying."""

from dataclasses import dataclass

from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.speed import Interval, interval_of
from hvbench.analysis.studies.sweep.axes import METHOD_AXES, Distinction, Method, distinctions, key_of, without
from hvbench.analysis.studies.sweep.curve import PredictedCurve
from hvbench.analysis.studies.sweep.repeats import Repeats, has_same_step
from hvbench.analysis.studies.sweep.series import RankSeries

# An added rank pays if it adds this share of the speed that a rank of the baseline has.
PAYING_SHARE = 0.5


@dataclass(frozen=True)
class ScaledPoint:
    """A point against the baseline of its series, which is the point of the fewest ranks."""

    repeats: Repeats
    speedup: Interval
    efficiency: Interval
    gain: Interval | None
    """The share of the vanilla exchange's run time that is saved, if vanilla ran on as many ranks."""
    compute_slowdown: float | None
    """How many times as long the same computing took as in the baseline."""

    @property
    def ranks(self) -> int:
        return self.repeats.point.ranks


@dataclass(frozen=True)
class PayingLimit:
    """The number of ranks beyond which more ranks do not pay."""

    up_to_ranks: int
    is_largest: bool
    """Whether no larger point ran, so that the true limit may be higher."""
    within_noise_of_ranks: list[int]
    fastest_ranks: int
    lacks_cores_from_ranks: int | None


@dataclass(frozen=True)
class ScaledSeries:
    """The results of the measured points of a series."""

    method: Method
    points: list[ScaledPoint]
    pays: PayingLimit | None
    """Absent for a series of one point."""
    prediction: PredictedCurve | None

    @property
    def baseline_ranks(self) -> int:
        return self.points[0].ranks


@dataclass(frozen=True)
class Lead:
    """The fastest command on some number of ranks, against the next fastest."""

    fastest: Repeats
    second: Repeats
    ratio: Interval


@dataclass(frozen=True)
class SeriesGroup:
    """Series that differ only in engine and exchange, or in their command. They share a table and plots."""

    name: Distinction
    scaling: str
    series: list[ScaledSeries]

    @property
    def varies_ranks(self) -> bool:
        return any(len(series.points) > 1 for series in self.series)

    @property
    def points(self) -> list[ScaledPoint]:
        """Each point once, although the point of one rank is in several series."""
        by_id = {scaled.repeats.point.id: scaled for series in self.series for scaled in series.points}
        return list(by_id.values())

    @property
    def leads(self) -> list[Lead]:
        """A lead for each number of ranks on which several commands ran, with the fewest ranks first."""
        of_commands = [scaled.repeats for scaled in self.points if scaled.repeats.point.command]
        leads = []
        for _, rivals in sorted(grouped(of_commands, lambda repeats: repeats.point.ranks).items()):
            if len(rivals) > 1:
                fastest, second = sorted(rivals, key=lambda repeats: -repeats.speed.mean)[:2]
                ratio = interval_of(fastest.speed.mean / second.speed.mean, fastest.speed, second.speed)
                leads.append(Lead(fastest, second, ratio))
        return leads

    @property
    def validated_points(self) -> list[Repeats]:
        """The points that have a curve of validation losses."""
        return [scaled.repeats for scaled in self.points if len(scaled.repeats.median_run.summary.validation) > 1]


def measured_points(series: RankSeries, measured: dict[str, Repeats]) -> list[Repeats]:
    """The points of a series that have runs which count."""
    return [measured[point.id] for point in series.points if point.id in measured]


def series_groups(
    all_series: list[RankSeries], measured: dict[str, Repeats], curves: dict[str, PredictedCurve]
) -> list[SeriesGroup]:
    """Group the series that have results. `measured` is by the id of a point, and `curves` by the key of a series."""
    with_results = [series for series in all_series if measured_points(series, measured)]
    groups = list(grouped(with_results, lambda series: key_of(without(series.axes, METHOD_AXES))).values())
    names = distinctions([members[0].axes for members in groups])
    found = []
    for name, members in zip(names, groups, strict=True):
        vanilla = _vanilla_by_ranks(members, measured)
        scaled = []
        for series in members:
            points = measured_points(series, measured)
            scaled.append(
                ScaledSeries(
                    method=series.method,
                    points=[_scaled_point(repeats, points[0], vanilla) for repeats in points],
                    pays=_paying_limit(points) if len(points) > 1 else None,
                    prediction=curves.get(series.key),
                )
            )
        found.append(SeriesGroup(name, members[0].scaling, scaled))
    return found


def _vanilla_by_ranks(members: list[RankSeries], measured: dict[str, Repeats]) -> dict[int, Repeats]:
    points = [repeats for series in members for repeats in measured_points(series, measured)]
    return {repeats.point.ranks: repeats for repeats in points if repeats.point.exchange == "vanilla"}


def _scaled_point(repeats: Repeats, baseline: Repeats, vanilla: dict[int, Repeats]) -> ScaledPoint:
    point = repeats.point
    speedup = repeats.speed.mean / baseline.speed.mean
    ideal_speedup = point.ranks / baseline.point.ranks
    # The baseline's ratio to itself is exact.
    uncertain_speeds = () if repeats is baseline else (repeats.speed, baseline.speed)
    gain = None
    if point.exchange not in (None, "vanilla") and point.ranks in vanilla:
        gain = _gain(repeats, vanilla[point.ranks])
    return ScaledPoint(
        repeats=repeats,
        speedup=interval_of(speedup, *uncertain_speeds),
        efficiency=interval_of(speedup / ideal_speedup, *uncertain_speeds),
        gain=gain,
        compute_slowdown=_compute_slowdown(repeats, baseline),
    )


def _gain(repeats: Repeats, vanilla: Repeats) -> Interval:
    time_left = interval_of(vanilla.speed.mean / repeats.speed.mean, repeats.speed, vanilla.speed)
    if time_left.low is None or time_left.high is None:
        return Interval(1 - time_left.value, None, None)
    return Interval(1 - time_left.value, low=1 - time_left.high, high=1 - time_left.low)


def _compute_slowdown(repeats: Repeats, baseline: Repeats) -> float | None:
    threads = repeats.median_run.summary.threads
    if not has_same_step(repeats.point, baseline, threads=threads, is_short_of_cores=repeats.lacks_cores):
        return None
    compute_s = repeats.mean(lambda summary: summary.compute_s)
    baseline_s = baseline.mean(lambda summary: summary.compute_s)
    if compute_s is None or not baseline_s:
        return None
    return compute_s / baseline_s


def _paying_limit(points: list[Repeats]) -> PayingLimit:
    """Charge each rank the speed that it must add to pay, and find the point with the most speed left."""
    baseline = points[0]
    charge_per_rank = PAYING_SHARE * baseline.speed.mean / baseline.point.ranks
    best = max(points, key=lambda repeats: repeats.speed.mean - charge_per_rank * repeats.point.ranks)
    within_noise = []
    for other in points:
        speed_to_tie = best.speed.mean + charge_per_rank * (other.point.ranks - best.point.ranks)
        is_clearly_worse = interval_of(other.speed.mean, other.speed, best.speed).is_below(speed_to_tie)
        if other is not best and not is_clearly_worse:
            within_noise.append(other.point.ranks)
    fastest = max(points, key=lambda repeats: repeats.speed.mean)
    short_of_cores = [repeats.point.ranks for repeats in points if repeats.lacks_cores]
    return PayingLimit(
        up_to_ranks=best.point.ranks,
        is_largest=best is points[-1],
        within_noise_of_ranks=within_noise,
        fastest_ranks=fastest.point.ranks,
        lacks_cores_from_ranks=min(short_of_cores, default=None),
    )
