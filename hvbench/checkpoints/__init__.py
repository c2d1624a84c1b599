"""Reading anyone's checkpoints."""
