"""Experiments around runs: the emulated cluster and the network benchmark."""
