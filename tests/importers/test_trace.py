"""The events of Chrome traces."""

import pytest

from hvbench.errors import UserError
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


def test_an_event_may_span_two_chunks_and_facts_may_follow_the_events(tmp_path, monkeypatch):
    monkeypatch.setattr("hvbench.importers.source._CHUNK_CHARACTERS", 20)
    (tmp_path / "trace").write_text(f'{{"traceEvents": [{", ".join([TWO] * 9)}],\n"rank": 3}}')
    trace = Trace(Source(tmp_path / "trace"), ["rank"])
    assert (len(list(trace.events())), trace.is_cut_off, trace.facts) == (18, False, {"rank": 3})


def test_damage_before_other_events_is_named(tmp_path):
    (tmp_path / "trace").write_text(f'[{TWO}, {{"ph": X}}, {TWO}]')
    with pytest.raises(UserError, match="not JSON after 2 events"):
        list(Trace(Source(tmp_path / "trace")).events())
