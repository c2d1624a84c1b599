"""A run directory into MLflow or TensorBoard. Training only writes the directory, and never waits for either."""
