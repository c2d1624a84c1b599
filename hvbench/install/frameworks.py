"""The installed TensorFlow and PyTorch, and whether Horovod can be built for them. Neither is imported."""

import importlib.util
import runpy
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from hvbench.errors import UserError
from hvbench.install.toolchain import package_version, tensorflow_version

_TENSORFLOW_RELEASE = (2, 22)
TENSORFLOW_CUDA_MAJOR = "12"
"""The CUDA that this release's wheel is for."""

# Earlier wheels have another C++ ABI than TensorFlow's.
_OLDEST_TORCH = (2, 7)
_NEWEST_TRIED_TORCH = (2, 14)
TORCH_ADVICE = (
    "It can be built for PyTorch 2.7 to 2.14: run `pip install 'torch>=2.7,<2.15' && hvbench setup`, "
    "or do without horovod.torch: `hvbench setup --no-torch`."
)


@dataclass(frozen=True)
class Torch:
    version: str
    """The text of `torch.__version__`, which unlike the package's version names the variant, as in 2.13.0+cpu."""
    cuda_version: str | None

    @property
    def is_newer_than_tried(self) -> bool:
        return Version(self.version).release[:2] > _NEWEST_TRIED_TORCH


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise UserError(f"The files of the package {name} are missing. Run: pip install --force-reinstall {name}")
    return Path(spec.origin).parent


def require_buildable_tensorflow() -> str:
    """TensorFlow's version, if Horovod can be built for it."""
    version = tensorflow_version()
    if Version(version).release[:2] != _TENSORFLOW_RELEASE:
        raise UserError(
            f"Horovod cannot be built for TensorFlow {version}, only for 2.22.x. "
            "Run: pip install 'tensorflow==2.22.*' && hvbench setup"
        )
    return version


def buildable_torch() -> Torch | None:
    """The installed PyTorch, or None without one. It is an error if Horovod cannot be built for it."""
    version = package_version("torch")
    if version is None:
        return None
    # A release of version 2 that is newer than those tried gets its chance, because the build is proved before use.
    if not _OLDEST_TORCH <= Version(version).release[:2] < (3, 0):
        raise UserError(f"Horovod cannot be built for PyTorch {version}. {TORCH_ADVICE}")
    facts = runpy.run_path(str(package_folder("torch") / "version.py"))
    return Torch(facts["__version__"], facts["cuda"])


def usable_tf_keras() -> str | None:
    """The version of tf_keras, or None if it is not installed. One for another TensorFlow is an error."""
    version = package_version("tf_keras")
    if version and Version(version).release[:2] != _TENSORFLOW_RELEASE:
        raise UserError(f"tf_keras {version} is for another TensorFlow. Run: pip install 'tf_keras==2.22.*'")
    return version


def require_python_headers() -> Path:
    """The folder of Python's C headers, which horovod.torch is compiled against."""
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise UserError(
            "Building horovod.torch needs Python's headers. Run `sudo apt-get install python3-dev` (Debian, Ubuntu) "
            "or `sudo dnf install python3-devel` (Red Hat), or do without it: `hvbench setup --no-torch`."
        )
    return folder
