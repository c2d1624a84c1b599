"""Can this host train? Each check says what it found and, where that is not enough, the command that fixes it."""

import functools
import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hvbench.errors import UserError
from hvbench.install import toolchain
from hvbench.install.kernels import build_for_this_cpu
from hvbench.install.probe import probe
from hvbench.install.proof import prove_local_allreduce
from hvbench.install.status import require_matching_horovod
from hvbench.launcher import shell_words

Outcome = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str


def _check(name: str, find: Callable[[], str], on_error: Outcome = "problem") -> Check:
    try:
        return Check(name, "ok", find())
    except UserError as error:
        return Check(name, on_error, str(error))


def check_host() -> Iterator[Check]:
    yield Check("Python", "ok", f"{platform.python_version()} at {sys.executable}")
    yield _check("TensorFlow", toolchain.tensorflow_version)
    horovod = _check("Horovod", require_matching_horovod)
    yield horovod
    yield _check("Compiler", toolchain.require_compiler, "warning" if horovod.outcome == "ok" else "problem")
    if horovod.outcome != "ok":
        return
    yield _check("CPU kernels", build_for_this_cpu, "warning")
    yield _check("horovodrun", _launcher_on_path, "warning")
    try:
        found = probe()
    except UserError as error:
        yield Check("Backends", "problem", str(error))
        return
    yield Check("Backends", "ok", ", ".join(found["backends"]))
    if "mpi" not in found["backends"] and toolchain.find_mpi():
        yield Check("MPI", "warning", "MPI is installed, but Horovod was built without it. To add it: hvbench setup")
    yield gpu_check(toolchain.gpu_names(), found["gpus"], "nccl" in found["backends"])
    yield from _allreduce_checks(found["backends"])


def _allreduce_checks(backends: list[str]) -> Iterator[Check]:
    def prove(controller: str) -> str:
        prove_local_allreduce(controller)
        return "two ranks got the right sum"

    for controller in ("gloo", "mpi"):
        if controller in backends:
            yield _check(f"Allreduce over {controller}", functools.partial(prove, controller))


def _launcher_on_path() -> str:
    folder = Path(sys.executable).parent
    found = shutil.which("horovodrun")
    if found is None or ((folder / "horovodrun").exists() and not (folder / "horovodrun").samefile(found)):
        raise UserError(
            f'This environment\'s horovodrun is not on PATH. Run: export PATH={shell_words(folder)}:"$PATH"'
        )
    return found


def gpu_check(names: list[str], seen_by_tensorflow: int, has_nccl: bool) -> Check:
    if not names and not seen_by_tensorflow:
        return Check("GPUs", "ok", "none found; training will use the CPUs")
    if not seen_by_tensorflow:
        fix = "Check CUDA_VISIBLE_DEVICES, or run: pip install 'tensorflow[and-cuda]==2.22.*' && hvbench setup"
        return Check("GPUs", "warning", f"The driver lists {len(names)}, but TensorFlow sees none. {fix}")
    if not has_nccl:
        return Check("GPUs", "warning", "Gradients will travel through host memory. Run: hvbench setup --nccl")
    return Check("GPUs", "ok", f"TensorFlow sees {seen_by_tensorflow}: {', '.join(names)}")
