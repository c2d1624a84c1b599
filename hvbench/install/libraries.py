"""Compile Horovod's library for each framework, and cache each under a name for all that it depends on."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import cmake
import psutil

from hvbench.errors import UserError
from hvbench.files import replacing
from hvbench.host.hardware import usable_cores
from hvbench.install import source
from hvbench.install.cuda import ARCHITECTURES_VARIABLE, Cuda, header_folder
from hvbench.install.frameworks import TORCH_ADVICE, package_folder, require_python_headers
from hvbench.install.plan import BuildPlan
from hvbench.terminal import Progress, say

_CMAKE = str(Path(cmake.CMAKE_BIN_DIR, "cmake"))
_MEMORY_PER_COMPILER_BYTES = 2e9
_MAKE_PERCENT = re.compile(r"\[ *(\d+)%\]")
_ERROR_LINE = re.compile(r"\S ?: (fatal )?error|nvcc fatal|Could NOT find|Killed")
# The libraries are reused in other environments, so they must find the packages there and not those beside the build.
_PACKAGE_FOLDERS = ("tensorflow", "torch/lib", "nvidia/nccl/lib")


@dataclass(frozen=True)
class Library:
    target: str
    """The library's name in CMake."""
    module: str
    """The library's path in the wheel, without the suffix."""
    cuda: Cuda | None
    cache_name: str


def libraries_of(plan: BuildPlan) -> list[Library]:
    tensorflow_name = f"tensorflow-{plan.tensorflow_version}-{_digest(plan, plan.cuda)}.so"
    libraries = [Library("tensorflow", "horovod/tensorflow/mpi_lib", plan.cuda, tensorflow_name)]
    if plan.torch:
        torch_name = f"pytorch-{plan.torch.version}-{_digest(plan, plan.torch_cuda)}.so"
        libraries.append(Library("pytorch", "horovod/torch/mpi_lib_v2", plan.torch_cuda, torch_name))
    return libraries


def _digest(plan: BuildPlan, cuda: Cuda | None) -> str:
    """A digest of all that a library depends on besides its framework."""
    host = (sysconfig.get_config_var("SOABI"), platform.libc_ver())
    gpu = None
    if cuda:
        gpu = (cuda.version, cuda.architectures, cuda.nccl_header.read_bytes())
    return source.short_digest(source.compiled_patches_digest(), host, plan.mpi_flags, gpu)


def compile_libraries(libraries: list[Library], plan: BuildPlan, tree: Path, cache: Path) -> None:
    """Compiles the libraries from the patched source `tree`, and puts them into `cache`."""
    # Libraries with the same CUDA share one compilation of Horovod's common sources.
    for number, cuda in enumerate(dict.fromkeys(library.cuda for library in libraries)):
        targets = [library for library in libraries if library.cuda == cuda]
        folder = tree.parent / f"build-{number}"
        folder.mkdir()
        _compile_together(targets, plan, cuda, tree, folder, cache / "build.log")
        for library in targets:
            with replacing(cache / library.cache_name) as partial:
                shutil.copy(folder / f"lib{library.target}.so", partial)


def _compile_together(
    libraries: list[Library], plan: BuildPlan, cuda: Cuda | None, tree: Path, folder: Path, log_path: Path
) -> None:
    targets = [library.target for library in libraries]
    variables = _cmake_variables(plan, cuda)
    if "pytorch" in targets:
        variables["TORCH_DIR"] = str(package_folder("torch"))
        variables["PYTHON_INCLUDE_DIR"] = str(require_python_headers())
    definitions = [f"-D{name}={value}" for name, value in variables.items()]
    compilers_that_fit = psutil.virtual_memory().available / _MEMORY_PER_COMPILER_BYTES
    jobs = max(1, int(min(usable_cores(), compilers_that_fit)))
    configure = [_CMAKE, "-S", str(tree), "-B", str(folder), "-G", "Unix Makefiles", *definitions]
    # One goal, because make would work through several one after the other.
    goal = targets[0] if len(targets) == 1 else "all"
    build = [_CMAKE, "--build", str(folder), "--parallel", str(jobs), "--target", goal]
    environment = _environment(plan, cuda, folder)

    say(f"Compiling Horovod {source.HOROVOD_VERSION} for {' and '.join(targets)}. This takes a few minutes, once.")
    log_path.write_text("")
    for command in (configure, build):
        if not _run_with_progress(command, environment, log_path):
            raise UserError(_explain_failure(plan, log_path))


