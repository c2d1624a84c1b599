"""The run directory's format: all that writers and readers share."""
