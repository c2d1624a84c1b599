"""The Transformer for translation."""
