"""The command line and the loop that the three scripts share. They time and record nothing."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hvbench.baselines import why_no_baseline
from hvbench.baselines.task import Step, open_dataset, steps_of
from hvbench.config.load import load_config, parse_assignments
from hvbench.config.run import RunConfig
from hvbench.data.splits import Dataset
from hvbench.errors import UserError
from hvbench.recording.rank_group import RankGroup
from hvbench.terminal import exit_on_user_error, say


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


def parse_command_line(parser: argparse.ArgumentParser) -> tuple[RunConfig, argparse.Namespace]:
    """Adds the arguments that say what to train, and gives their config."""
    parser.add_argument("preset")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--our-batches", action="store_true", help="On CPUs, passes of similar sentences.")
    arguments = parser.parse_args()
    config = load_config(arguments.preset, parse_assignments(arguments.set))
    obstacle = why_no_baseline(config)
    if obstacle:
        raise UserError(obstacle)
    return config, arguments


def prefetched_steps(config: RunConfig, dataset: Dataset, group: RankGroup, our_batches: bool) -> Iterator[Step]:
    """This rank's steps. Another thread makes each while the one before it trains."""
    in_sorted_passes = our_batches and group.device.kind == "cpu"
    steps = steps_of(config, dataset.splits["train"], group.rank, group.size, in_sorted_passes)
    with ThreadPoolExecutor(1) as loader:
        upcoming = loader.submit(next, steps, None)
        while step := upcoming.result():
            upcoming = loader.submit(next, steps, None)
            yield step


def main(start: Callable[[RunConfig], Trainer]) -> None:
    """Trains one rank. Rank 0 prints the loss of its own examples in every step."""
    with exit_on_user_error():
        config, arguments = parse_command_line(argparse.ArgumentParser())
        trainer = start(config)
        group = trainer.group
        dataset = group.run_on_all_ranks(lambda: open_dataset(config))
        for number, step in enumerate(prefetched_steps(config, dataset, group, arguments.our_batches), start=1):
            loss = trainer.take_step(step) / step.share_of_loss_terms
            if group.is_chief:
                say(f"step {number}  loss {loss:.4g}")
