"""Each constant of the step model: its usual value, how far it may be from that, and which setups share it.

docs/step-model.md says where the values come from.
"""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.model.backends import USUALLY_RDMA_BITS_PER_S, Backend, Stack
from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.model.resize import ASSUMED_LINK_BITS_PER_S
from hvbench.analysis.model.terms import ASSUMED_EARLY_SHARE

USUAL_GRADIENT_BYTES = 100e6
# Sizes that differ by less than about a sixth share their own factor.
_SIZES_PER_DOUBLING = 4


@dataclass(frozen=True)
class Prior:
    usual: float | Callable[[Setup], float]
    doubt: float
    """The factor by which one standard deviation moves the value, or the odds of a share."""
    key: Callable[[Setup], Hashable] = lambda setup: ()
    """Setups with equal keys share the constant."""
    stated: Callable[[Setup], float | None] = lambda setup: None
    """The value, where a setup states it."""
    is_share: bool = False
    has_long_tails: bool = False
    is_scatter: bool = False
    """Whether this is a factor for what the formulas miss. How far such factors scatter is itself fitted."""

    def value(self, usual: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        if self.has_long_tails:
            deviations = np.sinh(deviations.clip(-4, 4))
        factor = np.exp(math.log(self.doubt) * deviations.clip(-12, 12))
        if self.is_share:
            return usual * factor / (1 - usual + usual * factor)
        return usual * factor


@functools.cache
def usual_backend(stack: Stack) -> Backend:
    return Backend.of(stack)


def _size(count: float | None) -> int:
    return round(_SIZES_PER_DOUBLING * math.log2(count or 1))


def _library(setup: Setup) -> Hashable:
    return setup.stack.is_nccl or setup.stack.collectives


def _cluster(setup: Setup) -> Hashable:
    return _library(setup), setup.is_calibrated


def _inside(setup: Setup) -> Hashable:
    return _cluster(setup), bool(setup.stack.has_nvlink)


def _across(setup: Setup) -> Hashable:
    return _cluster(setup), setup.hosts > 1 and setup.stack.transport


def _layout(setup: Setup) -> Hashable:
    return _size(setup.hosts), _size(setup.ranks_per_host)


def _usual_link(setup: Setup) -> float:
    return USUALLY_RDMA_BITS_PER_S if setup.stack.transport == "rdma" else ASSUMED_LINK_BITS_PER_S


def _on_cpus(on_cpus: float, on_gpus: float) -> Callable[[Setup], float]:
    return lambda setup: on_cpus if setup.stack.device == "cpu" else on_gpus


PRIORS = {
    # A rank's work, in units of the fastest measured step and for the middle one of the measured batches.
    "work": Prior(0.8, 4.0),
    "once_share": Prior(0.15, 3.5, is_share=True),
    "batch_power": Prior(1.0, 1.05),
    "core_power": Prior(0.85, 2.5, is_share=True),
    "batch_factor": Prior(1.0, 1.04, key=lambda setup: _size(setup.batch), is_scatter=True),
    # Waiting for the last rank, as shares of the work.
    "steady_scatter": Prior(0.015, 3.0),
    "chance_scatter": Prior(0.015, 3.0),
    "host_crowding": Prior(_on_cpus(0.03, 0.007), 3.5),
    "layout_work_factor": Prior(1.0, 1.02, key=_layout, is_scatter=True),
    # The gradients.
    "gradient_bytes": Prior(USUAL_GRADIENT_BYTES, 6.0, stated=lambda setup: setup.gradient_bytes),
    "messages": Prior(lambda setup: 25.0 if setup.stack.is_nccl else 2.0, 3.5, key=_library),
    "start_s": Prior(lambda setup: 2e-4 if setup.stack.is_nccl else 2e-3, 4.0, key=_library),
    "early_share": Prior(ASSUMED_EARLY_SHARE, 2.5, is_share=True, stated=lambda setup: setup.early_share),
    "window_share": Prior(0.5, 1.8, is_share=True),
    "fp16_software_factor": Prior(lambda setup: usual_backend(setup.stack).fp16_software_factor, 1.6, key=_library),
    "power_sgd_factor": Prior(1.0, 2.0, stated=lambda setup: None if setup.payload.size_is_assumed else 1.0),
    "arithmetic_factor": Prior(1.0, 2.0),
    # Inside a host.
    "inside_s_per_byte": Prior(lambda setup: usual_backend(setup.stack).inside_s_per_byte, 2.5, key=_inside),
    "inside_hop_s": Prior(lambda setup: usual_backend(setup.stack).inside_hop_s, 2.5, key=_inside),
    # Between hosts.
    "link_bits_per_s": Prior(
        _usual_link,
        3.0,
        key=lambda setup: (setup.is_calibrated, _usual_link(setup)),
        stated=lambda setup: setup.link_bits_per_s,
    ),
    "payload_share": Prior(lambda setup: usual_backend(setup.stack).payload_share, 2.5, key=_across, is_share=True),
    "across_s_per_byte": Prior(lambda setup: usual_backend(setup.stack).across_s_per_byte, 2.5, key=_across),
    "across_hop_s": Prior(lambda setup: usual_backend(setup.stack).across_hop_s, 2.5, key=_across),
    "tree_share": Prior(lambda setup: usual_backend(setup.stack).tree_share, 4.0, key=_library, is_share=True),
    "link_crowding": Prior(0.03, 3.0, key=_cluster),
    "congestion": Prior(0.05, 2.0, key=_cluster),
    "pair_factor": Prior(1.0, 1.12, key=_cluster, has_long_tails=True),
    "layout_exchange_factor": Prior(1.0, 1.07, key=lambda setup: (_across(setup), _layout(setup)), is_scatter=True),
}
