"""What hvbench's speed is held against: the same models, as a competent user of each framework writes them."""

from hvbench.config.run import ExchangeConfig, RunConfig

MODULES = {
    "plain_horovod": "hvbench.baselines.horovod_keras",
    "multi_worker": "hvbench.baselines.multi_worker",
    "ddp": "hvbench.baselines.torch_ddp",
}
"""The script of each engine. `python -m` runs it as one rank, under `horovodrun --gloo`."""

_COMPRESSIONS = {
    "plain_horovod": ("none", "fp16"),
    "multi_worker": ("none",),
    "ddp": ("none", "fp16", "power_sgd"),
}


def why_no_baseline(config: RunConfig, engine: str) -> str | None:
    """Why this baseline cannot train the config, or None. One that left a setting out would be doing other work."""
    optimizer = config.optimizer
    if config.model.name not in ("transformer", "deep_mnist", "small_cnn"):
        return f"The baselines have no {config.model.name}."
    if optimizer.name != "adam" or optimizer.clip_norm:
        return "The baselines train with plain Adam. Set optimizer.name=adam and optimizer.clip_norm=none."
    return _why_not_this_exchange(config.exchange, engine)


def _why_not_this_exchange(exchange: ExchangeConfig, engine: str) -> str | None:
    compression = exchange.compression or "none"
    if compression not in _COMPRESSIONS[engine]:
        return f"The baseline {engine} has no exchange.compression={compression}. The baseline ddp has it."
    if exchange.every_steps > 1 and engine != "ddp":
        return f"The baseline {engine} takes no local steps. Set exchange.every_steps=1, or take the baseline ddp."
    if exchange.every_steps > 1 and compression != "none":
        return f"DDP's local steps have no exchange.compression={compression}. Set it to none."
    return None
