"""A finished run's config, for scoring and translating with it. Needs no TensorFlow."""

from hvbench.config.load import Settings, nest, overlay, validate, without_machine
from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_training

_ADJUSTABLE = ("eval", "precision", "kernels", "device", "threads")


def stored_config(run: RunDirectory, overrides: Settings, reads_data: bool = True) -> RunConfig:
    nest(overrides)
    adjustable = ("data", *_ADJUSTABLE) if reads_data else _ADJUSTABLE
    for key in overrides:
        if key.partition(".")[0] not in adjustable:
            raise UserError(f"{key} was fixed by training. Here --set changes only {', '.join(adjustable)}.")
    launch = last_training(run)
    # Other data must never fall back to the run's own.
    only_there: Settings = {"data.other_folders": []} if "data.path" in overrides else {}
    config = validate(overlay(without_machine(launch.config), only_there | overrides))
    if launch.synthetic_data and config.data.path:
        raise UserError(f"{run.path} was trained on synthetic data, so it has learnt nothing. Train it with --data.")
    return config
