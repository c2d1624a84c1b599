"""Feeds a peer its steps, and records them as an ordinary run."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hvbench.baselines.task import Step, open_dataset, steps_of
from hvbench.config.load import flatten
from hvbench.config.run import RunConfig
from hvbench.host.placement import uses_tf32
from hvbench.recording.launch import recorded_launch
from hvbench.recording.rank_group import RankGroup
from hvbench.recording.stopwatch import Stopwatch
from hvbench.rundir import tables
from hvbench.terminal import Progress

_KEYS_FOLLOWED = ("steps", "seed", "model.", "batch.", "optimizer.", "schedule.", "data.", "monitor.")


@dataclass(frozen=True)
class Trainer:
    peers: RankGroup
    precision: str
    parameters: int
    take_step: Callable[[Step], float]
    """Gives this rank's share of the step's mean loss."""


def precision_for(config: RunConfig, peers: RankGroup) -> str:
    """What hvbench's own loop takes for the same config and devices."""
    if config.precision != "auto":
        return config.precision
    fast_precisions = {device.fast_precision for device in peers.devices}
    return fast_precisions.pop() if len(fast_precisions) == 1 else "float32"


def train(config: RunConfig, trainer: Trainer, run_dir: Path | None, our_batches: bool, **facts: Any) -> None:
    peers = trainer.peers
    dataset = peers.run_on_all_ranks(lambda: open_dataset(config))
    steps = steps_of(
        config, dataset.splits["train"], peers.rank, peers.size, our_batches and peers.device.kind == "cpu"
    )
    followed = {key: value for key, value in flatten(config.model_dump()).items() if key.startswith(_KEYS_FOLLOWED)}
    facts |= {
        "config": followed,
        "data": dataset.facts,
        "precision": trainer.precision,
        "tf32": uses_tf32(peers.devices),
    }
    with (
        recorded_launch(peers, run_dir, config.monitor, parameters=trainer.parameters, **facts) as recorder,
        Progress("step", config.steps, every_s=config.log_every_s, shown=peers.is_chief) as progress,
        ThreadPoolExecutor(1) as loader,
    ):
        upcoming, started_s = loader.submit(next, steps, None), recorder.clock.now_s()
        for number in range(config.steps):
            watch = Stopwatch(recorder.clock.now_s, started_s)
            watch.lap("other_s")
            step, upcoming = upcoming.result(), loader.submit(next, steps, None)
            assert step
            watch.lap("input_s")
            loss = trainer.take_step(step) * step.global_loss_terms / step.loss_terms
            started_s = watch.lap("compute_s")
            # With other ranks, the exchange is somewhere inside the step, where we cannot see it.
            phases = {"wait_s": 0.0, "update_s": 0.0} if peers.size == 1 else {"compute_s": None, "compute_cpu_s": None}
            work = {"examples": step.examples, "target_tokens": step.loss_terms if config.is_text else None}
            learnt = {"loss": tables.stored_loss(loss), "learning_rate": step.learning_rate}
            recorder.record(tables.STEPS, {"step": number, "rank": peers.rank, **watch.row, **phases, **work, **learnt})
            if number < tables.MAX_WARMUP_STEPS or number + 1 == config.steps:
                recorder.sample_now()
            progress.update(number + 1, f"loss {loss:.4g}", always_print=number in (0, config.steps - 1))
