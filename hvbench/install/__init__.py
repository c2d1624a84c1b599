"""Building Horovod, and checking that a host can train."""
