"""The words for a throttled GPU."""

from hvbench.analysis.causes.gpu_throttle import Throttled
from hvbench.analysis.measures.gpus import ThrottleReason
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.gpus import throttle_reason


def throttled(facts: Throttled, scene: Scene) -> Words:
    gpu = facts.gpu
    reasons = " and ".join(map(throttle_reason, gpu.throttled_by))
    evidence = f"GPU {gpu.index} on {gpu.host} was slowed by {reasons} {facts.share:.0%} of the time"
    if gpu.throttled_clock_mhz:
        evidence += f", to {gpu.throttled_clock_mhz:,.0f} MHz"
        if gpu.max_sm_clock_mhz:
            evidence += f" of {gpu.max_sm_clock_mhz:,.0f}"
    evidence += "."
    if facts.cost_is_a_bound:
        evidence += " Its clock was not read, so the cost given is the most that it could be."
    suspect = "power limit" if gpu.throttled_by == [ThrottleReason.POWER_LIMIT] else "cooling and power cables"
    mending = f"Check its {suspect}: `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER -i {gpu.index}` on {gpu.host}."
    return Words(evidence, mending)
