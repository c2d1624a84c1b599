"""An emulated cluster on one machine, with real ssh and real Slurm."""
