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
