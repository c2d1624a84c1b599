"""Facts about this host that do not change during a run."""

import os
import re
from pathlib import Path

from hvbench.host.cgroup import Cgroup


def usable_cores(cpus: set[int] | None = None) -> float:
    """The cores this process may run on, or those given, less what a container's or a job's quota withholds."""
    allowed = len(cpus or os.sched_getaffinity(0))
    return min(allowed, Cgroup().cpu_limit_cores or allowed)


def cpu_name() -> str | None:
    match = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else None


def cpu_flags() -> set[str]:
    match = re.search(r"^(?:flags|Features)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return set(match[1].split()) if match else set()


def bfloat16_is_fast(flags: set[str]) -> bool:
    """Whether a CPU with these flags multiplies bfloat16 faster than float32.

    Without AMX, Intel's cores reach only about 0.6 of float32's speed. Only AMD's have sse4a.
    """
    return "amx_bf16" in flags or {"avx512_bf16", "sse4a"} <= flags


def kernel_id() -> str:
    """An id that is equal on hosts that are containers of one machine, and so share its cores."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
