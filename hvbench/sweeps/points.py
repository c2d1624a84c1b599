"""From a sweep's matrices to its points."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hvbench.baselines import why_no_baseline
from hvbench.config.load import Settings, flatten, load_config, read_settings
from hvbench.config.run import RunConfig
from hvbench.config.sweep import Exchange, Scaling, SweepConfig
from hvbench.errors import UserError
from hvbench.rundir.sweep import Point, digest
from hvbench.sweeps.choices import Choice, Place, combinations
from hvbench.sweeps.command_points import CommandPlanner
from hvbench.sweeps.placement import place_ranks, why_ranks_do_not_fit
from hvbench.units import host_slots, link_bits_per_s

MAX_RUNS = 10_000
# As many hosts, or slots, as any point can ask for.
_UNLIMITED = 1024
_TARGET_KEYS = ("target.validation", "target.test", "target.budget_s", "target.eval_period_s")
_SETTINGS_BY_EXCHANGE: dict[Exchange, Settings] = {
    "vanilla": {"exchange.mode": "vanilla", "exchange.compression": None},
    "wait_free": {"exchange.mode": "wait_free", "exchange.compression": None},
    "compressed": {"exchange.mode": "wait_free", "exchange.compression": "fp16"},
    "power_sgd": {"exchange.mode": "wait_free", "exchange.compression": "power_sgd"},
}


def points_of(config: SweepConfig, hosts: str | None, on_slurm: bool) -> list[Point]:
    """All points of a sweep, each once. `hosts` is the text of -H."""
    planner = _Planner(config, hosts, on_slurm)
    most_choices = MAX_RUNS // config.repeats
    choices = list(itertools.islice(planner.choices(), most_choices + 1))
    if len(choices) > most_choices:
        raise UserError(f"The matrices and repeats make more than {MAX_RUNS:,} runs. Divide the sweep.")
    # Choices that differ only in an axis that cannot matter give the same point.
    point_by_id = {point.id: point for point in map(planner.point, choices)}
    return list(point_by_id.values())


class _Planner:
    def __init__(self, config: SweepConfig, hosts: str | None, on_slurm: bool) -> None:
        self._config = config
        self._hosts = hosts
        self._on_slurm = on_slurm
        self._settings_by_workload: dict[str, Settings] = {}
        self._commands = CommandPlanner(config)

    def choices(self) -> Iterator[Choice]:
        for matrix in self._config.matrix:
            for choice in combinations(matrix):
                if not matrix.each_host:
                    yield choice
                    continue
                host_count = self._config.slurm.sample_nodes if self._on_slurm else len(self._free_slots(choice))
                for first_host in range(host_count):
                    yield dataclasses.replace(choice, first_host=first_host)

    def point(self, choice: Choice) -> Point:
        place = self._place(choice)
        if choice.matrix.command:
            return self._commands.point(choice, place)
        return self._point_of_workload(choice, place)

    def _place(self, choice: Choice) -> Place:
        slots = place_ranks(choice.ranks, self._free_slots(choice), choice.ranks_per_host, choice.matrix.spread)
        link = None if choice.link is None or choice.link == "none" else link_bits_per_s(choice.link, "link")
        partition = choice.partition or self._config.slurm.partition
        return Place(
            slots=slots,
            hosts=choice.hosts,
            ranks_per_host=choice.ranks_per_host if choice.ranks > 1 else None,
            first_host=choice.first_host,
            partition=partition if self._on_slurm else None,
            link_bits_per_s=None if len(slots) == 1 else link,
        )

    def _point_of_workload(self, choice: Choice, place: Place) -> Point:
        matrix = choice.matrix
        workload = self._workload_settings(choice.workload)
        settings = _settings_of_one_rank(choice, workload)
        alone = load_config(choice.workload, settings)
        if alone.optimizer.name == "submission" and not matrix.labels:
            raise UserError(
                "A submission chooses its own batch, so a sweep cannot scale it. Use `hvbench tune --ranks`."
            )
        settings = _as_config_reads_them(settings, alone)

        batch = choice.batch or alone.batch.size or alone.batch.tokens
        assert batch
        scaled = _scaled(alone, choice.scaling, batch, choice.ranks)
        settings |= scaled.settings
        exchange = None
        if choice.engine == "horovod" and choice.ranks > 1:
            exchange = choice.exchange or _exchange_of(alone)
            if choice.exchange:
                settings |= _SETTINGS_BY_EXCHANGE[choice.exchange]
        if choice.engine == "horovod":
            settings = {"checkpoint.only_on_stop": True} | settings

        point = Point(
            id="unnamed",
            study=matrix.name or Path(choice.workload).stem,
            workload=choice.workload,
            workload_digest=digest(workload),
            scaling=choice.scaling,
            ranks=choice.ranks,
            **place._asdict(),
            device=alone.device,
            batch=batch,
            precision=alone.precision,
            engine=choice.engine,
            exchange=exchange,
            varied=_as_config_reads_them(choice.varied, alone),
            labels=matrix.labels,
            settings=settings,
            work=scaled.work,
            unit="examples" if alone.batch.size else "target_tokens",
            obstacle=_obstacle(choice, alone, place.slots),
            chooses_rate=True,
        )
        return point.with_id()

    def _workload_settings(self, workload: str) -> Settings:
        if workload not in self._settings_by_workload:
            self._settings_by_workload[workload] = read_settings(workload)
        return self._settings_by_workload[workload]

    def _free_slots(self, choice: Choice) -> list[int]:
        """The slots of each host, from the choice's first host on. Under Slurm, the hosts' names are not used."""
        hosts = choice.hosts or self._hosts
        if hosts:
            slots = list(host_slots(hosts).values())
        elif self._on_slurm:
            slots = [self._config.slurm.slots or _UNLIMITED] * _UNLIMITED
        else:
            slots = [_UNLIMITED]
        first = (choice.first_host or 0) % len(slots)
        return slots[first:] + slots[:first]


def _settings_of_one_rank(choice: Choice, workload: Settings) -> Settings:
    """What the choice changes in the workload, before the work is divided among the ranks."""
    matrix = choice.matrix
    overruled = sorted(choice.varied.keys() & _keys_decided_by_axes(choice))
    if overruled:
        raise UserError(f"vary.{overruled[0]} would be overruled: the matrix sets it too. Keep one of them.")

    settings: Settings = {}
    if not matrix.labels:
        # Outside a tuning, a point that ended at its target would not have done the same work as the others.
        settings = {key: None for key in _TARGET_KEYS if key in workload}
    settings |= matrix.settings | choice.varied | _settings_from_axes(choice)
    if matrix.data == "synthetic":
        settings.pop("data.path", None)
    return settings


def _settings_from_axes(choice: Choice) -> Settings:
    """The config keys that the matrix gives a value under the same name."""
    values = {"steps": choice.matrix.steps, "device": choice.device, "precision": choice.precision}
    return {key: value for key, value in values.items() if value is not None}


def _keys_decided_by_axes(choice: Choice) -> set[str]:
    keys = set(_settings_from_axes(choice))
    if choice.batch:
        keys.update(["batch.size", "batch.tokens"])
    if choice.exchange:
        keys.update(_SETTINGS_BY_EXCHANGE[choice.exchange])
    return keys


def _as_config_reads_them(settings: Settings, config: RunConfig) -> Settings:
    """The settings with the values that the config made of them, so that "1" and 1 give the same point."""
    parsed = flatten(config.model_dump(mode="json"))
    return {key: parsed.get(key, value) for key, value in settings.items()}


def _obstacle(choice: Choice, alone: RunConfig, slots: list[int]) -> str | None:
    """Why the point cannot run, if that is clear already."""
    if choice.matrix.data == "required" and not alone.data.path:
        return "It needs real data. Give --data PATH."
    if not slots:
        return why_ranks_do_not_fit(choice.ranks, choice.ranks_per_host)
    if choice.engine != "horovod":
        return why_no_baseline(alone, choice.engine)
    return None


class _Scaled(NamedTuple):
    settings: Settings
    """The settings that give each rank its share."""
    work: int
    """The examples or tokens that all ranks together get through."""


def _scaled(alone: RunConfig, scaling: Scaling, batch: int, ranks: int) -> _Scaled:
    batch_key = "batch.size" if alone.batch.size else "batch.tokens"
    work_alone = alone.fixed_steps * batch * alone.batch.accumulation
    if scaling == "strong":
        return _Scaled({batch_key: math.ceil(batch / ranks)}, work_alone)
    if scaling == "strong_steps":
        return _Scaled({batch_key: batch, "steps": math.ceil(alone.steps / ranks)}, work_alone)
    return _Scaled({batch_key: batch}, work_alone * ranks)


def _exchange_of(config: RunConfig) -> Exchange:
    if config.exchange.compression == "power_sgd":
        return "power_sgd"
    return "compressed" if config.exchange.compression == "fp16" else config.exchange.mode
