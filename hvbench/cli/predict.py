import enum
from pathlib import Path
from typing import Annotated

import typer

from hvbench import units
from hvbench.cli.common import Json, RunPath, print_json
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
    calibration: Annotated[
        Path | None, typer.Option(help="Predict for the cluster on which `netbench --output` wrote this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Predict step time and scaling efficiency, with a range, if something were different."""
    from hvbench.analysis import prediction
    from hvbench.analysis.findings import UNUSED_COLUMNS, study_of
    from hvbench.rundir.manifest import read_manifest
    from hvbench.rundir.netbench_result import NetbenchResult
    from hvbench.rundir.reader import read_run
    from hvbench.units import link_bits_per_s

    rate = None if link is None else link_bits_per_s(link)
    measured = read_manifest(calibration, NetbenchResult) if calibration else None
    fp16 = None if compression is None else compression == "fp16"
    what_if = prediction.WhatIf(rate, fp16, accumulation, no_straggler, ranks, hosts, measured, batch)
    result = prediction.predict(study_of(read_run(run, leave_out=UNUSED_COLUMNS)), what_if)
    if as_json:
        print_json(result)
        return
    step, low, high, work, exchange, now = (
        units.duration(result[f"{key}_s"]) for key in ("step", "low", "high", "work", "exchange", "measured_step")
    )
    efficiency = (units.percent(result[f"scaling_efficiency{end}"]) for end in ("", "_low", "_high"))
    over = (
        f", with links of {units.bit_rate(result['link_bits_per_s'] / 8)}"
        if (result["link_bits_per_s"] or 0) > 0
        else ""
    )
    place = f"{units.counted(result['ranks'], 'rank')} on {units.counted(result['hosts'], 'host')}{over}"
    say(f"{'Extrapolated to' if result['extrapolation'] else 'Predicted for'} {place}:")
    say(f"  Step time           {step} ({low} to {high}): {work} of work and {exchange} of exchange")
    say(f"  Throughput          {units.figure(result['speedup'])} times the run's, whose step took {now}")
    say("  Scaling efficiency  {} ({} to {})".format(*efficiency))
    for assumption in result["assumptions"]:
        say(assumption)
