"""What `hvbench predict --json` prints. docs/predict.md lists the keys."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hvbench.analysis.model.step_model import Range
from hvbench.analysis.studies.forecast.forecast import Answer, Forecast
from hvbench.analysis.studies.forecast.next_measurement import Measurement
from hvbench.reports.forecast.wording import assumptions, next_measurement_text


def forecast_json(forecast: Forecast, notes: Sequence[str]) -> dict[str, Any]:
    """The keys of a single point also stand at the top."""
    points = [_point(answer) for answer in forecast.answers]
    return {
        "kind": "prediction",
        "measured_points": len(forecast.pool.points),
        **(points[0] if len(points) == 1 else {}),
        "points": points,
        "next_measurement": _next_measurement(forecast),
        "misfits": [
            misfit.point.place._asdict() | {"step_s": misfit.point.times.step_s, "fitted_s": misfit.fitted_s}
            for misfit in forecast.misfits
        ],
        "assumptions": assumptions(forecast, notes),
    }


def _point(answer: Answer) -> dict[str, Any]:
    setup = answer.setup
    finish = answer.finish
    prediction = dataclasses.asdict(answer.prediction)
    del prediction["assumptions"]
    return {
        "name": answer.name,
        "hosts": setup.hosts,
        "ranks": setup.ranks,
        "batch": setup.batch,
        "accumulation": setup.accumulation,
        "gradient_bytes": setup.gradient_bytes,
        "exchanged_bytes": setup.exchanged_bytes,
        "power_sgd_rank": setup.sending.power_sgd_rank,
        "every_steps": setup.sending.every_steps,
        **prediction,
        "examples_per_s": answer.examples_per_s,
        "steps": finish.steps if finish else None,
        **_with_ends("time{}_s", finish.time_s if finish else None),
        "host_hours": finish.host_hours if finish else None,
        "price_per_host_hour": answer.price_per_host_hour,
        **_with_ends("cost{}", finish.cost if finish else None),
        "unbeaten": answer.is_unbeaten,
    }


def _with_ends(key: str, figure: Range | None) -> dict[str, float | None]:
    low, likely, high = figure or (None, None, None)
    return {key.format(""): likely, key.format("_low"): low, key.format("_high"): high}


def _next_measurement(forecast: Forecast) -> dict[str, Any] | None:
    found = forecast.next_measurements
    if found is None or found.best is None:
        return None
    at_hand = _measurement(forecast, found.at_hand) if found.at_hand else None
    return _measurement(forecast, found.best) | {"at_hand": at_hand, "summary": next_measurement_text(forecast)}


def _measurement(forecast: Forecast, measurement: Measurement) -> dict[str, Any]:
    setup = measurement.setup
    return {
        "hosts": setup.hosts,
        "ranks": setup.ranks,
        "batch": setup.batch,
        "accumulation": setup.accumulation,
        "link_bits_per_s": setup.link_bits_per_s if setup.hosts > 1 else None,
        "transport": setup.stack.transport if setup.hosts > 1 else None,
        "narrowing": None if forecast.run else measurement.narrowing,
    }
