"""Recording a launch into a run directory, for our loop, a user's loop or any command."""
