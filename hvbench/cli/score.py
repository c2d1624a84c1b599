from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Json, progress_aside
from hvbench.cli.force import Force
from hvbench.cli.report import show
from hvbench.errors import UserError


def score(
    folders: Annotated[list[Path], typer.Argument(metavar="TUNING...", help="Directories of `tune`, or their folder.")],
    out: Annotated[
        Path | None, typer.Option(help="Where to write the report. Default: into TUNING, if there is only one.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Rank tuned algorithms by their time to target: performance profiles, benchmark scores and a leaderboard."""
    from hvbench.reports.report_files import ReportFolder
    from hvbench.reports.tuning.publish import publish_tunings
    from hvbench.rundir.sweep import SweepDirectory, sweeps_in

    tunings: dict[Path, SweepDirectory] = {}
    for folder in folders:
        found = [sweep for sweep in sweeps_in(folder.resolve()) if sweep.is_tuning]
        if not found:
            raise UserError(f"{folder} holds no tuning. `hvbench tune` makes one.")
        for tuning in found:
            tunings[tuning.path] = tuning
    if out:
        out.mkdir(parents=True, exist_ok=True)
    elif len(folders) == 1:
        out = folders[0]
    report_folder = ReportFolder(out, force, tuple(tunings), strict=True) if out else None
    with progress_aside(as_json):
        published = publish_tunings(report_folder, list(tunings.values()))
    show(published, as_json)
