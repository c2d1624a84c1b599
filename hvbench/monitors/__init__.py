"""The sidecar, and one sampler per source."""
