"""Compile Horovod into a cached wheel, and install it."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import cmake
import psutil
from filelock import FileLock

from hvbench.errors import UserError
from hvbench.files import cache_dir
from hvbench.hardware import usable_cores
from hvbench.install import source
from hvbench.install.toolchain import BuildPlan, package_version, require_compiler
from hvbench.terminal import Progress, say

_MEMORY_PER_COMPILER_BYTES = 1.5e9
_MAKE_PERCENT = re.compile(r"\[ *(\d+)%\]")


def local_version(plan: BuildPlan) -> str:
    """Names everything the binary depends on, so that equal names mean a wheel can be reused."""
    cuda = plan.cuda and (plan.cuda.version, plan.cuda.nccl_header.read_bytes())
    host = (sysconfig.get_config_var("SOABI"), platform.libc_ver())
    patches = (source.PATCHES, source.KNOWN_CONTROLLERS)
    digest = hashlib.sha256(repr((patches, host, plan.mpi_flags, cuda)).encode()).hexdigest()[:8]
    tensorflow = re.sub(r"[^a-z0-9]+", ".", plan.tensorflow_version.lower())
    return ".".join([f"tf{tensorflow}", *plan.backends, f"h{digest}"])


def install_horovod(plan: BuildPlan, rebuild: bool) -> str:
    """Returns what was needed: `nothing`, `cached wheel` or `build`."""
    name = local_version(plan)
    if not rebuild and package_version("horovod") == f"{source.HOROVOD_VERSION}+{name}":
        return "nothing"
    folder = cache_dir() / "horovod"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "build.lock"):
        cached = None if rebuild else next(folder.glob(f"horovod-*+{name}-*.whl"), None)
        wheel = cached or _build_wheel(plan, name, folder)
    say(f"Installing {wheel}")
    options = ["--quiet", "--no-deps", "--no-index", "--force-reinstall"]
    result = subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], capture_output=True, text=True)
    if result.returncode != 0:
        raise UserError(
            f"pip could not install Horovod:\n{result.stderr.strip()[-1000:]}\n"
            "Use a virtual environment that you can write to. If the wheel is damaged, run `hvbench setup --rebuild`."
        )
    return "cached wheel" if cached else "build"


def _build_wheel(plan: BuildPlan, name: str, folder: Path) -> Path:
    require_compiler()
    log_path = folder / "build.log"
    say(f"Building Horovod {source.HOROVOD_VERSION} ({', '.join(plan.backends)}). This takes a few minutes, once.")
    archive = source.download(folder)
    with tempfile.TemporaryDirectory(prefix="hvbench-build-") as scratch:
        tree = source.unpack_patched(archive, Path(scratch), with_mpi="mpi" in plan.controllers)
        options = ["--verbose", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", scratch]
        environment = _environment(plan, name, Path(scratch))
        if not _run_with_progress([sys.executable, "-m", "pip", "wheel", *options, str(tree)], environment, log_path):
            lines = log_path.read_text(encoding="utf-8").splitlines()
            errors = [
                line.strip()[:300] for line in lines if re.search(r"\S: (fatal )?error|Could NOT find|Killed", line)
            ]
            without = "".join(f" To do without {b}: `hvbench setup --no-{b}`." for b in plan.backends[1:])
            raise UserError("\n".join(["Horovod did not build.", *errors[:3], f"The log is {log_path}.{without}"]))
        built = next(Path(scratch).glob("horovod-*.whl"))
        return Path(shutil.copy(built, folder / "wheel.partial")).replace(folder / built.name)


def _environment(plan: BuildPlan, name: str, scratch: Path) -> dict[str, str]:
    jobs = max(1, int(min(usable_cores(), psutil.virtual_memory().available / _MEMORY_PER_COMPILER_BYTES)))
    library_dirs = [f"$ORIGIN/../../{package}" for package in ("tensorflow", "tensorflow/python", "nvidia/nccl/lib")]
    # A leftover HOROVOD_WITH... variable would make the wheel differ from its name.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HOROVOD_")} | {
        "HOROVOD_CMAKE": str(Path(cmake.CMAKE_BIN_DIR, "cmake")),
        "HOROVOD_LOCAL_VERSION": name,
        "HOROVOD_WITH_TENSORFLOW": "1",
        "HOROVOD_WITH_GLOO": "1",
        "HOROVOD_WITHOUT_MPI" if plan.mpi_flags is None else "HOROVOD_WITH_MPI": "1",
        "HOROVOD_WITHOUT_PYTORCH": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
        "HOROVOD_WITHOUT_NVTX": "1",
        "CMAKE_GENERATOR": "Unix Makefiles",
        "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} {source.FORCED_INCLUDES}",
        "MAKEFLAGS": f"-j{jobs}",
    }
    library_dirs += re.findall(r"(?:^|\s)-L(\S+)", plan.mpi_flags or "")
    if plan.cuda:
        # NVIDIA's wheel has only libnccl.so.2, and the linker looks for libnccl.so.
        (scratch / "libnccl.so").symlink_to(plan.cuda.nccl_library)
        library_dirs.append(str(plan.cuda.nccl_library.parent))
        environment |= {
            "HOROVOD_GPU_OPERATIONS": "NCCL",
            "HOROVOD_NCCL_LINK": "SHARED",
            "HOROVOD_NCCL_INCLUDE": str(plan.cuda.nccl_header.parent),
            "HOROVOD_NCCL_LIB": str(scratch),
            "HOROVOD_CUDA_HOME": str(plan.cuda.home),
        }
    return environment | {"HVBENCH_RPATH": ";".join(library_dirs)}


def _run_with_progress(command: list[str], environment: dict[str, str], log_path: Path) -> bool:
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    assert process.stdout is not None
    with process, log_path.open("w", encoding="utf-8") as log, Progress("Compiling", 100, unit="%") as progress:
        for line in process.stdout:
            log.write(line)
            if match := _MAKE_PERCENT.search(line):
                progress.update(int(match[1]))
    return process.returncode == 0
