"""The cells and rows that the tables of all parts share."""

from collections.abc import Iterable

from scipy import stats

from benchmarks.common import markdown_table
from benchmarks.verdicts.targets import Target


def share(measure: str, results: Iterable[bool], wanted: float) -> list[Target]:
    """The share of true results with Wilson's interval, or no row if there are no results."""
    results = list(results)
    if not results:
        return []
    low, high = stats.binomtest(sum(results), len(results)).proportion_ci(method="wilson")
    return [
        Target(
            measure,
            f"{sum(results)} of {len(results)}",
            "all" if wanted == 1 else f"{wanted:.0%}",
            result_meets_it=sum(results) / len(results) >= wanted,
            interval=f"{low:.0%} to {high:.0%}",
            # No interval can show "all", so there the count decides.
            interval_meets_it=wanted == 1 or low >= wanted,
        )
    ]


def target_table(targets: list[Target]) -> str:
    rows = ([row.measure, row.result, row.interval, row.target, row.met] for row in targets)
    return markdown_table(["Measure", "Result", "95% interval", "Target", "Met"], rows)


def marked(text: object, is_right: bool) -> str:
    """A cell, in bold if it is wrong."""
    return str(text) if is_right else f"**{text or 'none'}**"


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def code(line: str) -> str:
    if not line:
        return ""
    return "`" + line[:60].replace("|", r"\|") + "`"
