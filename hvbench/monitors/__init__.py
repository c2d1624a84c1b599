"""The agent that runs on each host: its samplers, and its link to the other hosts."""
