"""Each set of kernels, by its name in the config."""

from hvbench.install.kernels import build_for_this_cpu, library_path
from hvbench.kernels.compiled import CompiledKernels
from hvbench.kernels.stock import Kernels
from hvbench.kernels.xla import XlaKernels

KERNELS = {"stock": Kernels, "compiled": lambda: CompiledKernels(library_path(build_for_this_cpu())), "xla": XlaKernels}
