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
    precision: str
    kernels: str
    warning: str | None = None

    def load_kernels(self, device: Device) -> Kernels:
        if self.kernels == "compiled":
            assert device.kernel_build
            return CompiledKernels(library_path(device.kernel_build))
        return XlaKernels() if self.kernels == "xla" else Kernels()


def choose(config: RunConfig, devices: Sequence[Device], trained_in: str | None = None) -> Choices:
    """`trained_in` is the precision of the run so far. On CPUs, `auto` never lowers it from float32."""
    on_gpus, fast = devices[0].kind == "gpu", {device.fast_precision for device in devices}
    obstacle = next((device.why_no_kernel_build for device in devices if not device.kernel_build), None)
    if isinstance(config.model, NetworkConfig):
        if on_gpus or obstacle:
            advice = "Use --set device=cpu." if on_gpus else obstacle
            raise UserError(f"{config.model.name} runs only on the compiled CPU kernels. {advice}")
        return Choices("float32", "compiled")
    precision: str = config.precision
    if precision == "auto":
        # ResNet is made of TensorFlow's own ops, which on a CPU are several times slower in bfloat16.
        keeps_float32 = not on_gpus and (trained_in == "float32" or config.model.name == "resnet18")
        precision = fast.pop() if len(fast) == 1 and not keeps_float32 else "float32"
    if on_gpus or precision == "float16":
        if config.kernels == "compiled":
            raise UserError("The compiled kernels are for CPUs, in float32 or bfloat16. Use --set kernels=auto.")
        fastest = "xla" if on_gpus else "stock"
        return Choices(precision, fastest if config.kernels == "auto" else config.kernels)
    if obstacle and config.kernels == "compiled":
        raise UserError(obstacle)
    if config.kernels != "auto":
        return Choices(precision, config.kernels)
    return Choices(precision, "stock", obstacle) if obstacle else Choices(precision, "compiled")
