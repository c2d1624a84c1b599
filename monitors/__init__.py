"""The sampling profiles, shipped as `hvbench.profiles`."""
