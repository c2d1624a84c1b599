"""What to build on this host: which frameworks' libraries, with which backends."""

from dataclasses import dataclass

from hvbench.errors import UserError
from hvbench.install.cuda import NCCL_PACKAGE, Cuda, require_cuda, suits_tensorflow
from hvbench.install.frameworks import TENSORFLOW_CUDA_MAJOR, Torch, buildable_torch, require_buildable_tensorflow
from hvbench.install.record import installed_record
from hvbench.install.toolchain import INSTALL_MPI, find_mpi, gpu_names, package_version


@dataclass(frozen=True)
class BuildPlan:
    tensorflow_version: str
    mpi_flags: str | None
    """What the MPI compiler links with; it tells one MPI from another. None builds without MPI."""
    cuda: Cuda | None
    torch: Torch | None = None

    @property
    def controllers(self) -> list[str]:
        return ["gloo"] if self.mpi_flags is None else ["gloo", "mpi"]

    @property
    def backends(self) -> list[str]:
        return [*self.controllers, "nccl"] if self.cuda else self.controllers

    @property
    def torch_cuda(self) -> Cuda | None:
        """The CUDA to build horovod.torch with. It has none unless PyTorch is for the toolkit's major version."""
        if self.torch and self.torch.cuda_version and suits_tensorflow(self.torch.cuda_version):
            return self.cuda
        return None


def plan_build(mpi: bool | None, nccl: bool | None, torch: bool | None = None) -> tuple[BuildPlan, list[str]]:
    """The build for this host, and notes on what it leaves out. A part that is None is built where present."""
    tensorflow_version = require_buildable_tensorflow()
    found_torch = None if torch is False else buildable_torch()
    if torch and found_torch is None:
        raise UserError("--torch needs PyTorch, and it is not installed. Run: pip install torch")

    record = installed_record()
    installed_backends = record.backends if record else []
    mpi_flags = _choose_mpi(mpi, is_installed="mpi" in installed_backends)
    cuda, notes = _choose_cuda(nccl, is_installed="nccl" in installed_backends)
    plan = BuildPlan(tensorflow_version, mpi_flags, cuda, found_torch)
    return plan, notes + _notes_on_torch_and_nccl(plan)


def _notes_on_torch_and_nccl(plan: BuildPlan) -> list[str]:
    if plan.cuda is None or plan.torch is None or plan.torch.cuda_version is None or plan.torch_cuda:
        return []
    notes = [
        f"PyTorch {plan.torch.version} is for CUDA {plan.torch.cuda_version}, so its gradients will travel "
        f"through host memory. For NCCL, install a PyTorch for CUDA {TENSORFLOW_CUDA_MAJOR}, as TensorFlow is."
    ]
    torch_nccl = f"nvidia-nccl-cu{plan.torch.cuda_version.partition('.')[0]}"
    if package_version(torch_nccl) and package_version(NCCL_PACKAGE):
        notes.append(
            f"{NCCL_PACKAGE} and {torch_nccl} overwrite each other's files, so one framework has the wrong one."
        )
    return notes


def _choose_mpi(wanted: bool | None, is_installed: bool) -> str | None:
    """The flags of the MPI to build with, or None to build without. An installed MPI is never dropped unasked."""
    if wanted is False:
        return None
    flags = find_mpi()
    if flags is None and wanted:
        raise UserError(f"--mpi needs an MPI compiler, and mpicxx was not found. Run {INSTALL_MPI}.")
    if flags is None and is_installed:
        raise UserError(
            f"The installed Horovod has MPI, but mpicxx was not found. Run {INSTALL_MPI}. "
            "To do without MPI: hvbench setup --no-mpi"
        )
    return flags


def _choose_cuda(wanted: bool | None, is_installed: bool) -> tuple[Cuda | None, list[str]]:
    """The toolkit to build NCCL with, and a note if GPUs will have to do without."""
    if wanted is False:
        return None, []
    # A login node has no GPU, so the `cuda` extra's NCCL also shows that GPUs are meant.
    if not (wanted or is_installed or package_version(NCCL_PACKAGE) or gpu_names()):
        return None, []
    try:
        return require_cuda(), []
    except UserError as error:
        if wanted:
            raise
        if is_installed:
            raise UserError(
                f"The installed Horovod has NCCL, and was left as it is. {error} "
                "To do without NCCL: hvbench setup --no-nccl"
            ) from None
        return None, [f"On GPUs, gradients will travel through host memory. {error}"]
