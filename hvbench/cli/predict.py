import dataclasses
import enum
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hvbench import units
from hvbench.cli import number_lists
from hvbench.cli.common import Json, print_json, progress_aside
from hvbench.cli.force import Force
from hvbench.cli.one_thread import use_one_thread_for_matrices
from hvbench.errors import UserError
from hvbench.terminal import say

if TYPE_CHECKING:
    from hvbench.analysis.studies.forecast.forecast import Forecast
    from hvbench.reports.forecast.loading import Sources
    from hvbench.rundir.points import Choice


class Compression(enum.StrEnum):
    NONE = "none"
    FP16 = "fp16"
    POWER_SGD = "power_sgd"


def _list(metavar: str, text: str) -> Any:
    return typer.Option(metavar=f"{metavar},...", help=text)


def _price(text: str) -> float:
    return units.price(text, "--price")


def predict(
    paths: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Runs, sweeps and tables of points.")],
    link: Annotated[list[str] | None, _list("RATE", "Each host's link, as in 10gbit.")] = None,
    transport: Annotated[list[str] | None, _list("tcp|rdma", "What carries the gradients between hosts.")] = None,
    ranks: Annotated[list[str] | None, _list("N", "Alone, it keeps the ranks per host.")] = None,
    hosts: Annotated[list[str] | None, _list("N", "Alone, it keeps the ranks per host.")] = None,
    batch: Annotated[list[str] | None, _list("N", "Of each rank: examples, or tokens.")] = None,
    accumulation: Annotated[list[str] | None, _list("N", "Forward passes per step.")] = None,
    at: Annotated[Path | None, typer.Option(metavar="TABLE", help="Predict for each row of this CSV file.")] = None,
    compression: Annotated[Compression | None, typer.Option(help="Of the gradients on the wire.")] = None,
    power_sgd_rank: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=256, help="Gradients travel by PowerSGD of this rank.")
    ] = None,
    every_steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1_000_000, help="Local steps: exchange after this many.")
    ] = None,
    factors: Annotated[
        bool | None, typer.Option("--factors/--no-factors", help="Matrices travel as their factors where that pays.")
    ] = None,
    no_straggler: Annotated[bool, typer.Option("--no-straggler", help="Slow ranks keep up with the others.")] = False,
    without: Annotated[
        list[str] | None, typer.Option(metavar="CAUSE", help="A cause from the report is gone, such as input.")
    ] = None,
    calibration: Annotated[
        Path | None, typer.Option(help="Predict for the cluster that `netbench --output` or nccl-tests measured.")
    ] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Give the time that this many steps take.")] = None,
    examples: Annotated[str | None, typer.Option(metavar="N", help="Give the time of this many examples.")] = None,
    price: Annotated[
        float | None,
        typer.Option("--price", parser=_price, metavar="PRICE", help="Of one host for one hour, in any currency."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Choose among sources of different jobs.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FOLDER", help="Write a report with the curves there.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Predict the step, and the time and cost to finish, with ranges, for other hardware or settings."""
    use_one_thread_for_matrices()
    from hvbench.analysis.prediction import WhatIf
    from hvbench.analysis.studies.forecast.finishing import Goal
    from hvbench.analysis.studies.forecast.forecast import Question
    from hvbench.reports.forecast.loading import load_calibration, load_sources
    from hvbench.reports.forecast.publish import answered, checked_folder, publish_forecast

    _require_a_goal_that_fits(steps, examples, price)
    _require_one_way_of_sending(compression, power_sgd_rank, every_steps)
    goal = Goal(number_lists.amount(steps, "--steps"), number_lists.amount(examples, "--examples"))
    lists = _lists(hosts, ranks, batch, accumulation, link, transport)
    choices, notes = _choices_at(at, lists) if at else _combinations(lists)
    what_if = WhatIf(
        compression=compression.value if compression else None,
        power_sgd_rank=power_sgd_rank,
        every_steps=every_steps,
        factors=factors,
        calibration=load_calibration(calibration) if calibration else None,
        no_straggler=no_straggler,
        without=tuple(without or ()),
    )
    inputs = [*paths, *(path for path in (at, calibration) if path)]
    folder = checked_folder(output, inputs, force) if output else None
    with progress_aside(as_json):
        sources = load_sources(paths, only or ())
        sources.notes += notes
        if not (at or lists or sources.run or calibration):
            choices = []
        forecast = answered(sources, Question(choices, what_if, goal if steps or examples else None, price))
        published = publish_forecast(forecast, sources, folder)
    if as_json:
        print_json(published.document)
    elif sources.run and len(choices) == 1 and not (at or steps or examples or output):
        _print_one_change(forecast, sources)
    else:
        from hvbench.cli.report import show

        show(published, as_json=False)
        if not output and len(forecast.answers) > 1:
            say("To draw the curves with their ranges, add -o FOLDER.")


def _require_a_goal_that_fits(steps: str | None, examples: str | None, price: float | None) -> None:
    from hvbench.importers.points import MAX_PRICE

    if steps and examples:
        raise UserError("Give --steps or --examples, and not both.")
    if price is not None and not 0 <= price <= MAX_PRICE:
        raise UserError(f"--price {price:g} is outside 0 to {MAX_PRICE:,.0f}.")
    if price is not None and not (steps or examples):
        raise UserError("--price needs --steps or --examples, which say how much there is to train.")


def _require_one_way_of_sending(compression: Compression | None, rank: int | None, every_steps: int | None) -> None:
    if rank and compression not in (None, Compression.POWER_SGD):
        raise UserError(f"--power-sgd-rank cannot go with --compression {compression}.")
    if (every_steps or 1) > 1 and (rank or compression is Compression.POWER_SGD):
        raise UserError("Local steps send the weights whole, so --every-steps cannot go with PowerSGD.")


def _lists(
    hosts: list[str] | None,
    ranks: list[str] | None,
    batch: list[str] | None,
    accumulation: list[str] | None,
    link: list[str] | None,
    transport: list[str] | None,
) -> dict[str, Sequence]:
    """The values of each option that was given, by the field of a choice."""
    from hvbench.analysis.model.resize import MAX_RANKS
    from hvbench.importers.points import MAX_ACCUMULATION, MAX_BATCH
    from hvbench.units import link_bits_per_s

    transports = [item.lower() for item in number_lists.items(transport, "--transport")]
    for item in transports:
        if item not in ("tcp", "rdma"):
            raise UserError(f"--transport {item[:40]} is neither tcp nor rdma.")
    lists: dict[str, Sequence] = {
        "hosts": number_lists.counts(hosts, "--hosts", MAX_RANKS),
        "ranks": number_lists.counts(ranks, "--ranks", MAX_RANKS),
        "batch": number_lists.counts(batch, "--batch", MAX_BATCH),
        "accumulation": number_lists.counts(accumulation, "--accumulation", MAX_ACCUMULATION),
        "link_bits_per_s": [link_bits_per_s(item) for item in number_lists.items(link, "--link")],
        "transport": transports,
    }
    return {field: values for field, values in lists.items() if values}


def _combinations(lists: dict[str, Sequence]) -> tuple[list["Choice"], list[str]]:
    """Every combination of the lists, with a note if some cannot be."""
    from hvbench.importers.points import MAX_ASKED_ROWS
    from hvbench.rundir.points import Choice

    count = math.prod(len(values) for values in lists.values())
    if count > MAX_ASKED_ROWS:
        raise UserError(f"The lists make {count:,} choices, and the limit is {MAX_ASKED_ROWS:,}.")
    choices = [Choice(**dict(zip(lists, values, strict=True))) for values in itertools.product(*lists.values())]
    possible = [choice for choice in choices if (choice.hosts or 0) <= (choice.ranks or math.inf)]
    if 0 < len(possible) < count:
        return possible, ["The combinations with more hosts than ranks are left out."]
    return choices, []


def _choices_at(path: Path, lists: dict[str, Sequence]) -> tuple[list["Choice"], list[str]]:
    """The rows of a table, with the notes from reading it. An option fills the cells that are empty."""
    from hvbench.importers.points import read_asked_points
    from hvbench.reports.forecast.loading import table_notes

    if {"hosts", "ranks"} & lists.keys() or any(len(values) > 1 for values in lists.values()):
        raise UserError(
            "--at gives the choices, so it cannot go with --hosts, --ranks or a list. Add rows to the table."
        )
    table = read_asked_points(path)
    choices = []
    for row in table.rows:
        defaults = {field: values[0] for field, values in lists.items() if getattr(row.choice, field) is None}
        choices.append(dataclasses.replace(row.choice, **defaults))
    return choices, table_notes(table)


def _print_one_change(forecast: "Forecast", sources: "Sources") -> None:
    from hvbench.reports.forecast.wording import assumptions, next_measurement_text
    from hvbench.reports.wording.prediction import prediction_lines

    for line in prediction_lines(forecast.answers[0].prediction) + assumptions(forecast, sources.notes):
        say(line)
    if forecast.next_measurements and forecast.next_measurements.best:
        say(f"Which measurement would narrow the range most? {next_measurement_text(forecast)}")
