"""The words for a throttled GPU."""

from hvbench.analysis.causes.gpu_throttle import Throttled
from hvbench.analysis.evidence.gpu_state import of_the_job
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.measures.throttling import FAULTS, ThrottleReason
from hvbench.reports.wording.causes.words import Scene, Words
from hvbench.reports.wording.gpu_state import often_throttled
from hvbench.reports.wording.gpus import throttle_reason
from hvbench.reports.wording.phrases import sentences
from hvbench.terminal import shell_words


def throttled(facts: Throttled, scene: Scene) -> Words:
    gpu = facts.gpu
    reasons = " and ".join(map(throttle_reason, gpu.throttled_by))
    slowed = f"GPU {gpu.index} on {gpu.host} was slowed by {reasons} {facts.share:.0%} of the time{_clocks(gpu)}."
    count = len(often_throttled(scene.measured.gpus))
    if count < 2:
        return Words(sentences(slowed, _limit(gpu), _bound(facts)), _mending(gpu))
    how_many = f"{count:,} of the job's {len(of_the_job(scene.measured.gpus)):,} GPUs were throttled."
    return Words(
        sentences(slowed, _limit(gpu), how_many, _bound(facts)), f"{_mending(gpu)} Do the same for the others."
    )


def _clocks(gpu: GpuUse) -> str:
    if not gpu.throttled_clock_mhz:
        return ""
    text = f", to {gpu.throttled_clock_mhz:,.0f} MHz"
    if gpu.healthy_clock_mhz:
        return f"{text}, where healthy GPUs of the job work at {gpu.healthy_clock_mhz:,.0f}"
    if gpu.max_sm_clock_mhz:
        return f"{text} of {gpu.max_sm_clock_mhz:,.0f}"
    return text


def _limit(gpu: GpuUse) -> str:
    if ThrottleReason.POWER_LIMIT not in gpu.throttled_by or not gpu.power_limit_w:
        return ""
    limit = f"The limit is {gpu.power_limit_w:.0f} W"
    if not gpu.default_power_limit_w:
        under_others = ", under that of other GPUs" if gpu.low_clocks.limit_is_lowered else ""
        return f"{limit}{under_others}; the stock limit was not recorded."
    if gpu.low_clocks.limit_is_lowered:
        return f"{limit}, lowered from the stock {gpu.default_power_limit_w:.0f} W."
    return f"{limit} and has not been lowered, so look at the card itself."


def _bound(facts: Throttled) -> str:
    if not facts.cost_is_a_bound:
        return ""
    lack = "Its clock was not read" if facts.gpu.throttled_clock_mhz is None else "No GPU of the job ran freely"
    return f"{lack}, so the cost given is the most that it could be."


def _mending(gpu: GpuUse) -> str:
    # Within a job or a container, GPUs are numbered from 0 whichever they are. The UUID holds for the host's owner too.
    smi = ("nvidia-smi", "-i", gpu.uuid or gpu.index)
    query = shell_words(*smi, "-q", "-d", "PERFORMANCE,CLOCK,TEMPERATURE,POWER")
    if not set(gpu.throttled_by).isdisjoint(FAULTS):
        return f"Check its cooling and power cables: `{query}` on {gpu.host}."
    if ThrottleReason.POWER_LIMIT in gpu.throttled_by and gpu.low_clocks.limit_is_lowered and gpu.default_power_limit_w:
        command = shell_words(*smi, "-pl", f"{gpu.default_power_limit_w:.0f}")
        return f"Have its power limit put back, if the host's supply allows that: `{command}` as root on {gpu.host}."
    if ThrottleReason.POWER_LIMIT in gpu.throttled_by:
        return f"Check its power limit and its cooling: `{query}` on {gpu.host}."
    if ThrottleReason.SET_CLOCKS in gpu.throttled_by:
        command = shell_words(*smi, "-rgc")
        return f"Have its clocks reset: `{command}` as root on {gpu.host}, or `-rac` for application clocks."
    return f"Find what holds its clock down: `{query}` on {gpu.host}."
