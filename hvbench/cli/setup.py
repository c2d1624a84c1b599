from typing import Annotated

import typer

from hvbench.cli.common import Json, print_json, progress_aside
from hvbench.errors import UserError
from hvbench.terminal import say


def setup(
    mpi: Annotated[bool | None, typer.Option(help="Build with MPI. Default: if mpicxx is present.")] = None,
    nccl: Annotated[bool | None, typer.Option(help="Build with NCCL. Default: if a GPU and CUDA are present.")] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Compile again even if a wheel is cached.")] = False,
    as_json: Json = False,
) -> None:
    """Build Horovod and the CPU kernels for the installed TensorFlow, and prove it with a two-rank allreduce."""
    from hvbench.install.build import install_horovod
    from hvbench.install.kernels import install_kernels
    from hvbench.install.proof import prove_local_allreduce
    from hvbench.install.status import require_matching_horovod
    from hvbench.install.toolchain import plan_build
    from hvbench.launch.loopback import loopback_library

    with progress_aside(as_json):
        plan, notes = plan_build(mpi, nccl)
        needed = install_horovod(plan, rebuild)
        try:
            install_kernels(rebuild)
            loopback_library()
        except UserError as error:  # Training works without them.
            notes.append(str(error))
        for note in notes:
            say(f"Warning: {note}")
        version = require_matching_horovod()
        say(f"Trying a two-rank allreduce over {' and '.join(plan.controllers)}")
        for controller in plan.controllers:
            prove_local_allreduce(controller)
    if as_json:
        versions = {"horovod": version, "tensorflow": plan.tensorflow_version}
        print_json(versions | {"backends": plan.backends, "needed": needed, "proved": plan.controllers, "notes": notes})
    else:
        say(f"Horovod works with TensorFlow {plan.tensorflow_version} ({', '.join(plan.backends)}). Next: hvbench demo")
