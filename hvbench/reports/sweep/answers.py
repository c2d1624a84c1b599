"""What a group of series answers. Each function gives None for a group that does not raise its question."""

from typing import NamedTuple

from hvbench import units
from hvbench.analysis.studies.speed import Interval
from hvbench.analysis.studies.sweep.axes import method_of
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.runs import ValidationLoss
from hvbench.analysis.studies.sweep.scaling import Lead, PayingLimit, ScaledSeries, SeriesGroup
from hvbench.reports.intervals import interval_text
from hvbench.reports.outline import AnsweredQuestion
from hvbench.reports.sweep.wording import exchange_name, group_title, method_name, name_of

# Computing that takes this many times as long as in the baseline is pointed out.
_NOTABLE_SLOWDOWN = 1.25
_MOST_GAINS_LISTED = 14


class _Gain(NamedTuple):
    exchange: str
    ranks: int
    share: Interval
    is_single_run: bool


def group_answers(group: SeriesGroup) -> list[AnsweredQuestion]:
    answers = [_fastest_answer(group), _paying_answer(group), _gain_answer(group), _learning_answer(group)]
    return [answer for answer in answers if answer is not None]


def _fastest_answer(group: SeriesGroup) -> AnsweredQuestion | None:
    leads = group.leads
    if not leads:
        return None
    largest = leads[-1]
    point = largest.fastest.point
    ranks = units.counted(point.ranks, "rank")
    answer = f"On {ranks}, none that stands out from the noise."
    if largest.ratio.is_above(1):
        doubt = ", in a single run" if len(largest.fastest.runs) == 1 else ""
        answer = f"On {ranks}, {method_name(method_of(point))}{doubt}."
    details = [_lead_text(lead) for lead in leads]
    if point.unit == "batches":
        details.append("This counts batches, so it holds only if the commands' batches are equally large.")
    else:
        details.append("This counts examples a second, and not how many of them a command needs to learn.")
    return AnsweredQuestion(f"{group_title(group)}: which command is fastest?", answer, " ".join(details))


def _lead_text(lead: Lead) -> str:
    point = lead.fastest.point
    return (
        f"On {units.counted(point.ranks, 'rank')}, {method_name(method_of(point))} is {interval_text(lead.ratio)} "
        f"times as fast as {method_name(method_of(lead.second.point))}."
    )


def _paying_answer(group: SeriesGroup) -> AnsweredQuestion | None:
    limits = [(series, series.pays) for series in group.series if series.pays]
    if not limits:
        return None
    methods_by_limit: dict[str, list[str]] = {}
    for series, pays in limits:
        methods_by_limit.setdefault(_limit_text(pays), []).append(method_name(series.method))
    if len(methods_by_limit) == 1:
        (answer,) = methods_by_limit
    else:
        answer = "; ".join(f"{limit} with {' or '.join(methods)}" for limit, methods in methods_by_limit.items())

    details = [_speedups_text(series, pays) for series, pays in limits]
    short_of_cores = [pays.lacks_cores_from_ranks for _, pays in limits if pays.lacks_cores_from_ranks]
    if short_of_cores:
        details.append(f"From {min(short_of_cores)} ranks on the cores ran out, which is a limit of these hosts.")
    slowest = max(group.points, key=lambda scaled: scaled.compute_slowdown or 0)
    if slowest.compute_slowdown is not None and slowest.compute_slowdown >= _NOTABLE_SLOWDOWN:
        details.append(
            f"On {slowest.ranks} ranks the same computing took up to {units.figure(slowest.compute_slowdown)} times "
            "as long: the ranks share a machine's physical cores, caches or memory, or a host is slower."
        )
    details.append("A rank pays if it adds half the speed that a rank of the baseline has.")
    return AnsweredQuestion(
        f"{group_title(group)}: where does adding ranks stop paying?",
        f"{answer[0].upper()}{answer[1:]}.",
        " ".join(details),
    )


def _limit_text(pays: PayingLimit) -> str:
    ranks = units.counted(pays.up_to_ranks, "rank")
    return f"not within the {ranks} that ran" if pays.is_largest else f"beyond {ranks}"


def _speedups_text(series: ScaledSeries, pays: PayingLimit) -> str:
    """The speed-ups at the limit and at the next larger point."""
    from_the_limit = [scaled for scaled in series.points if scaled.ranks >= pays.up_to_ranks]
    shown = [scaled for scaled in from_the_limit[:2] if scaled.ranks != series.baseline_ranks]
    speedups = " and ".join(f"{interval_text(scaled.speedup)} on {scaled.ranks} ranks" for scaled in shown)
    text = f"{method_name(series.method)}: a speed-up of {speedups}"
    if pays.fastest_ranks not in (series.baseline_ranks, *(scaled.ranks for scaled in shown)):
        text += f", fastest on {pays.fastest_ranks}"
    if pays.within_noise_of_ranks:
        text += f"; within the noise, the limit may also be {' or '.join(map(str, pays.within_noise_of_ranks))}"
    return f"{text}."


def _gain_answer(group: SeriesGroup) -> AnsweredQuestion | None:
    gains = []
    for series in group.series:
        for scaled in series.points:
            if series.method.exchange and scaled.gain:
                is_single_run = len(scaled.repeats.runs) == 1
                gains.append(_Gain(exchange_name(series.method.exchange), scaled.ranks, scaled.gain, is_single_run))
    if not gains:
        return None
    better = [gain for gain in gains if gain.share.is_above(0)]
    worse = [gain for gain in gains if gain.share.is_below(0)]
    sentences = []
    if better:
        sentences.append(_largest_change_text(better, "saves"))
    if worse:
        sentences.append(_largest_change_text(worse, "adds"))
    each = [f"{gain.exchange} on {gain.ranks} ranks {interval_text(gain.share, units.percent)}" for gain in gains]
    return AnsweredQuestion(
        f"{group_title(group)}: what is gained over the vanilla exchange?",
        " ".join(sentences) or "Nothing that stands out from the noise.",
        f"Run time saved: {units.listed(each, _MOST_GAINS_LISTED)}.",
    )


def _largest_change_text(gains: list[_Gain], verb: str) -> str:
    largest = max(gains, key=lambda gain: abs(gain.share.value))
    share = units.percent(abs(largest.share.value))
    if len(gains) > 1:
        share = f"up to {share}"
    doubt = ", in a single run" if largest.is_single_run else ""
    exchange = largest.exchange[0].upper() + largest.exchange[1:]
    return f"{exchange} {verb} {share} of the run time, on {largest.ranks} ranks{doubt}."


def _learning_answer(group: SeriesGroup) -> AnsweredQuestion | None:
    points = group.validated_points
    if not points:
        return None
    fallen = sum(_has_fallen(repeats.median_run.summary.validation) for repeats in points)
    return AnsweredQuestion(
        f"{name_of(group.name)}: does it learn?",
        f"The validation loss fell at {fallen} of {units.counted(len(points), 'point')}.",
        " ".join(_learning_text(repeats) for repeats in points),
    )


def _has_fallen(validation: list[ValidationLoss]) -> bool:
    first = validation[0].loss
    last = validation[-1].loss
    return first is not None and last is not None and last < first


def _learning_text(repeats: Repeats) -> str:
    point = repeats.point
    summary = repeats.median_run.summary
    text = (
        f"{method_name(method_of(point))} on {units.counted(point.ranks, 'rank')}: "
        f"from {units.figure(summary.validation[0].loss)} to {units.figure(summary.validation[-1].loss)}"
    )
    if summary.test_accuracy is not None:
        text += f", test accuracy {units.percent(summary.test_accuracy, 2)}"
    return f"{text}."
