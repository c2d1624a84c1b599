"""What the readers of formats are built from: numbers and dates, clocks, logged steps, and logs of GPUs."""
