"""What models are made of besides matrix products, each in TensorFlow's own ops and in a faster form."""
