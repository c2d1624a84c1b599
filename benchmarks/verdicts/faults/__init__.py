"""Faults that are applied to a running job from outside its processes."""
