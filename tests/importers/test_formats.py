"""What holds for every entry of FORMATS."""

import contextlib

import pytest

from hvbench.errors import UserError
from hvbench.importers.formats.table import FORMATS, read_file
from hvbench.importers.options import Options
from hvbench.importers.source import Source
from tests.importers.logs import BY_FORMAT

TEXT_FORMATS = [kind for kind in FORMATS if kind != "tensorboard"]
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


def taken(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    (capture,) = read_file(Source(path), Options())
    samples = [(m.facts, {key: list(series.rows()) for key, series in m.samples.items()}) for m in capture.machines]
    return capture.kind, capture.summary, capture.notes, capture.history, samples


@pytest.mark.parametrize("kind", FORMATS)
def test_a_format_is_known_by_its_content_and_makes_a_run(imported, kind):
    result = imported(BY_FORMAT[kind])
    assert [file.kind for file in result.launch.imported] == [kind]
    assert (result.launch.source, result.launch.status) == ("import", "complete")
    assert result.launch.ranks or any(len(frame) for frame in result.run.frames.values())


@pytest.mark.parametrize("kind", TEXT_FORMATS)
def test_how_a_file_was_saved_changes_nothing(tmp_path, kind):
    clean = taken(tmp_path / "log", BY_FORMAT[kind])
    for name, save in (SAVINGS if kind == "horovod-timeline" else SAVINGS | PASTES).items():
        assert taken(tmp_path / "log", save(BY_FORMAT[kind])) == clean, name


def readings(result):
    *_, history, samples = result
    rows = [*history.steps, *history.evaluations]
    rows += [row for _, by_device in samples for device_rows in by_device.values() for row in device_rows]
    return {(column, value) for row in rows for column, value in row.items() if column != "time_s"}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_cut_off_anywhere_near_its_end_gives_no_wrong_reading(tmp_path, kind):
    content = BY_FORMAT[kind]
    right = readings(taken(tmp_path / "log", content))
    accepted = []
    for missing in range(1, 91):
        with contextlib.suppress(UserError):
            accepted.append(readings(taken(tmp_path / "log", content[:-missing])))
    # Only the cuts of dmon's short sample reach its first row, and leave nothing to read.
    assert len(accepted) >= (46 if kind == "nvidia-smi-dmon" else 90)
    assert set().union(*accepted) <= right
