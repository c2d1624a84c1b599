"""Takes horovodrun's options. Horovod parses them and checks the hosts, and the ranks are started here."""

from horovod.runner import launch

from hvbench.launch.gloo import run_gloo
from hvbench.launch.mpi import run_mpi
from hvbench.streams import lost_output_tolerated
from hvbench.terminal import exit_on_user_error

with exit_on_user_error(), lost_output_tolerated():
    launch.gloo_run = run_gloo
    launch.mpi_run = run_mpi
    launch.run_commandline()
