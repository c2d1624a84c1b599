"""What hvbench's speed is held against: the same models, as a competent user of each framework writes them."""

from hvbench.config.run import RunConfig

MODULES = {
    "plain_horovod": "hvbench.baselines.horovod_keras",
    "multi_worker": "hvbench.baselines.multi_worker",
    "ddp": "hvbench.baselines.torch_ddp",
}
"""The script of each engine. `python -m` runs it as one rank, under `horovodrun --gloo`."""


def why_no_baseline(config: RunConfig) -> str | None:
    """Why the baselines cannot train this config, or None. One that left a setting out would be doing other work."""
    optimizer = config.optimizer
    if config.model.name not in ("transformer", "deep_mnist", "small_cnn"):
        return f"The baselines have no {config.model.name}."
    if optimizer.name != "adam" or optimizer.clip_norm:
        return "The baselines train with plain Adam. Set optimizer.name=adam and optimizer.clip_norm=none."
    return None
