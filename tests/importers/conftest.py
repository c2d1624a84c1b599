import itertools
from pathlib import Path

import pytest

from hvbench.rundir.reader import read_run
from tests.support.made_up_run import report_of


class Importer:
    """Runs the real command. Text with a line break, or bytes, is first saved as a file."""

    def __init__(self, cli):
        self._cli, self._numbers = cli, itertools.count()

    def _arguments(self, given):
        for item in given:
            if isinstance(item, bytes) or (isinstance(item, str) and ("\n" in item or "\r" in item)):
                path = Path(f"file-{next(self._numbers)}")
                path.write_bytes(item if isinstance(item, bytes) else item.encode())
                yield path
            else:
                yield item

    def __call__(self, *given):
        folder = Path(f"run-{next(self._numbers)}")
        self._cli.text("import", *self._arguments(given), "--run-dir", folder)
        return Imported(read_run(folder))

    def report(self, *given):
        return self._cli.json("report", self(*given).run.path)

    def error(self, *given):
        message = self._cli.error("import", *self._arguments(given), "--run-dir", "refused")
        assert not Path("refused").exists()
        return message


class Imported:
    def __init__(self, run):
        self.run, self.launch = run, run.last
        self.notes = "\n".join(self.launch.notes)
        self.hosts = [host.name for host in self.launch.hosts]
        self.wall_s = self.launch.ended_s - self.launch.started_s

    @property
    def findings(self):
        """The report's figures, without the second that its plots take."""
        return report_of(self.run)

    def column(self, table, column, **where):
        """With None for an empty cell."""
        frame = self.run.frames[table]
        for name, value in where.items():
            frame = frame[frame[name] == value]
        return [None if cell != cell else cell for cell in frame[column]]


@pytest.fixture
def imported(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Importer(cli)
