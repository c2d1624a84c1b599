"""Every cause of slowness. Each is a function from evidence to a suspicion, or to None if it sees no sign of it."""

import pkgutil
from collections.abc import Callable

from hvbench.analysis.causes.finding import Suspicion
from hvbench.analysis.evidence.evidence import Evidence

Cause = Callable[[Evidence], Suspicion | None]


def _causes(*names: str) -> list[Cause]:
    """The functions with these names, each written as `module:function` within this package."""
    return [pkgutil.resolve_name(f"{__package__}.{name}") for name in names]


CAUSES = _causes(
    "slow_input:suspect",
    "user_code:suspect",
    "garbage_collection:suspect",
    "recompilation:suspect",
    "host:suspect",
    "gpu_throttle:suspect",
    "cpu_contention:suspect",
    "straggler:suspect",
    "uneven_work:suspect",
    "exchange:suspect",
)
"""These are given each steady stretch of the run, which has at least one step."""

CAUSES_OF_THE_WHOLE_RUN = _causes(
    "saving:suspect",
    "stalls:suspect",
    "samples_only:full_link",
    "samples_only:hosts_add_time",
    "samples_only:throttled_gpu",
    "samples_only:waiting",
)
"""These are given the whole run, which may have no steps. Of two whose cost is not measured, the first is named."""
