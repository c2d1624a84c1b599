"""Takes horovodrun's options. Horovod parses them and checks the hosts, and the ranks are started here."""

from typing import NoReturn

from hvbench.errors import UserError
from hvbench.missing_libraries import missing_libraries_explained
from hvbench.outputs.streams import lost_output_tolerated
from hvbench.terminal import exit_on_user_error


def _refuse_elastic(arguments: object) -> NoReturn:
    raise UserError("An elastic job needs horovodrun itself.")


with exit_on_user_error(), lost_output_tolerated(), missing_libraries_explained():
    from horovod.runner import launch

    from hvbench.launch.gloo import run_gloo
    from hvbench.launch.mpi import run_mpi

    launch.gloo_run = run_gloo
    launch.mpi_run = run_mpi
    launch._run_elastic = _refuse_elastic
    launch.run_commandline()