def _cmake_variables(plan: BuildPlan, cuda: Cuda | None) -> dict[str, str]:
    search_path = [f"$ORIGIN/../../{folder}" for folder in _PACKAGE_FOLDERS]
    search_path += re.findall(r"(?:^|\s)-L(\S+)", plan.mpi_flags or "")
    if cuda:
        search_path.append(str(cuda.nccl_library.parent))
    variables = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
        "CMAKE_INSTALL_RPATH": ";".join(search_path),
        "PYTHON_EXECUTABLE": sys.executable,
        "TENSORFLOW_DIR": str(package_folder("tensorflow")),
        "TENSORFLOW_VERSION": plan.tensorflow_version,
    }
    if cuda:
        variables["CUDAToolkit_INCLUDE_DIR"] = str(header_folder(cuda.home))
    else:
        # Otherwise Horovod tries out any nvcc that it finds, and fails if that one does not work.
        variables["CMAKE_CUDA_COMPILER"] = "NOTFOUND"
        variables["CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit"] = "ON"
    return variables


def environment_without_horovod_settings() -> dict[str, str]:
    """The environment for a build. A leftover HOROVOD_WITH... variable would make it differ from its name."""
    return {name: value for name, value in os.environ.items() if not name.startswith("HOROVOD_")}


def _environment(plan: BuildPlan, cuda: Cuda | None, folder: Path) -> dict[str, str]:
    environment = environment_without_horovod_settings()
    environment["HOROVOD_WITHOUT_NVTX"] = "1"
    if plan.mpi_flags is None:
        environment["HOROVOD_WITHOUT_MPI"] = "1"
    else:
        environment["HOROVOD_WITH_MPI"] = "1"
    if cuda is None:
        return environment

    # NVIDIA's wheel has only libnccl.so.2, and the linker looks for libnccl.so.
    (folder / "libnccl.so").symlink_to(cuda.nccl_library)
    if cuda.architectures:
        environment[ARCHITECTURES_VARIABLE] = ",".join(map(str, cuda.architectures))
    return environment | {
        "HOROVOD_GPU_OPERATIONS": "NCCL",
        "HOROVOD_NCCL_LINK": "SHARED",
        "HOROVOD_NCCL_INCLUDE": str(cuda.nccl_header.parent),
        "HOROVOD_NCCL_LIB": str(folder),
        "HOROVOD_CUDA_HOME": str(cuda.home),
        # Horovod asks the first nvcc on PATH which architectures there are.
        "PATH": f"{cuda.home / 'bin'}{os.pathsep}{environment.get('PATH', os.defpath)}",
    }


def _run_with_progress(command: list[str], environment: dict[str, str], log_path: Path) -> bool:
    """Runs a step of the build with its output in the log, and returns whether it succeeded."""
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    assert process.stdout is not None
    log = log_path.open("a", encoding="utf-8", buffering=1)
    with process, log, Progress("Compiling", 100, unit="%") as progress:
        for line in process.stdout:
            log.write(line)
            percent = _MAKE_PERCENT.search(line)
            if percent:
                progress.update(int(percent[1]))
    return process.returncode == 0


def _explain_failure(plan: BuildPlan, log_path: Path) -> str:
    lines = log_path.read_text(encoding="utf-8").splitlines()
    errors = [line.strip()[:300] for line in lines if _ERROR_LINE.search(line)]
    failed_steps = [line for line in lines if line.endswith("] Error 1")]
    is_compile_error = bool(errors) and "Killed" not in errors[0]
    torch_failed = any("pytorch.dir" in step for step in failed_steps)
    if plan.torch and torch_failed and is_compile_error:
        return f"Horovod did not compile for PyTorch {plan.torch.version} (see {log_path}). {TORCH_ADVICE}"
    optional_backends = [backend for backend in plan.backends if backend != "gloo"]
    advice = [f"To do without {backend}: `hvbench setup --no-{backend}`." for backend in optional_backends]
    last_line = " ".join([f"The log is {log_path}.", *advice])
    return "\n".join(["Horovod did not build.", *errors[:3], last_line])
