"""What `hvbench watch` shows of a run, as a screen and as JSON."""
