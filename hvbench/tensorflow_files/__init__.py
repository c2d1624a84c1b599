"""The encodings that TensorFlow's checkpoints and event files share, read without TensorFlow."""
