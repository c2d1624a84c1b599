"""The causes of slowness. Each is a function from the evidence to the time that it costs a step."""

from collections.abc import Callable

from hvbench.analysis.evidence import Evidence
from hvbench.analysis.suspects.exchange import exchange
from hvbench.analysis.suspects.finding import Finding
from hvbench.analysis.suspects.slow_ranks import cpu_contention, gpu_throttle, straggler
from hvbench.analysis.suspects.storage import saving, slow_input
from hvbench.analysis.suspects.user_code import user_code

SUSPECTS: tuple[Callable[[Evidence], Finding | None], ...] = (
    slow_input,
    user_code,
    gpu_throttle,
    cpu_contention,
    straggler,
    exchange,
    saving,
)


def findings_on(evidence: Evidence) -> list[Finding]:
    """The dearest first."""
    found = (suspect(evidence) for suspect in SUSPECTS)
    return sorted((finding for finding in found if finding and finding.cost_s > 0), key=lambda finding: -finding.cost_s)
