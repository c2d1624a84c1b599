"""Horovod training with monitors on every host. The interface is the `hvbench` command; no Python name is public."""

__version__ = "0.1.0"
