"""What a job would take, and cost, on each of several choices of hardware."""
