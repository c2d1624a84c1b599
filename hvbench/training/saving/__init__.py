"""Writing a run's checkpoints, and resuming from them."""
