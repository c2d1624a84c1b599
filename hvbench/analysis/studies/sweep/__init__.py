"""What the runs of sweeps say together."""
