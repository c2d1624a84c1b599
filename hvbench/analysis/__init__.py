"""Pure functions from a run's tables to findings."""
