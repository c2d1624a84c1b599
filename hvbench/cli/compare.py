from pathlib import Path
from typing import Annotated, Any

import typer

from hvbench import units
from hvbench.cli.common import Json, print_json
from hvbench.errors import RunFailed, UserError
from hvbench.terminal import print_table, say


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="The first is the baseline.")],
    max_slowdown: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if a run's whole interval is this much slower, as in 5%."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare the speed of runs, with 95% intervals, and list the settings that differ."""
    from hvbench.analysis.studies import comparison
    from hvbench.rundir import tables
    from hvbench.rundir.reader import read_run
    from hvbench.units import share

    if len(runs) < 2:
        raise UserError("compare needs two runs or more. The first is the baseline.")
    allowed = None if max_slowdown is None else share(max_slowdown, "--max-slowdown")
    result = comparison.compare([read_run(run, only=[tables.STEPS]) for run in runs], confidence=0.95)
    for row in result["runs"]:
        row["regression"] = None if allowed is None or row["ratio"] is None else row["ratio_high"] < 1 - allowed
    (print_json if as_json else _print_comparison)(result)
    if failed := [row["path"] for row in result["runs"] if row["regression"]]:
        raise RunFailed(f"More than {100 * (allowed or 0):g}% slower than {runs[0]}: {', '.join(failed)}.")


def _print_comparison(result: dict[str, Any]) -> None:
    def change(row: dict[str, Any]) -> str:
        ratios = (row[key] - 1 for key in ("ratio", "ratio_low", "ratio_high"))
        return "" if row["ratio"] is None else "{:+.1%} ({:+.1%} to {:+.1%})".format(*ratios)

    rows = (
        [
            row["path"],
            units.duration(row["step_s"]),
            "{} ({} to {})".format(*(units.figure(row[key]) for key in ("speed", "speed_low", "speed_high"))),
            change(row),
            row["verdict"].replace("_", " "),
            f"{row['timed_steps']:,} ({row['independent_steps']:,})",
        ]
        for row in result["runs"]
    )
    unit = result["unit"].replace("_per_s", "/s").replace("_", " ").capitalize()
    print_table(["Run", "Step", unit, "Change in speed", "Verdict", "Steps (independent)"], rows)
    say("\nIntervals are 95%. They cover the variation within each run, not that from one launch to the next.")
    if any(row["synthetic_data"] for row in result["runs"]):
        say("Synthetic data was used: timing is valid, quality is not.")
    if not result["differences"]:
        say("No setting differs.")
        return
    say()
    settings = ([row["key"], *("" if v is None else str(v) for v in row["values"])] for row in result["differences"])
    print_table(["Differs in", *(row["path"] for row in result["runs"])], settings)
