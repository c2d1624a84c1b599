"""A trained model as a SavedModel, which TensorFlow serves without hvbench."""
