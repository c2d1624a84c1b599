"""The command line and the loop that the three scripts share. They time and record nothing."""

import argparse
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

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
    score_terms: Callable[[tuple[np.ndarray, ...]], dict[str, np.ndarray]] | None = None
    """Gives `cross_entropy` and `correct` for each label of a pass, without dropout. None if it cannot validate."""
    compile_loss: Callable[[], None] | None = None
    """Fuses the loss's ops with the framework's compiler. None if the script has no such choice."""


def precision_for(config: RunConfig, group: RankGroup) -> str:
    """The precision that hvbench's own loop takes for the same config and devices."""
    if config.precision != "auto":
        return config.precision
    fast_precisions = {device.fast_precision for device in group.devices}
    return fast_precisions.pop() if len(fast_precisions) == 1 else "float32"


def parse_command_line(parser: argparse.ArgumentParser) -> tuple[RunConfig, argparse.Namespace]:
    """Adds the arguments that say what to train, and gives their config. The parser must give an `engine`."""
    parser.add_argument("preset")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--our-batches", action="store_true", help="On CPUs, passes of similar sentences.")
    parser.add_argument("--compile-loss", action="store_true", help="For DDP, with torch.compile.")
    arguments = parser.parse_args()
    if arguments.compile_loss and arguments.engine != "ddp":
        raise UserError(f"The baseline {arguments.engine} always runs as a tf.function. Leave out --compile-loss.")
    config = load_config(arguments.preset, parse_assignments(arguments.set))
    obstacle = why_no_baseline(config, arguments.engine)
    if obstacle:
        raise UserError(obstacle)
    return config, arguments


def prefetched_steps(
    config: RunConfig, dataset: Dataset, group: RankGroup, our_batches: bool
) -> Generator[Step, None, None]:
    """This rank's steps. Another thread makes each while the one before it trains."""
    in_sorted_passes = our_batches and group.device.kind == "cpu"
    steps = steps_of(config, dataset.splits["train"], group.rank, group.size, in_sorted_passes)
    with ThreadPoolExecutor(1) as loader:
        upcoming = loader.submit(next, steps, None)
        while step := upcoming.result():
            upcoming = loader.submit(next, steps, None)
            yield step


def main(engine: str, start: Callable[[RunConfig], Trainer]) -> None:
    """Trains one rank. Rank 0 prints the loss of its own examples in every step."""
    with exit_on_user_error():
        parser = argparse.ArgumentParser()
        parser.set_defaults(engine=engine)
        config, arguments = parse_command_line(parser)
        trainer = start(config)
        if arguments.compile_loss and trainer.compile_loss:
            trainer.compile_loss()
        group = trainer.group
        dataset = group.run_on_all_ranks(lambda: open_dataset(config))
        for number, step in enumerate(prefetched_steps(config, dataset, group, arguments.our_batches), start=1):
            loss = trainer.take_step(step) / step.share_of_loss_terms
            if group.is_chief:
                say(f"step {number}  loss {loss:.4g}")
