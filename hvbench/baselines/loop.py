"""Feeds a baseline its steps, and records them as an ordinary run."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hvbench.baselines.task import Step, open_dataset, steps_of
from hvbench.config.load import flatten
from hvbench.config.run import RunConfig
from hvbench.host.placement import uses_tf32
from hvbench.probe.step_timer import StepTimer
from hvbench.recording.launch import recorded_launch
from hvbench.recording.rank_group import RankGroup
from hvbench.rundir import tables
from hvbench.terminal import Progress

_KEYS_FOLLOWED = ("steps", "seed", "model.", "batch.", "optimizer.", "schedule.", "data.", "monitor.")


@dataclass(frozen=True)
class Trainer:
    """A model in another framework, ready to take steps."""

    group: RankGroup
    precision: str
    parameters: int
    take_step: Callable[[Step], float]
    """Gives this rank's share of the step's mean loss."""


def precision_for(config: RunConfig, group: RankGroup) -> str:
    """The precision that hvbench's own loop takes for the same config and devices."""
    if config.precision != "auto":
        return config.precision
    fast_precisions = {device.fast_precision for device in group.devices}
    return fast_precisions.pop() if len(fast_precisions) == 1 else "float32"


def train(config: RunConfig, trainer: Trainer, run_dir: Path | None, our_batches: bool, **facts: Any) -> None:
    """`facts` go into the launch's manifest. With `our_batches`, a CPU gets the passes that hvbench would make."""
    group = trainer.group
    dataset = group.run_on_all_ranks(lambda: open_dataset(config))
    in_sorted_passes = our_batches and group.device.kind == "cpu"
    steps = steps_of(config, dataset.splits["train"], group.rank, group.size, in_sorted_passes)
    followed = {key: value for key, value in flatten(config.model_dump()).items() if key.startswith(_KEYS_FOLLOWED)}
    facts |= {
        "config": followed,
        "data": dataset.facts,
        "precision": trainer.precision,
        "tf32": uses_tf32(group.devices),
    }
    with (
        recorded_launch(group, run_dir, config.monitor, parameters=trainer.parameters, **facts) as recorder,
        Progress("step", config.steps, every_s=config.log_every_s, shown=group.is_chief) as progress,
        ThreadPoolExecutor(1) as loader,
    ):
        upcoming = loader.submit(next, steps, None)
        timer = StepTimer(
            now_s=recorder.clock.now_s,
            write_row=functools.partial(recorder.record, tables.STEPS),
            sample_hosts=recorder.sample_now,
            rank=group.rank,
            ranks=group.size,
        )
        for number in range(config.steps):
            timer.begin()
            timer.lap("other_s")
            step = upcoming.result()
            upcoming = loader.submit(next, steps, None)
            assert step
            timer.lap("input_s")
            loss = trainer.take_step(step) * step.global_loss_terms / step.loss_terms
            timer.lap("compute_s")  # With the exchange and the update, which the framework does out of sight.
            timer.end(
                examples=step.examples,
                target_tokens=step.loss_terms if config.is_text else None,
                loss=tables.stored_loss(loss),
                learning_rate=step.learning_rate,
            )
            progress.update(number + 1, f"loss {loss:.4g}", always_print=number in (0, config.steps - 1))
        recorder.sample_now()
