"""Several runs seen together: sweeps, tunings and comparisons."""
