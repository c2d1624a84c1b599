"""At which of the user's lines a phase's time goes. Only a run that was watched by the probe has lines."""

from collections import defaultdict
from collections.abc import Iterable

from hvbench.analysis.evidence.records import StepRecords
from hvbench.rundir.manifest import Location

WORK_PHASES = ("compute", "update")
# A line stands for a phase if it holds this share of what the phase's dearest lines hold together.
_LEAST_SHARE = 0.2


def seconds_at_lines(records: StepRecords, phases: Iterable[str], ranks: Iterable[int] = ()) -> dict[Location, float]:
    """The time of a mean rank at each line, over the last launch. Without `ranks`, all ranks count."""
    lines_by_rank = records.measured.run.lines
    counted = [int(rank) for rank in ranks] or list(lines_by_rank)
    seconds: dict[Location, float] = defaultdict(float)
    for rank in counted:
        for line in lines_by_rank.get(rank, []):
            if line.phase in phases:
                seconds[line.location] += line.seconds / len(counted)
    return seconds


def dearest_line(records: StepRecords, *phases: str, ranks: Iterable[int] = ()) -> Location | None:
    """The line at which these ranks spend most of these phases, or None if no line stands out."""
    return _standing_out(seconds_at_lines(records, phases, ranks))


def line_of_difference(records: StepRecords, slow_ranks: Iterable[int], others: Iterable[int]) -> Location | None:
    """The line at which the slow ranks work longer than the others. None if they are as much slower at every line."""
    of_the_slow = seconds_at_lines(records, WORK_PHASES, slow_ranks)
    of_the_others = seconds_at_lines(records, WORK_PHASES, others)
    excess_s = {line: max(0.0, seconds - of_the_others[line]) for line, seconds in of_the_slow.items()}
    line = _standing_out(excess_s)
    if line is None:
        return None
    usual_share = of_the_others[line] / (sum(of_the_others.values()) or 1.0)
    return line if excess_s[line] / sum(excess_s.values()) >= usual_share + _LEAST_SHARE else None


def _standing_out(seconds: dict[Location, float]) -> Location | None:
    total_s = sum(seconds.values())
    if not total_s:
        return None
    line = max(seconds, key=lambda location: seconds[location])
    return line if seconds[line] >= _LEAST_SHARE * total_s else None
