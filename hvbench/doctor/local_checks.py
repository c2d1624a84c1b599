"""Can this host train? Each check says what it found and, where that is not enough, the command that fixes it."""

import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from hvbench import units
from hvbench.doctor.check import Check, Outcome
from hvbench.errors import UserError
from hvbench.install import source, toolchain
from hvbench.install.cuda import NCCL_PACKAGE
from hvbench.install.frameworks import buildable_torch, require_buildable_tensorflow, usable_tf_keras
from hvbench.install.kernels import build_for_this_cpu
from hvbench.install.packages import missing_requirements
from hvbench.install.probe import Probed, probe
from hvbench.install.proof import Proof, ProofLaunch, launches_on_cpus, prove, prove_all
from hvbench.install.record import BuildRecord, installed_record
from hvbench.install.status import require_matching_horovod
from hvbench.terminal import shell_words

_REBUILD = "Rebuild it with: hvbench setup"
_LIGHT_INSTALL = (
    "Not installed. Monitoring, importing, reporting and predicting work without it. To train, run: hvbench setup"
)


def _check(name: str, find: Callable[[], str], on_error: Outcome = "problem") -> Check:
    """A check that is ok with what `find` returns, unless that raises a `UserError`."""
    try:
        return Check(name, "ok", find())
    except UserError as error:
        return Check(name, on_error, str(error))


def check_host() -> Iterator[Check]:
    """Checks this host. What needs Horovod is left out if Horovod itself has a problem."""
    yield Check("Python", "ok", f"{platform.python_version()} at {sys.executable}")
    if not toolchain.has_tensorflow():
        yield Check("TensorFlow", "problem", _LIGHT_INSTALL)
        yield _check("Compiler", toolchain.require_compiler)
        return
    yield _check("TensorFlow", require_buildable_tensorflow)
    missing = missing_requirements()
    if missing:
        yield Check("Packages", "warning", f"Training may need {', '.join(missing)}. To install that: hvbench setup")
    horovod = _check("Horovod", require_current_horovod)
    yield horovod
    yield _check("Compiler", toolchain.require_compiler, "warning" if horovod.outcome == "ok" else "problem")
    record = installed_record()
    if horovod.outcome != "ok" or record is None:
        return
    torch = torch_check(record)
    if torch:
        yield torch
    tf_keras = _tf_keras_check()
    if tf_keras:
        yield tf_keras
    yield _check("CPU kernels", build_for_this_cpu, "warning")
    yield _check("horovodrun", _launcher_on_path, "warning")

    try:
        probed = probe()
    except UserError as error:
        yield Check("Backends", "problem", str(error))
        return
    yield Check("Backends", "ok", ", ".join(probed.backends))
    if "mpi" not in probed.backends and toolchain.find_mpi():
        yield Check("MPI", "warning", "MPI is installed, but Horovod was built without it. To add it: hvbench setup")
    gpus = gpu_check(toolchain.gpu_names(), probed)
    yield gpus

    launches = launches_on_cpus(probed.backends, with_tf_keras=_is_ok(tf_keras), with_torch=_is_ok(torch))
    yield from map(proof_check, prove_all(launches, {}))
    if probed.gpus and gpus.outcome != "problem":
        yield from _gpu_proofs(probed.gpus, record, with_torch=_is_ok(torch))


def _is_ok(check: Check | None) -> bool:
    return check is not None and check.outcome == "ok"


def require_current_horovod() -> str:
    """Horovod's version, if it was built with today's patches. Users' programs need those; `train` does not."""
    version = require_matching_horovod()
    record = installed_record()
    assert record is not None
    if record.patches == source.patches_digest():
        return version
    if record.patches:
        raise UserError(f"Horovod {version} was built with the patches of another version of hvbench. {_REBUILD}")
    builder = "was built by an earlier hvbench" if record.backends else "was not built by hvbench"
    raise UserError(f"Horovod {version} {builder}, so Keras 3's `fit` may not average its gradients. {_REBUILD}")


