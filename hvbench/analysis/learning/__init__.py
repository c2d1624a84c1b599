"""What a run's losses and scores say about the model."""
