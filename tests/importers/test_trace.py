"""The events of Chrome traces."""

import pytest

from hvbench.importers.parsing.trace import Trace
from hvbench.importers.source import Source

TWO = '{"ph": "B", "ts": 1.5}, {"ph": "E"}'


@pytest.mark.parametrize(
    "text",
    [
        f"[{TWO}]",
        f"[{TWO},\n]\n",
        f'[{TWO}, {{"ph": "X", "args": {{}}, "na',
        f"$ tail timeline.json\n{TWO},\n$ ",
        f'{{"deviceProperties": [{{"id": 0}}], "traceEvents": [{TWO}], "more": [{{"id": 1}}]}}',
    ],
)
def test_the_events_and_nothing_else(tmp_path, text):
    (tmp_path / "trace").write_text(text)
    assert list(Trace(Source(tmp_path / "trace")).events()) == [{"ph": "B", "ts": 1.5}, {"ph": "E"}]
