"""Training by a user's file with AlgoPerf's five functions."""
