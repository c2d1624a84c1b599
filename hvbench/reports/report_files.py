"""A report's files in a folder that may hold a user's own, and how to tell the two apart."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hvbench.errors import explain
from hvbench.outputs.receipts import ReceiptFile
from hvbench.outputs.user_files import CannotWrite, InTheWay, Output, Purpose, marked
from hvbench.terminal import say

PAGE = "report.html"
PLOTS_FOLDER = "report-plots"
# Inside the plots' folder, so that `cp -r RUN/*` and `rm -r report*` take the receipts along.
_RECEIPTS = ".receipts"
_EVERY_REPORT = (PAGE, "report.md", "report.json")
_MARKS = {
    PAGE: marked(rb'<!doctype html>.*<p class="brand">hvbench report</p>', rb"</footer>\n</main>\n</body>\n</html>\n"),
    "report.md": marked(rb"# [^\n]*\n\nRecords of ", rb"Written by hvbench [\w.+-]+\.\n"),
    "report.json": marked(
        rb'\{\n  ("run": \{\n    "name": [^\n]*\n    "source": "(train|api|monitor|import)",\n'
        rb'|"kind": "(sweep|tuning)",\n  "(sweep|tuning)": \{|"kind": "sweeps",\n  "name": )'
    ),
    "hardware.csv": marked(rb"test,ranks,engine,exchange,[\w,]*,software\n"),
    "results.csv": marked(rb"name,scaling,workload,engine,[\w,]*,point\n"),
    "runs.csv": marked(rb"id,point,repeat,status,[\w,]*,path\n"),
    "trials.csv": marked(rb"workload,algorithm,ruleset,study,[\w,]*,path\n"),
    "leaderboard.csv": marked(rb"ruleset,rank,algorithm,score,[\w,]*,hyperparameters\n"),
}
_MATPLOTLIB_WITHOUT_METADATA = rb'<\?xml [^>]*>\n<!DOCTYPE svg [^>]*>\n<svg [^>]*>\n <defs>.*<g id="figure_1">'
_BAR_CHART = rb'<svg class="hvbench-bars" '
_PLOT_MARK = marked(_MATPLOTLIB_WITHOUT_METADATA + b"|" + _BAR_CHART, rb"</svg>\n")


@dataclass(frozen=True)
class ReportFolder:
    path: Path
    force: bool = False
    inputs: tuple[Path, ...] = ()
    strict: bool = False
    """Whether a file in the way ends the command, as when the report is all that it was asked for."""

    def check(self, sheets: Iterable[str] = ()) -> None:
        """Refuses a file in the way before the work starts. A read-only folder passes: the report is still printed."""
        if not self.strict:
            return
        self._check_plots_folder()
        with contextlib.suppress(CannotWrite):
            for name in (*_EVERY_REPORT, *sheets):
                self._output(name)

    def write(self, contents: Mapping[str, str | bytes]) -> list[Path]:
        """Write the files, by name, and return those written. What cannot be written only gets a warning."""
        written = []
        try:
            has_plots_folder = self._make_plots_folder()
            for name, content in contents.items():
                if name.startswith(f"{PLOTS_FOLDER}/") and not has_plots_folder:
                    continue
                try:
                    self._output(name).write(content)
                    written.append(self.path / name)
                except InTheWay as error:
                    self._say_kept(error)
        except (CannotWrite, OSError) as error:
            say(f"Warning: the report's files were not written. {explain(error)} Copy the run to where you can write.")
        return written

    def _output(self, name: str) -> Output:
        plots = self.path / PLOTS_FOLDER
        # In someone else's run, a link could lead anywhere.
        receipts = ReceiptFile(Path(os.devnull) if plots.is_symlink() else plots / _RECEIPTS)
        purpose = Purpose("a report", _MARKS.get(name, _PLOT_MARK))
        return Output(
            self.path / name, purpose, inputs=self.inputs, force=self.force, makes_folder=True, receipts=receipts
        )

    def _check_plots_folder(self) -> None:
        plots = self.path / PLOTS_FOLDER
        if self._is_not_a_folder(plots) and not self.force:
            kind = "a symbolic link" if plots.is_symlink() else "not a folder"
            raise InTheWay(f"{plots} is {kind}. Move it away, or give --force to replace it.")

    def _make_plots_folder(self) -> bool:
        """Returns False, with a warning, if something of the user's has the folder's name."""
        plots = self.path / PLOTS_FOLDER
        try:
            self._check_plots_folder()
        except InTheWay as error:
            self._say_kept(error)
            return False
        if self._is_not_a_folder(plots):
            plots.unlink()
        plots.mkdir(parents=True, exist_ok=True)
        return True

    @staticmethod
    def _is_not_a_folder(path: Path) -> bool:
        return path.is_symlink() or (path.exists() and not path.is_dir())

    def _say_kept(self, error: InTheWay) -> None:
        advice = "" if self.strict else " Then run `hvbench report`."
        say(f"Warning: a part of the report was not written. {error}{advice}")
