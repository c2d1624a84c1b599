"""What holds for every entry of FORMATS."""

import contextlib
import math

import pytest

from hvbench.errors import UserError
from hvbench.importers.assembly.files import read_file
from hvbench.importers.capture import Capture, Machine
from hvbench.importers.format import Format
from hvbench.importers.formats import FORMATS
from hvbench.importers.options import Options
from hvbench.importers.source import Source
from hvbench.rundir import tables
from tests.importers.logs import BY_FORMAT

KINDS = [known.kind for known in FORMATS]
TEXT_KINDS = [kind for kind in KINDS if isinstance(BY_FORMAT.get(kind), str)]
SAVINGS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}
PASTES = {
    "rank prefixes": lambda text: "".join(f"[1,0]<stdout>:{line}" for line in text.splitlines(True)).encode(),
    "colours": lambda text: "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in text.splitlines()).encode(),
    "markdown": lambda text: f"# Grüße\n```\n$ cat log\n{text}^C\n$\n```\n".encode("cp1252"),
}


def rows_of(series):
    names = ("time_s", *series.columns)
    rows = [zip(names, cells, strict=True) for cells in series.matrix.tolist()]
    return [{name: cell for name, cell in row if not math.isnan(cell)} for row in rows]


def taken(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    (capture,) = read_file(Source(path), Options())
    samples = [(m.facts, {key: rows_of(series) for key, series in m.samples.items()}) for m in capture.machines]
    return capture.kind, capture.summary, capture.notes, capture.history, samples


@pytest.mark.parametrize("kind", KINDS)
def test_a_format_has_a_sample_and_is_offered_for_an_unknown_file(imported, kind):
    assert kind in BY_FORMAT, f"Add a few lines of {kind} to BY_FORMAT in tests/importers/logs.py."
    assert KINDS.count(kind) == 1
    assert FORMATS[KINDS.index(kind)].description in imported.error("Dear diary\n")


@pytest.mark.parametrize("kind", KINDS)
def test_every_column_that_a_format_fills_is_one_of_its_table(tmp_path, kind):
    """Any other would be dropped without a word."""
    *_, history, samples = taken(tmp_path / "log", BY_FORMAT[kind])
    rows_by_table = [(tables.STEPS, history.steps), (tables.EVALUATIONS, history.evaluations)]
    rows_by_table += [(device.table, rows) for _, by_device in samples for device, rows in by_device.items()]
    for table, rows in rows_by_table:
        assert {column for row in rows for column in row} <= set(table.columns)
        assert all("time_s" in row for row in rows)


@pytest.mark.parametrize("kind", KINDS)
def test_a_format_is_known_by_its_content_and_makes_a_run(imported, kind):
    result = imported(BY_FORMAT[kind])
    assert [file.kind for file in result.launch.imported] == [kind]
    assert (result.launch.source, result.launch.status) == ("import", "complete")
    assert result.launch.ranks or any(len(frame) for frame in result.run.frames.values())


@pytest.mark.parametrize("kind", TEXT_KINDS)
def test_how_a_file_was_saved_changes_nothing(tmp_path, kind):
    clean = taken(tmp_path / "log", BY_FORMAT[kind])
    for name, save in (SAVINGS if kind in ("horovod-timeline", "pytorch-profiler") else SAVINGS | PASTES).items():
        assert taken(tmp_path / "log", save(BY_FORMAT[kind])) == clean, name


def readings(result):
    *_, history, samples = result
    rows = [*history.steps, *history.evaluations]
    rows += [row for _, by_device in samples for device_rows in by_device.values() for row in device_rows]
    return {(column, value) for row in rows for column, value in row.items() if column != "time_s"}


# Nothing of a pickle can be read without its end.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "flight-recorder"])
def test_a_file_cut_off_anywhere_near_its_end_gives_no_wrong_reading(tmp_path, kind):
    content = BY_FORMAT[kind]
    right = readings(taken(tmp_path / "log", content))
    accepted = []
    for missing in range(1, 91):
        with contextlib.suppress(UserError):
            accepted.append(readings(taken(tmp_path / "log", content[:-missing])))
    # Only the cuts of dmon's short sample reach its first row, and leave nothing to read.
    assert len(accepted) >= (46 if kind == "nvidia-smi-dmon" else 90), "Is the sample at least five lines long?"
    assert set().union(*accepted) <= right


def test_a_new_format_need_not_list_the_gpus_that_it_samples(imported, monkeypatch):
    def read(source, options):
        machine = Machine()
        for second in range(3):
            machine.series(tables.GPUS, 1, ("power_w",)).add(1.7e9 + second, {"power_w": 43.0})
        return Capture(machines=[machine])

    watts = Format(kind="watts", description="watts", recognises=lambda source: True, read=read)
    monkeypatch.setattr("hvbench.importers.assembly.files.FORMATS", [watts])
    (gpu,) = imported("watts\n").findings["gpus"]
    assert (gpu["index"], gpu["power_mean_w"]) == (1, 43.0)
