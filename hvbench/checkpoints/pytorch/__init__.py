"""PyTorch's and safetensors' files, read without PyTorch and without running anything that they name."""
