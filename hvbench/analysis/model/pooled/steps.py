"""The step model's formulas, for many setups and many candidates of the constants at once."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hvbench.analysis.model.backends import Backend, Figure
from hvbench.analysis.model.exchange import Exchange, Overlap
from hvbench.analysis.model.last_rank import accumulated_s, expected_maximum, last_rank_s
from hvbench.analysis.model.pooled.observations import Setup, Times
from hvbench.analysis.model.pooled.priors import usual_backend

Constants = Mapping[str, Figure]
"""By the names of `PRIORS`."""
# Gradients smaller than two of DDP's buckets travel in fewer messages.
_MANY_MESSAGES_BYTES = 50e6


class Scale(NamedTuple):
    """The measured figures in whose units the priors of the work are given."""

    step_s: float
    batch: float
    cores: float


@dataclass(frozen=True)
class Setups:
    """Several setups, as an array for each of their figures."""

    scale: Scale
    hosts: np.ndarray
    ranks: np.ndarray
    ranks_per_host: np.ndarray
    last_rank_deviations: np.ndarray
    relative_batch: np.ndarray
    accumulation: np.ndarray
    relative_cores: np.ndarray
    handled_share: np.ndarray
    fp16_share: np.ndarray
    collectives: np.ndarray
    may_overlap: np.ndarray
    arithmetic_s: np.ndarray
    on_cpus: Figure
    serial_share: np.ndarray
    by_host_up_to: np.ndarray

    @classmethod
    def of(cls, setups: Sequence[Setup], scale: Scale) -> Self:
        return cls(
            scale=scale,
            hosts=np.array([setup.hosts for setup in setups]),
            ranks=np.array([setup.ranks for setup in setups]),
            ranks_per_host=np.array([setup.ranks_per_host for setup in setups]),
            last_rank_deviations=np.array([expected_maximum(setup.ranks) for setup in setups]),
            relative_batch=np.array([setup.batch or scale.batch for setup in setups]) / scale.batch,
            accumulation=np.array([setup.accumulation for setup in setups]),
            relative_cores=np.array([setup.cores or scale.cores for setup in setups]) / scale.cores,
            handled_share=np.array([setup.handled_share for setup in setups]),
            fp16_share=np.array([setup.payload.fp16_share for setup in setups]),
            collectives=np.array([setup.payload.collectives for setup in setups]),
            may_overlap=np.array([setup.payload.may_overlap for setup in setups]),
            arithmetic_s=np.array([setup.payload.arithmetic_s for setup in setups]),
            on_cpus=np.array([setup.stack.device == "cpu" for setup in setups]),
            serial_share=np.array([usual_backend(setup.stack).serial_share for setup in setups]),
            by_host_up_to=np.array([setup.stack.by_host_up_to for setup in setups]),
        )


def step_times(constants: Constants, setups: Setups) -> Times:
    """The times of each setup's step. Like the constants, each has a row for each candidate."""
    work_s = setups.scale.step_s * constants["work"] * constants["batch_factor"] * constants["layout_work_factor"]
    work_s = work_s / setups.relative_cores ** constants["core_power"]
    work_s = work_s * (1 + constants["host_crowding"] * (setups.ranks_per_host - 1))
    steady_s = work_s * (1 + constants["steady_scatter"] * setups.last_rank_deviations)
    chance_s = work_s * constants["chance_scatter"] * setups.last_rank_deviations
    once_s = steady_s * constants["once_share"]
    one_pass = setups.relative_batch ** constants["batch_power"]
    slowest_rank_s = last_rank_s(steady_s, chance_s, once_s, one_pass * setups.accumulation)
    slowest_rank_s = slowest_rank_s + constants["arithmetic_factor"] * setups.arithmetic_s / setups.relative_cores

    exchange = _exchange(constants, setups)
    window_s = constants["window_share"] * accumulated_s(steady_s, once_s, one_pass)
    early_share = constants["early_share"] * setups.may_overlap
    exposed_s = exchange.exposed_s(Overlap(early_share, window_s, shares_cores=setups.on_cpus))
    return Times(slowest_rank_s + exposed_s, slowest_rank_s, exchange.seconds, exchange.software_s)


def _exchange(constants: Constants, setups: Setups) -> Exchange:
    fitted = {field.name: constants[field.name] for field in dataclasses.fields(Backend) if field.name in constants}
    backend = Backend(**fitted, serial_share=setups.serial_share, by_host_up_to=setups.by_host_up_to)
    # Libraries choose other algorithms for two hosts than for more, and those two send to each other alone.
    factor = constants["layout_exchange_factor"] * np.where(setups.hosts == 2, constants["pair_factor"], 1.0)
    crowding = 1 + constants["link_crowding"] * (setups.ranks_per_host - 1)
    congestion = 1 + constants["congestion"] * np.log2(np.maximum(setups.hosts, 2) / 2)
    factor = factor * np.where(setups.hosts > 1, crowding * congestion, 1.0)
    size_bytes = constants["gradient_bytes"] * setups.handled_share * constants["power_sgd_factor"]
    exchange = Exchange.among(setups.ranks, setups.hosts, backend, factor * size_bytes)
    messages = np.maximum(
        setups.collectives, constants["messages"] * np.minimum(1.0, size_bytes / _MANY_MESSAGES_BYTES)
    )
    latency_s = (setups.ranks > 1) * setups.collectives * constants["start_s"] + messages * exchange.latency_s
    exchange = dataclasses.replace(exchange, latency_s=factor * latency_s)
    exchange = exchange.compressed(
        byte_factor=1 - setups.fp16_share / 2,
        software_factor=1 + setups.fp16_share * (backend.fp16_software_factor - 1),
    )
    return exchange.on_a_link_of(constants["link_bits_per_s"])
