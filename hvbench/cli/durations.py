"""Options that take a time, in seconds or with a unit."""

import math
from typing import Any

import typer

from hvbench import units
from hvbench.errors import UserError


def seconds_option(flag: str, text: str, least_s: float = -math.inf, most_s: float = math.inf) -> Any:
    def parse(value: object) -> float:
        time_s = units.seconds(str(value), flag)
        if time_s < least_s:
            raise UserError(f"{flag} {value} is too short. The least is {least_s:g} s.")
        if time_s > most_s:
            raise UserError(f"{flag} {value} is too long. The most is {most_s:,.0f} s.")
        return time_s

    return typer.Option(flag, parser=parse, metavar="SECONDS", help=text)
