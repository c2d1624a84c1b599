"""From a sweep's matrices to its points."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.baselines import why_no_peer
from hvbench.config.load import Settings, flatten, load_config, read_settings
from hvbench.config.run import RunConfig
from hvbench.config.sweep import Exchange, Matrix, SweepConfig
from hvbench.errors import UserError
from hvbench.rundir.sweep import Point, digest
from hvbench.units import host_slots, link_bits_per_s

MAX_RUNS = 10_000
_ANY_NUMBER = 1024
_AXES = ("workload", "scaling", "hosts", "ranks_per_host", "partition", "device", "batch", "precision", "link")
_RACE_KEYS = ("target.validation", "target.test", "target.budget_s", "target.eval_period_s")
_EXCHANGES: dict[Exchange, Settings] = {
    "vanilla": {"exchange.mode": "vanilla", "exchange.compression": None},
    "wait_free": {"exchange.mode": "wait_free", "exchange.compression": None},
    "compressed": {"exchange.mode": "wait_free", "exchange.compression": "fp16"},
}


def points_of(config: SweepConfig, hosts: str | None, on_slurm: bool) -> list[Point]:
    planner = _Planner(config, hosts, on_slurm)
    choices = (choice for matrix in config.matrix for choice in planner.choices(matrix))
    allowed = MAX_RUNS // config.repeats
    if len(taken := list(itertools.islice(choices, allowed + 1))) > allowed:
        raise UserError(f"The matrices and repeats make more than {MAX_RUNS:,} runs. Divide the sweep.")
    return list({point.id: point for point in itertools.starmap(planner.point, taken)}.values())


@dataclass(frozen=True)
class _Planner:
    config: SweepConfig
    hosts: str | None
    on_slurm: bool

    def choices(self, matrix: Matrix) -> Iterator[tuple[Matrix, dict[str, Any], Settings]]:
        names = (*_AXES, "ranks", "engine", "exchange")
        for values in itertools.product(*(getattr(matrix, name) for name in names), *matrix.vary.values()):
            choice = dict(zip(names, values, strict=False))
            varied = dict(zip(matrix.vary, values[len(names) :], strict=True))
            hosts = self.config.slurm.sample_nodes if self.on_slurm else len(self._pool(choice["hosts"]))
            for first_host in range(hosts) if matrix.each_host else [None]:
                yield matrix, choice | {"first_host": first_host}, varied

    @functools.cached_property
    def _workloads(self) -> dict[str, Settings]:
        return {name: read_settings(name) for matrix in self.config.matrix for name in matrix.workload}

    def point(self, matrix: Matrix, choice: dict[str, Any], varied: Settings) -> Point:
        workload, ranks, is_ours = self._workloads[choice["workload"]], choice["ranks"], choice["engine"] == "horovod"
        given = {"steps": matrix.steps, "device": choice["device"], "precision": choice["precision"]}
        # A point that ended at its target would not have done the same work as the others.
        settings = {key: None for key in _RACE_KEYS if key in workload and not matrix.labels}
        settings |= matrix.settings | varied | {key: value for key, value in given.items() if value}
        if overruled := sorted(varied.keys() & _decided_by_axes(matrix, choice)):
            raise UserError(f"vary.{overruled[0]} would be overruled: the matrix sets it too. Keep one of them.")
        if matrix.data == "synthetic":
            settings.pop("data.path", None)
        alone = load_config(choice["workload"], settings)
        # As the config reads them, so that "1" and 1 are one point.
        read = flatten(alone.model_dump(mode="json"))
        settings, varied = ({key: read.get(key, value) for key, value in own.items()} for own in (settings, varied))
        if alone.optimizer.name == "submission" and not matrix.labels:
            raise UserError(
                "A submission chooses its own batch, so a sweep cannot scale it. Use `hvbench tune --ranks`."
            )
        batch = choice["batch"] or alone.batch.size or alone.batch.tokens
        assert batch
        scaled, work = _scaled(alone, choice["scaling"], batch, ranks)
        exchange = (choice["exchange"] or _exchange_of(alone)) if is_ours and ranks > 1 else None
        settings |= scaled | (_EXCHANGES[exchange] if exchange and choice["exchange"] else {})
        slots, obstacle = self._place(choice, matrix.spread)
        if matrix.data == "required" and not alone.data.path:
            obstacle = "It needs real data. Give --data PATH."
        link = None if choice["link"] in (None, "none") else link_bits_per_s(choice["link"], "link")
        return Point(
            id="unnamed",
            study=matrix.name or Path(choice["workload"]).stem,
            workload_digest=digest(workload),
            slots=slots,
            ranks_per_host=choice["ranks_per_host"] if ranks > 1 else None,
            partition=(choice["partition"] or self.config.slurm.partition) if self.on_slurm else None,
            device=alone.device,
            batch=batch,
            precision=alone.precision,
            exchange=exchange,
            link_bits_per_s=None if len(slots) == 1 else link,
            varied=varied,
            labels=matrix.labels,
            settings=({"checkpoint.only_on_stop": True} if is_ours else {}) | settings,
            work=work,
            chooses_rate=True,
            unit="examples" if alone.batch.size else "target_tokens",
            obstacle=obstacle or (None if is_ours else why_no_peer(alone)),
            **{name: choice[name] for name in ("workload", "scaling", "ranks", "hosts", "first_host", "engine")},
        ).with_id()

    def _pool(self, own_hosts: str | None) -> list[int]:
        """The slots of each host. Under Slurm a list of hosts gives only these; the names are the allocation's."""
        if hosts := own_hosts or self.hosts:
            return list(host_slots(hosts).values())
        return [self.config.slurm.slots or _ANY_NUMBER] * _ANY_NUMBER if self.on_slurm else [_ANY_NUMBER]

    def _place(self, choice: dict[str, Any], spread: bool) -> tuple[list[int], str | None]:
        pool, ranks, each = self._pool(choice["hosts"]), choice["ranks"], choice["ranks_per_host"]
        first = (choice["first_host"] or 0) % len(pool)
        pool, slots = pool[first:] + pool[:first], list[int]()
        for free in _dealt(pool, ranks) if spread and not each else pool:
            wanted = min(ranks - sum(slots), each or free)
            if not wanted or wanted > free:
                break
            slots.append(wanted)
        if sum(slots) == ranks:
            return slots, None
        needs = f"{math.ceil(ranks / each)} hosts with {units.counted(each, 'slot')} each" if each else f"{ranks} slots"
        return [], f"It needs {needs}. Give them with -H, or use --slurm."


