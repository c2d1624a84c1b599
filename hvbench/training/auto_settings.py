"""What each `auto` setting comes to on these devices. All ranks must get the same answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from hvbench.config.networks import NetworkConfig
from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.install.kernels import library_path
from hvbench.kernels.compiled import CompiledKernels
from hvbench.kernels.stock import Kernels
from hvbench.kernels.xla import XlaKernels
from hvbench.recording.rank_group import Device


@dataclass(frozen=True)
class Choices:
    """The precision and the kernels that a job computes with."""

    precision: str
    kernels: str
    warning: str | None = None

    def load_kernels(self, device: Device) -> Kernels:
        if self.kernels == "compiled":
            assert device.kernel_build
            return CompiledKernels(library_path(device.kernel_build))
        return XlaKernels() if self.kernels == "xla" else Kernels()


def choose(config: RunConfig, devices: Sequence[Device], trained_in: str | None = None) -> Choices:
    """Resolves `precision` and `kernels` for the devices of all ranks. `trained_in` is the run's precision so far."""
    on_gpus = devices[0].kind == "gpu"
    obstacle = _why_no_compiled_kernels(devices)
    if isinstance(config.model, NetworkConfig):
        if on_gpus or obstacle:
            advice = "Use --set device=cpu." if on_gpus else obstacle
            raise UserError(f"{config.model.name} runs only on the compiled CPU kernels. {advice}")
        return Choices("float32", "compiled")

    precision = _precision(config, devices, trained_in)
    if on_gpus or precision == "float16":
        if config.kernels == "compiled":
            raise UserError("The compiled kernels are for CPUs, in float32 or bfloat16. Use --set kernels=auto.")
        fastest = "xla" if on_gpus else "stock"
        return Choices(precision, fastest if config.kernels == "auto" else config.kernels)
    if obstacle and config.kernels == "compiled":
        raise UserError(obstacle)
    if config.kernels != "auto":
        return Choices(precision, config.kernels)
    if obstacle:
        return Choices(precision, "stock", warning=obstacle)
    return Choices(precision, "compiled")


def _precision(config: RunConfig, devices: Sequence[Device], trained_in: str | None) -> str:
    if config.precision != "auto":
        return config.precision
    if devices[0].kind != "gpu":
        # A run never leaves float32 unasked. ResNet is made of TensorFlow's own ops, which on a CPU are several times
        # slower in bfloat16.
        keeps_float32 = trained_in == "float32" or config.model.name == "resnet18"
        if keeps_float32:
            return "float32"
    fast_precisions = {device.fast_precision for device in devices}
    return fast_precisions.pop() if len(fast_precisions) == 1 else "float32"


def _why_no_compiled_kernels(devices: Sequence[Device]) -> str | None:
    """The reason of the first rank that lacks them, or None."""
    for device in devices:
        if not device.kernel_build:
            return device.why_no_kernel_build
    return None
