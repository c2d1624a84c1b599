"""Other tools' logs into a run directory."""