def torch_check(record: BuildRecord) -> Check | None:
    """Whether horovod.torch fits the installed PyTorch. None if there is neither."""
    # It is a problem only if a horovod.torch that worked no longer does.
    outcome: Outcome = "problem" if record.pytorch else "warning"
    try:
        torch = buildable_torch()
    except UserError as error:
        return Check("PyTorch", outcome, str(error))
    if torch is None and record.pytorch is None:
        return None
    if torch is None:
        return Check("PyTorch", "warning", f"Horovod was built for PyTorch {record.pytorch}, which is gone. {_REBUILD}")
    if record.pytorch is None:
        return Check("PyTorch", outcome, f"Horovod was built without PyTorch. {_REBUILD}")
    if record.pytorch != torch.version:
        changed = f"Horovod was built for PyTorch {record.pytorch}, but {torch.version} is installed now."
        return Check("PyTorch", outcome, f"{changed} {_REBUILD}")
    return Check("PyTorch", "ok", torch.version)


def _tf_keras_check() -> Check | None:
    try:
        version = usable_tf_keras()
    except UserError as error:
        return Check("tf_keras", "warning", str(error))
    return Check("tf_keras", "ok", version) if version else None


def proof_check(proof: Proof) -> Check:
    if proof.failure:
        return Check(proof.title, "problem", f"{proof.failure}\n{proof.advice}")
    return Check(proof.title, "ok", f"{units.counted(proof.launch.ranks, 'rank')} ended with the right weight")


def _gpu_proofs(gpus: int, record: BuildRecord, with_torch: bool) -> Iterator[Check]:
    """Repeats the proofs with one rank on each GPU, because under NCCL two ranks cannot share one."""
    yield from map(proof_check, prove(ProofLaunch(("tensorflow",), ranks=gpus, device="gpu")))
    torch = buildable_torch() if with_torch else None
    if torch is None or torch.cuda_version is None:
        return
    if "nccl" in record.backends and not record.pytorch_has_nccl:
        detail = f"PyTorch is for CUDA {torch.cuda_version}, unlike TensorFlow, so its gradients pass through the host."
        yield Check("NCCL for PyTorch", "warning", detail)
    yield from map(proof_check, prove(ProofLaunch(("torch",), ranks=gpus, device="gpu")))


def _launcher_on_path() -> str:
    """The path of the horovodrun on PATH, which must be this environment's if the environment has one."""
    folder = Path(sys.executable).parent
    expected = folder / "horovodrun"
    found = shutil.which("horovodrun")
    if found is None or (expected.exists() and not expected.samefile(found)):
        raise UserError(
            f'This environment\'s horovodrun is not on PATH. Run: export PATH={shell_words(folder)}:"$PATH"'
        )
    return found


def gpu_check(names: list[str], probed: Probed) -> Check:
    """Whether TensorFlow can use the GPUs that the driver lists, which have these `names`."""
    has_nccl = "nccl" in probed.backends
    no_nccl = "gradients will travel through host memory. Run: hvbench setup --nccl"
    if not names and not probed.gpus:
        # As on a login node, whose environment the nodes with GPUs share.
        if toolchain.package_version(NCCL_PACKAGE) and not has_nccl:
            return Check("GPUs", "warning", f"None here, and Horovod has no NCCL. On hosts with GPUs, {no_nccl}")
        return Check("GPUs", "ok", "none found; training will use the CPUs")

    warnings = "".join(f"\n    TensorFlow: {warning}" for warning in probed.gpu_warnings)
    if not probed.gpus:
        fix = "Check CUDA_VISIBLE_DEVICES, or run: pip install 'tensorflow[and-cuda]==2.22.*' && hvbench setup"
        return Check("GPUs", "warning", f"The driver lists {len(names)}, but TensorFlow sees none. {fix}{warnings}")
    seen = f"TensorFlow sees {probed.gpus}"
    if probed.gpu_failure:
        return Check("GPUs", "problem", f"{seen}, but cannot compute on them. {probed.gpu_failure}{warnings}")
    if not has_nccl:
        return Check("GPUs", "warning", f"{seen}, but {no_nccl}{warnings}")
    outcome: Outcome = "warning" if warnings else "ok"
    return Check("GPUs", outcome, f"{seen}, and ran an op on each: {', '.join(names)}{warnings}")
