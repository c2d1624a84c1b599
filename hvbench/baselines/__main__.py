"""One rank of a baseline in a sweep. Start it with `horovodrun --gloo`.

A sweep needs what `monitor` cannot see in a script: the target tokens, the precision and the data's fingerprint.
So here the script's steps are taken under hvbench's recorder. With `--validate` it races to the config's target.
"""

import argparse
import contextlib
import importlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from hvbench.baselines import MODULES
from hvbench.baselines.loop import Trainer, parse_command_line, prefetched_steps
from hvbench.baselines.task import Step, open_dataset
from hvbench.baselines.validation import Validations, require_validation
from hvbench.config.load import flatten, parse_assignments
from hvbench.config.run import RunConfig
from hvbench.host.placement import uses_tf32
from hvbench.recording.launch import recorded_launch
from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.rundir.manifest import Stated
from hvbench.terminal import Progress, exit_on_user_error
from hvbench.units import link_bits_per_s

_KEYS_FOLLOWED = ("steps", "seed", "model.", "batch.", "optimizer.", "schedule.", "data.", "monitor.")


def main() -> None:
    started_s = time.time()
    parser = argparse.ArgumentParser("python -m hvbench.baselines")
    parser.add_argument("engine", choices=MODULES)
    parser.add_argument("--run-dir", type=Path)
    parser.add_argument("--link", help="The link's rate, for the report's verdict.")
    parser.add_argument("--validate", action="store_true", help="Every eval.every_steps, until target.validation.")
    config, arguments = parse_command_line(parser)
    if arguments.validate:
        require_validation(config, arguments.engine)
    config = config.model_copy(update={"benchmark": not arguments.validate})
    trainer = importlib.import_module(MODULES[arguments.engine]).start(config)
    if arguments.compile_loss and trainer.compile_loss:
        trainer.compile_loss()
    group = trainer.group
    exchange = config.exchange
    dataset = group.run_on_all_ranks(lambda: open_dataset(config))
    with recorded_launch(
        group,
        arguments.run_dir,
        config.monitor,
        command=["python", "-m", "hvbench.baselines", *sys.argv[1:]],
        engine=arguments.engine,
        preset=arguments.preset,
        overrides=parse_assignments(arguments.set),
        config={key: value for key, value in flatten(config.model_dump()).items() if key.startswith(_KEYS_FOLLOWED)},
        data=dataset.facts,
        precision=trainer.precision,
        tf32=uses_tf32(group.devices),
        parameters=trainer.parameters,
        is_compressed=exchange.compression == "fp16",
        power_sgd_rank=exchange.power_sgd_rank if exchange.compression == "power_sgd" else None,
        exchanges_every_steps=exchange.every_steps,
        stated=Stated(link_bits_per_s=link_bits_per_s(arguments.link) if arguments.link else None),
        started_s=started_s,
    ) as recorder:
        validations = Validations(config, trainer, dataset, recorder) if arguments.validate else None
        with contextlib.closing(prefetched_steps(config, dataset, group, arguments.our_batches)) as steps:
            _record_steps(config, trainer, steps, recorder, validations)


def _record_steps(
    config: RunConfig, trainer: Trainer, steps: Iterator[Step], recorder: Recorder, validations: Validations | None
) -> None:
    group = trainer.group
    timer = recorder.step_timer()
    with Progress("step", config.steps, every_s=config.log_every_s, shown=group.is_chief) as progress:
        for number in range(1, config.steps + 1):
            timer.begin()
            timer.lap("other_s")
            step = next(steps)
            timer.lap("input_s")
            loss = trainer.take_step(step) / step.share_of_loss_terms
            timer.lap("compute_s")  # With the exchange and the update, which the framework does out of sight.
            timer.end(
                examples=step.examples,
                target_tokens=step.loss_terms if config.is_text else None,
                loss=tables.stored_loss(loss),
                learning_rate=step.learning_rate,
            )
            progress.update(number, f"loss {loss:.4g}", always_print=number in (1, config.steps))
            if validations and number % config.eval.every_steps == 0:
                if validations.validate(number):
                    return
                timer.skip_pause()


if __name__ == "__main__":
    with exit_on_user_error():
        main()
