"""The step model's constants, fitted to many measurements of one job at once."""
