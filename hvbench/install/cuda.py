"""The CUDA toolkit and the NCCL to build Horovod with."""

import importlib.metadata
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hvbench.errors import UserError
from hvbench.install.frameworks import TENSORFLOW_CUDA_MAJOR
from hvbench.install.toolchain import package_version

NCCL_PACKAGE = f"nvidia-nccl-cu{TENSORFLOW_CUDA_MAJOR}"
ARCHITECTURES_VARIABLE = "HOROVOD_BUILD_CUDA_CC_LIST"


@dataclass(frozen=True)
class Cuda:
    home: Path
    version: str
    architectures: tuple[int, ...]
    """Compute capabilities, such as 80 for 8.0. With none, Horovod takes all that nvcc knows."""
    nccl_header: Path
    nccl_library: Path


def require_cuda() -> Cuda:
    home, version = _require_toolkit()
    nccl_header, nccl_library = _require_nccl(home)
    return Cuda(home, version, _architectures(), nccl_header, nccl_library)


def _named_home() -> tuple[str, Path] | None:
    """The variable with which the user named a toolkit, and the folder in it."""
    for variable in ("HOROVOD_CUDA_HOME", "CUDA_HOME"):
        if os.environ.get(variable):
            return variable, Path(os.environ[variable]).expanduser().absolute()
    return None


def _require_toolkit() -> tuple[Path, str]:
    """The toolkit's folder and version. A toolkit that the user named is never passed over for another."""
    needs = f"NCCL needs the toolkit of CUDA {TENSORFLOW_CUDA_MAJOR}, which TensorFlow is built for"
    named = _named_home()
    if named:
        variable, home = named
        # conda's packages also have a folder for the target, where nvcc does not find its own parts.
        if home.parent.name == "targets":
            home = home.parents[1]
        version = _toolkit_version(home)
        if version is None:
            raise UserError(f"{needs}, but {variable} is {home}, which lacks a working bin/nvcc or cuda_runtime.h.")
        if not suits_tensorflow(version):
            raise UserError(f"{needs}, but {variable} is {home}, which has CUDA {version}.")
        return home, version

    found = "none was found"
    for home in _usual_homes():
        version = _toolkit_version(home)
        if version is None:
            continue
        if suits_tensorflow(version):
            return home, version
        found = f"{home} has CUDA {version}"
    raise UserError(f"{needs}, but {found}. Install it, or name it with CUDA_HOME.")


def suits_tensorflow(cuda_version: str) -> bool:
    return cuda_version.partition(".")[0] == TENSORFLOW_CUDA_MAJOR


def _usual_homes() -> list[Path]:
    homes = [Path("/usr/local/cuda"), *sorted(Path("/usr/local").glob("cuda-*"))]
    nvcc = shutil.which("nvcc")
    if nvcc:
        # It may be only a wrapper, with no toolkit around it.
        homes.insert(0, Path(nvcc).resolve().parents[1])
    return homes


def header_folder(home: Path) -> Path | None:
    # The second is conda's layout.
    headers = [*home.glob("include/cuda_runtime.h"), *home.glob("targets/*/include/cuda_runtime.h")]
    return headers[0].parent if headers else None


def _toolkit_version(home: Path) -> str | None:
    """The version of the toolkit in a folder, such as 12.6, or None if it holds none."""
    if header_folder(home) is None or not (home / "bin/nvcc").exists():
        return None
    banner = subprocess.run([home / "bin/nvcc", "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+\.\d+)", banner)
    return release[1] if release else None


def _architectures() -> tuple[int, ...]:
    """The compute capabilities that the user listed, as in "7.0,80"."""
    text = os.environ.get(ARCHITECTURES_VARIABLE, "")
    words = re.findall(r"[^\s,;]+", text)
    if not all(re.fullmatch(r"\d{1,2}\.?\d", word) for word in words):
        raise UserError(f"{ARCHITECTURES_VARIABLE} is {text!r}. It must list compute capabilities, as in 70,80,90.")
    return tuple(sorted({int(word.replace(".", "")) for word in words}))


def _require_nccl(cuda_home: Path) -> tuple[Path, Path]:
    """The paths of NCCL's header and of its library."""
    if os.environ.get("HOROVOD_NCCL_HOME"):
        folders = [Path(os.environ["HOROVOD_NCCL_HOME"]).expanduser().absolute()]
        missing = f"HOROVOD_NCCL_HOME is {folders[0]}, which lacks include/nccl.h or lib/libnccl.so.2."
    else:
        folders = [cuda_home, Path("/usr")]
        missing = f"NCCL was not found. Run `pip install {NCCL_PACKAGE}`, or set HOROVOD_NCCL_HOME."
        if package_version(NCCL_PACKAGE):
            folders.insert(0, Path(str(importlib.metadata.distribution(NCCL_PACKAGE).locate_file("nvidia/nccl"))))
    for folder in folders:
        libraries = [*folder.glob("lib*/libnccl.so.2"), *folder.glob("lib/*-linux-gnu/libnccl.so.2")]
        if libraries and (folder / "include/nccl.h").exists():
            return folder / "include/nccl.h", libraries[0]
    raise UserError(missing)
