from typing import Annotated

import typer

from hvbench.cli.common import Json, print_json, progress_aside
from hvbench.terminal import say


def setup(
    mpi: Annotated[bool | None, typer.Option(help="Build with MPI. Default: if mpicxx is present.")] = None,
    nccl: Annotated[
        bool | None, typer.Option(help="Build with NCCL. Default: with a GPU or the cuda extra, if CUDA is present.")
    ] = None,
    torch: Annotated[bool | None, typer.Option(help="Build horovod.torch. Default: if PyTorch is installed.")] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Compile again even if a wheel is cached.")] = False,
    as_json: Json = False,
) -> None:
    """Install what training needs, build Horovod and the CPU kernels, and prove that two ranks train correctly."""
    from hvbench.install.packages import install_missing_requirements

    with progress_aside(as_json):
        installed = install_missing_requirements()
        # Only now, because it imports the build tools, and a NumPy that pip may have just replaced.
        from hvbench.install.setup import set_up

        done = set_up(mpi=mpi, nccl=nccl, torch=torch, rebuild=rebuild)
        for note in done.notes:
            say(f"Warning: {note}")
    plan = done.plan
    if as_json:
        print_json(
            {
                "horovod": done.horovod_version,
                "tensorflow": plan.tensorflow_version,
                "torch": plan.torch.version if plan.torch else None,
                "backends": plan.backends,
                "installed": installed,
                "needed": done.needed,
                "proved": plan.controllers,
                "proved_front_ends": done.proved_front_ends,
                "notes": done.notes,
            }
        )
        return
    frameworks = f"TensorFlow {plan.tensorflow_version}"
    if plan.torch:
        frameworks += f" and PyTorch {plan.torch.version}"
    say(f"Horovod works with {frameworks} ({', '.join(plan.backends)}). Next: hvbench demo")
