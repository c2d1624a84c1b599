"""What this host offers to build Horovod with."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hvbench import __version__
from hvbench.errors import UserError
from hvbench.monitors.gpu import describe_gpus, driver_version

INSTALL_COMPILER = "`sudo apt-get install g++ make` (Debian, Ubuntu) or `sudo dnf install gcc-c++ make` (Red Hat)"
INSTALL_MPI = "`sudo apt-get install openmpi-bin libopenmpi-dev`, or `module load` your cluster's MPI"


@dataclass(frozen=True)
class Cuda:
    home: Path
    version: str
    nccl_header: Path
    nccl_library: Path


@dataclass(frozen=True)
class BuildPlan:
    tensorflow_version: str
    mpi_flags: str | None
    """What the MPI compiler links with; it tells one MPI from another. None builds without MPI."""
    cuda: Cuda | None

    @property
    def controllers(self) -> list[str]:
        return ["gloo"] if self.mpi_flags is None else ["gloo", "mpi"]

    @property
    def backends(self) -> list[str]:
        return [*self.controllers, "nccl"] if self.cuda else self.controllers


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def software_versions() -> dict[str, str | None]:
    own = {"hvbench": __version__, "python": platform.python_version(), "linux": platform.release()}
    packages = {name: package_version(name) for name in ("tensorflow", "horovod", "numpy")}
    optional = {"torch": package_version("torch"), "nvidia_driver": driver_version()}
    return own | packages | {name: version for name, version in optional.items() if version}


def tensorflow_version() -> str:
    versions = {name: package_version(name) for name in ("tensorflow", "tensorflow-cpu")}
    found = [version for version in versions.values() if version]
    if len(found) == 1:
        return found[0]
    install = "pip install 'tensorflow==2.22.*' && hvbench setup"
    if not found:
        raise UserError(f"TensorFlow is not installed. Run: {install}")
    raise UserError(
        "tensorflow and tensorflow-cpu are both installed, and they overwrite each other's files. "
        f"Run: pip uninstall -y tensorflow tensorflow-cpu && {install}"
    )


def require_compiler() -> str:
    """The C++ compiler that CMake will use."""
    wanted = os.environ.get("CXX", "").split()[:1] or ["c++", "g++", "clang++"]
    compiler = next(filter(None, map(shutil.which, wanted)), None)
    if compiler is None:
        missing = f"a C++ compiler, and {wanted[0]} was"
    elif shutil.which("make") is None:
        missing = "make, and it was"
    else:
        return compiler
    raise UserError(f"Building Horovod needs {missing} not found. Run {INSTALL_COMPILER}, then `hvbench setup`.")


def gpu_names() -> list[str]:
    return [gpu["name"] or "a GPU that does not answer" for gpu in describe_gpus({})]


def find_mpi() -> str | None:
    if shutil.which("mpicxx") is None:
        return None
    # Debian installs the wrapper without the headers; the wrapper then fails.
    shown = subprocess.run(["mpicxx", "-show"], capture_output=True, text=True)
    return shown.stdout.strip() if shown.returncode == 0 else None


def require_cuda() -> Cuda:
    homes = [Path(os.environ[name]) for name in ("HOROVOD_CUDA_HOME", "CUDA_HOME") if name in os.environ]
    homes += [Path(nvcc).resolve().parents[1]] if (nvcc := shutil.which("nvcc")) else []
    # The nvcc on PATH may be only a wrapper, with no toolkit around it.
    for home in [*homes, Path("/usr/local/cuda")]:
        if (home / "bin/nvcc").exists() and (home / "include/cuda_runtime.h").exists():
            banner = subprocess.run([home / "bin/nvcc", "--version"], capture_output=True, text=True).stdout
            if release := re.search(r"release (\d+\.\d+)", banner):
                return Cuda(home, release[1], *_require_nccl(home))
    raise UserError("NCCL needs the CUDA toolkit with nvcc, and none was found. Install CUDA 12, or set CUDA_HOME.")


def _require_nccl(cuda_home: Path) -> tuple[Path, Path]:
    roots = [Path(root)] if (root := os.environ.get("HOROVOD_NCCL_HOME")) else []
    if package_version("nvidia-nccl-cu12"):
        roots.append(Path(str(importlib.metadata.distribution("nvidia-nccl-cu12").locate_file("nvidia/nccl"))))
    for folder in [*roots, cuda_home, Path("/usr")]:
        libraries = [*folder.glob("lib*/libnccl.so.2"), *folder.glob("lib/*-linux-gnu/libnccl.so.2")]
        if libraries and (folder / "include/nccl.h").exists():
            return folder / "include/nccl.h", libraries[0]
    raise UserError("NCCL was not found. Run `pip install nvidia-nccl-cu12`, or set HOROVOD_NCCL_HOME.")


def plan_build(mpi: bool | None, nccl: bool | None) -> tuple[BuildPlan, list[str]]:
    """The build for this host, and notes on what it leaves out. None means: if the host has it."""
    notes = []
    mpi_flags = None if mpi is False else find_mpi()
    if mpi and mpi_flags is None:
        raise UserError(f"--mpi needs an MPI compiler, and mpicxx was not found. Run {INSTALL_MPI}.")
    cuda = None
    if nccl or (nccl is None and gpu_names()):
        try:
            cuda = require_cuda()
        except UserError as error:
            if nccl:
                raise
            notes.append(f"This host has a GPU, but gradients will travel through host memory. {error}")
    return BuildPlan(tensorflow_version(), mpi_flags, cuda), notes
