"""Running a matrix of runs, here or through Slurm."""
