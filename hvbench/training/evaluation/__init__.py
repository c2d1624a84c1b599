"""Scoring a model, during training or from a checkpoint, and translating with it."""
