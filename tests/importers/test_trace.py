"""The events of Chrome traces."""

import gzip

import pytest

from hvbench.importers.parsing.trace import events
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
    assert list(events(Source(tmp_path / "trace"))) == [{"ph": "B", "ts": 1.5}, {"ph": "E"}]


@pytest.mark.parametrize(
    ("name", "count"), [("nccl/trace.json.gz", 40_573), ("resnet50-no-loader-workers/worker0.pt.trace.json.gz", 75_718)]
)
def test_real_pytorch_traces(imported, shared, tmp_path, name, count):
    path = tmp_path / "trace.json"
    path.write_bytes(gzip.decompress((shared / "samples/pytorch-profiler" / name).read_bytes()))
    assert sum(1 for _ in events(Source(path))) == count
    assert "is a trace of PyTorch's profiler, which hvbench does not read" in imported.error(path)
