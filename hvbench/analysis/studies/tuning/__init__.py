"""From a tuning's trials to times, scores and targets."""
