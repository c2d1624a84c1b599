"""The report of `hvbench predict`."""
