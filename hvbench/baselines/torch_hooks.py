"""DDP's own communication hooks, chosen by hvbench's `exchange` settings and set as PyTorch's manual advises."""

import math

from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, post_localSGD_hook, powerSGD_hook
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager

from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.recording.rank_group import RankGroup
from hvbench.terminal import say

# DDP rebuilds its buckets in the second step, and PowerSGD must not start before.
_LEAST_PLAIN_STEPS = 2
_MORE_THAN_ANY_MODEL_MB = 1 << 20


def plain_steps(config: RunConfig) -> int:
    """The steps before an inexact hook starts: a tenth of the run, and no fewer than the learning rate's warm-up.

    A run that measures only speed starts the hook at once, or it would time the plain exchange under the hook's name.
    """
    if config.benchmark:
        return _LEAST_PLAIN_STEPS
    return max(_LEAST_PLAIN_STEPS, config.steps // 10, getattr(config.schedule, "warmup_steps", 0))


def bucket_cap_mb(config: RunConfig) -> int | None:
    """None leaves the size of the buckets to DDP."""
    if config.exchange.compression == "power_sgd":
        # The hook starts its later allreduces from callbacks. With several buckets, ranks do so in different orders.
        return _MORE_THAN_ANY_MODEL_MB
    return None


def register(
    config: RunConfig, model: nn.parallel.DistributedDataParallel, group: RankGroup, precision: str
) -> PeriodicModelAverager | None:
    """Gives the model its hook, if any. Under local steps, the result must average the weights after each update."""
    exchange = config.exchange
    if exchange.compression == "fp16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif exchange.compression == "power_sgd":
        _register_power_sgd(config, model, group, precision)
    elif exchange.every_steps > 1:
        return _register_local_steps(config, model, group)
    return None


def _register_power_sgd(
    config: RunConfig, model: nn.parallel.DistributedDataParallel, group: RankGroup, precision: str
) -> None:
    if precision == "float16":
        raise UserError("An overflow in float16 would stay in the state of DDP's PowerSGD. Set precision=float32.")
    state = powerSGD_hook.PowerSGDState(
        process_group=None,
        matrix_approximation_rank=config.exchange.power_sgd_rank,
        start_powerSGD_iter=plain_steps(config),
        orthogonalization_epsilon=1e-8,
        random_seed=config.seed,
        batch_tensors_with_same_shape=True,
    )
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    if group.is_chief:
        say(f"DDP's PowerSGD starts after {state.start_powerSGD_iter:,} steps with the plain exchange.")


def _register_local_steps(
    config: RunConfig, model: nn.parallel.DistributedDataParallel, group: RankGroup
) -> PeriodicModelAverager:
    period = config.exchange.every_steps
    # The averager counts from 0. With this start, the ranks have the same weights after each multiple of the period.
    start = period * math.ceil(plain_steps(config) / period) - 1
    state = post_localSGD_hook.PostLocalSGDState(
        process_group=None, subgroup=None, start_localSGD_iter=start, post_local_gradient_allreduce=False
    )
    model.register_comm_hook(state, post_localSGD_hook.post_localSGD_hook)
    if group.is_chief:
        say(f"DDP's post-local SGD starts after {start:,} steps with the plain exchange.")
    return PeriodicModelAverager(period, warmup_steps=start)
