"""Readers, the tokenizer, batching and downloads."""
