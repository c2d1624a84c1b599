"""This host: its hardware, its control group, a rank's share of it, and whether its processes are working."""
