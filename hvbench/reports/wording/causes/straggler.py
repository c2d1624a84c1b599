"""The words for ranks that the others wait for."""

from typing import assert_never

from hvbench import units
from hvbench.analysis.causes import straggler_reasons as reasons
from hvbench.analysis.causes.straggler import Straggler
from hvbench.reports.wording.causes.cpu_contention import crowding_text
from hvbench.reports.wording.causes.words import FIND_THE_STOPPER, Scene, Words
from hvbench.reports.wording.phrases import sentences

_SAME_CLOCK_SHARE = 0.95


def straggler(facts: Straggler, scene: Scene) -> Words:
    slow = facts.slow
    host = scene.host_of(slow.ranks[0]) if scene.launch.hosts_known else "its host"
    why = _why(facts.reason, host, knows_the_line=scene.location is not None)
    whose = "its" if len(slow.ranks) == 1 else "each one's"
    evidence = (
        f"The others wait for {scene.who}, last in {slow.last_share:.0%} of the steps: {whose} own work takes "
        f"{units.duration(slow.slow_s)} against their {units.duration(slow.others_s)}. {why.evidence}"
    )
    return Words(evidence, why.mending)


def _why(reason: reasons.Reason, host: str, knows_the_line: bool) -> Words:
    match reason:
        case reasons.MoreWork():
            return Words(f"It is given {reason.extra_share:.0%} more work.", "Deal the data out evenly.")
        case reasons.NoCore():
            why = f"It has no core for {reason.lost_share:.0%} of that time: {crowding_text(reason.machine)}."
            if reason.machine.has_neighbours:
                return Words(why, f"Move the other work off its cores. `top` on {host} shows it.")
            return Words(why, f"Lift its CPU limit. Look at `taskset -p` and its control group on {host}.")
        case reasons.Stopped():
            return Words(f"It was stopped by a signal in {reason.share:.0%} of the samples.", FIND_THE_STOPPER)
        case reasons.BlockedOnDisk():
            why = f"It was blocked on a disk in {reason.share:.0%} of the samples."
            return Words(why, f"Look for swapping or a slow disk with `vmstat 1` on {host}.")
        case reasons.SlowGpu():
            mending = f"Compare its GPU with the others: `nvidia-smi -q -d PERFORMANCE,CLOCK` on {host}."
            return Words(_about_the_gpus(reason), mending)
        case reasons.FewerThreads():
            why = f"It has {units.counted(reason.threads, 'thread')} against {reason.usual_threads}."
            return Words(why, f"Give it as many cores as the others, as by starting fewer ranks on {host}.")
        case reasons.SlowerCores() if knows_the_line:
            why = f"It needs {reason.cpu_time_ratio:.1f} times their CPU time, so it does more or its cores are slower."
            return Words(
                why, f"Take away what only it does at that line. If that is nothing, look at `lscpu` on {host}."
            )
        case reasons.SlowerCores():
            why = f"It needs {reason.cpu_time_ratio:.1f} times their CPU time, so its cores are slower."
            mending = f"Compare clock speeds, and who shares its cores' caches, with `lscpu` and `top` on {host}."
            return Words(why, mending)
        case reasons.CpuTimeNotRecorded():
            why = "Its CPU time was not recorded, so the reason is not known."
            return Words(
                why, f"Share the work out evenly if it has more, as a pipeline's stage may. Else see `top` on {host}."
            )
        case reasons.OffItsCores():
            why = "It spends the extra time off its cores, asleep or held up."
            if knows_the_line:
                return Words(why, "Take away what it waits for at that line.")
            return Words(why, f"Find where it waits, with `py-spy dump` on {host}.")
        case _:
            assert_never(reason)


def _about_the_gpus(reason: reasons.SlowGpu) -> str:
    if len(reason.names) > 1:
        return f"The GPUs differ: {units.listed(reason.names)}."
    clocks = ""
    if reason.clock_mhz and reason.others_clock_mhz:
        clocks = f"Its GPU runs at {reason.clock_mhz:,.0f} MHz against their {reason.others_clock_mhz:,.0f}."
        if reason.clock_mhz < _SAME_CLOCK_SHARE * reason.others_clock_mhz:
            return clocks
    if reason.throttling_was_read:
        return sentences("No throttling explains it.", clocks)
    return sentences("Its throttle reasons were not read.", clocks)
