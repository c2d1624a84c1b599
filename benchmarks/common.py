import functools
import json
import subprocess
from collections.abc import Iterable

from benchmarks.large_corpus import HVBENCH


@functools.cache
def hvbench_json(*arguments: object) -> dict:
    return json.loads(subprocess.check_output([*HVBENCH, *map(str, arguments), "--json"]))


def markdown_table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def judged(result_meets_it: bool, interval_meets_it: bool = True) -> str:
    """A target's entry in the column Met."""
    if not result_meets_it:
        return "**no**"
    return "yes" if interval_meets_it else "not shown"
