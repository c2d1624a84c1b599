"""The checks of `hvbench doctor`: of this host, and of hosts that are to train together."""
