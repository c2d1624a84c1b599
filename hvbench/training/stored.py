"""A finished run's config, for scoring and translating with it. Needs no TensorFlow."""

from hvbench.config.load import Settings, nest, overlay, validate, without_machine
from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import last_launch

_ADJUSTABLE = ("eval.", "data.", "precision", "device", "threads")


def stored_config(run: RunDirectory, overrides: Settings) -> RunConfig:
    nest(overrides)
    for key in overrides:
        if not key.startswith(_ADJUSTABLE):
            raise UserError(
                f"{key} was fixed by training. Here --set takes eval.*, data.*, precision, device and threads."
            )
    launch = last_launch(run)
    config = validate(overlay(without_machine(launch.config), overrides))
    if launch.data.synthetic and config.data.path:
        raise UserError(f"{run.path} was trained on synthetic data, so it has learnt nothing. Train it with --data.")
    return config
