"""The report on one or more tunings: leaderboards and targets."""
