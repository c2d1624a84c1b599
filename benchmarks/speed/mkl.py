"""Gives PyTorch its full float32 speed on AMD's CPUs, so that hvbench is not held against a slowed peer.

PyTorch multiplies float32 matrices with MKL, which takes its fastest code only on a CPU that it finds to be Intel's.
"""

import os
import subprocess

from hvbench.files import cache_dir, replacing
from hvbench.host.hardware import cpu_name
from hvbench.install.toolchain import require_compiler

_SOURCE = """
extern "C" int mkl_serv_intel_cpu() { return 1; }
extern "C" int mkl_serv_intel_cpu_true() { return 1; }
"""


def full_speed_variables() -> dict[str, str]:
    """The environment in which MKL chooses its code by the CPU's instructions alone."""
    if "AMD" not in (cpu_name() or ""):
        return {}
    library = cache_dir() / "mkl-on-any-cpu.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with replacing(library) as partial:
            command = [require_compiler(), "-shared", "-fPIC", "-x", "c++", "-", "-o", str(partial)]
            subprocess.run(command, input=_SOURCE, text=True, check=True)
    return {"LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()}
