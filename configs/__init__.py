"""The presets, installed as hvbench.presets."""
