"""What this host offers to build Horovod with."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess

from hvbench import __version__
from hvbench.errors import UserError
from hvbench.missing_libraries import MissingLibrary
from hvbench.monitors.gpu_inventory import describe_gpus, driver_version

INSTALL_COMPILER = "`sudo apt-get install g++ make` (Debian, Ubuntu) or `sudo dnf install gcc-c++ make` (Red Hat)"
INSTALL_MPI = "`sudo apt-get install openmpi-bin libopenmpi-dev`, or `module load` your cluster's MPI"


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def software_versions() -> dict[str, str | None]:
    """The versions of what a run depends on. PyTorch and NVIDIA's driver are listed only where they are installed."""
    versions = {
        "hvbench": __version__,
        "python": platform.python_version(),
        "linux": platform.release(),
        "tensorflow": package_version("tensorflow"),
        "horovod": package_version("horovod"),
        "numpy": package_version("numpy"),
    }
    optional = {"torch": package_version("torch"), "nvidia_driver": driver_version()}
    return versions | {name: version for name, version in optional.items() if version}


def has_tensorflow() -> bool:
    """Whether any package provides the module `tensorflow`, as tensorflow-cpu and tf-nightly also do."""
    spec = importlib.util.find_spec("tensorflow")
    # A folder that an uninstall left behind has no origin.
    return spec is not None and spec.origin is not None


def tensorflow_version() -> str:
    versions = {name: package_version(name) for name in ("tensorflow", "tensorflow-cpu")}
    found = [version for version in versions.values() if version]
    if len(found) == 1:
        return found[0]
    if found:
        raise UserError(
            "tensorflow and tensorflow-cpu are both installed, and they overwrite each other's files. "
            "Run: pip uninstall -y tensorflow tensorflow-cpu && hvbench setup"
        )
    if has_tensorflow():
        raise UserError(
            "This environment's TensorFlow is from neither the package tensorflow nor tensorflow-cpu, and Horovod "
            "can be built only for those. Uninstall it or use another environment, and run: hvbench setup"
        )
    raise MissingLibrary("tensorflow")


def require_compiler() -> str:
    """The C++ compiler that CMake will use."""
    chosen_command = os.environ.get("CXX", "").split()
    names = [chosen_command[0]] if chosen_command else ["c++", "g++", "clang++"]
    compilers = [path for path in map(shutil.which, names) if path]
    advice = f"Run {INSTALL_COMPILER}, then `hvbench setup`."
    if not compilers:
        raise UserError(f"Building Horovod needs a C++ compiler, and {names[0]} was not found. {advice}")
    if shutil.which("make") is None:
        raise UserError(f"Building Horovod needs make, and it was not found. {advice}")
    return compilers[0]


def gpu_names() -> list[str]:
    return [gpu.name or "a GPU that does not answer" for gpu in describe_gpus({})]


def find_mpi() -> str | None:
    """The command line that MPI's compiler stands for, which tells one MPI from another. None without a working one."""
    if shutil.which("mpicxx") is None:
        return None
    # Debian installs the wrapper without the headers; the wrapper then fails.
    shown = subprocess.run(["mpicxx", "-show"], capture_output=True, text=True)
    return shown.stdout.strip() if shown.returncode == 0 else None
