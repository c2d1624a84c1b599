"""The typed run config, presets and --set."""
