"""What a part may need. Each function says what is missing, or gives None."""

from benchmarks.speed.part import Options
from hvbench.errors import UserError
from hvbench.host.hardware import bfloat16_is_fast, cpu_flags
from hvbench.install.toolchain import package_version
from hvbench.lab.cluster import require_lab


def pytorch(_: Options) -> str | None:
    return None if package_version("torch") else 'It needs PyTorch: pip install ".[torch]"'


def lab(_: Options) -> str | None:
    try:
        require_lab()
    except UserError as error:
        return str(error)
    return None


def pytorch_and_lab(options: Options) -> str | None:
    return pytorch(options) or lab(options)


def pytorch_and_bfloat16(options: Options) -> str | None:
    return pytorch(options) if bfloat16_is_fast(cpu_flags()) else "This CPU has no fast bfloat16."