def _decided_by_axes(matrix: Matrix, choice: dict[str, Any]) -> set[str]:
    keys = {key for key in ("device", "precision") if choice[key]} | ({"steps"} if matrix.steps else set())
    keys |= {"batch.size", "batch.tokens"} if choice["batch"] else set()
    return keys | (_EXCHANGES[choice["exchange"]].keys() if choice["exchange"] else set())


def _dealt(pool: list[int], ranks: int) -> list[int]:
    """Each host's share when the ranks go to the hosts in turn."""
    turns = (host for turn in range(max(pool)) for host, free in enumerate(pool) if turn < free)
    return list(Counter(itertools.islice(turns, ranks)).values())


def _scaled(alone: RunConfig, scaling: str, batch: int, ranks: int) -> tuple[Settings, int]:
    """The settings of each rank's share, and the work that all do together."""
    key, work = (
        "batch.size" if alone.batch.size else "batch.tokens",
        alone.fixed_steps * batch * alone.batch.accumulation,
    )
    if scaling == "strong":
        return {key: math.ceil(batch / ranks)}, work
    if scaling == "strong_steps":
        return {key: batch, "steps": math.ceil(alone.steps / ranks)}, work
    return {key: batch}, work * ranks


def _exchange_of(config: RunConfig) -> Exchange:
    return "compressed" if config.exchange.compression == "fp16" else config.exchange.mode
