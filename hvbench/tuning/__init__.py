"""Tuning update rules and submissions, as a sweep of trials."""
