import enum
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Json, RunPath, print_json
from hvbench.errors import UserError
from hvbench.terminal import say


class Compression(enum.StrEnum):
    NONE = "none"
    FP16 = "fp16"


def predict(
    run: RunPath,
    link: Annotated[str | None, typer.Option(metavar="RATE", help="Each host's link, as in 10gbit.")] = None,
    ranks: Annotated[int | None, typer.Option(min=1, max=1024, help="Alone, it keeps the ranks per host.")] = None,
    hosts: Annotated[int | None, typer.Option(min=1, max=1024, help="Alone, it keeps the ranks per host.")] = None,
    compression: Annotated[Compression | None, typer.Option(help="Of the gradients on the wire.")] = None,
    accumulation: Annotated[int | None, typer.Option(min=1, max=65536, help="Forward passes per step.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, max=10**9, help="Of each rank: examples, or tokens.")] = None,
    no_straggler: Annotated[bool, typer.Option("--no-straggler", help="Slow ranks keep up with the others.")] = False,
    without: Annotated[
        list[str] | None, typer.Option(metavar="CAUSE", help="A cause from the report is gone, such as input.")
    ] = None,
    calibration: Annotated[
        Path | None, typer.Option(help="Predict for the cluster on which `netbench --output` wrote this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Predict step time and scaling efficiency, with a range, if something were different."""
    from hvbench.analysis import prediction
    from hvbench.analysis.measures.measured_run import UNUSED_COLUMNS, measure
    from hvbench.reports.wording.prediction import prediction_json, prediction_lines, why_not
    from hvbench.rundir.manifest import read_manifest
    from hvbench.rundir.netbench_result import NetbenchResult
    from hvbench.rundir.reader import read_run
    from hvbench.units import link_bits_per_s

    what_if = prediction.WhatIf(
        link_bits_per_s=None if link is None else link_bits_per_s(link),
        fp16=None if compression is None else compression is Compression.FP16,
        accumulation=accumulation,
        batch=batch,
        ranks=ranks,
        hosts=hosts,
        calibration=read_manifest(calibration, NetbenchResult) if calibration else None,
        no_straggler=no_straggler,
        without=tuple(without or ()),
    )
    measured = measure(read_run(run, leave_out=UNUSED_COLUMNS))
    try:
        result = prediction.predict(measured, what_if)
    except prediction.CannotPredict as error:
        raise UserError(why_not(error, what_if, measured)) from None
    if as_json:
        print_json(prediction_json(result, what_if, measured.timed.launch))
        return
    for line in prediction_lines(result, what_if, measured.timed.launch):
        say(line)
