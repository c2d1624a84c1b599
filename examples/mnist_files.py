"""What the MNIST examples share: reading the data, and printing a rank's result."""

import gzip
import hashlib
from pathlib import Path

import numpy as np


def read_mnist(folder, split):
    """The images, as rows of 784 values from 0 to 1, and the labels. `split` is "train" or "t10k"."""
    pixels = _read_idx(Path(folder, f"{split}-images-idx3-ubyte"), header_bytes=16)
    labels = _read_idx(Path(folder, f"{split}-labels-idx1-ubyte"), header_bytes=8)
    return pixels.reshape(-1, 784).astype(np.float32) / 255, labels.astype(np.int64)


def _read_idx(path, header_bytes):
    content = path.read_bytes() if path.exists() else gzip.decompress(path.with_suffix(".gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_bytes)


def print_result(rank, accuracy, weights):
    """Ranks that print the same digest hold the same weights, bit for bit."""
    digest = hashlib.sha256(b"".join(array.tobytes() for array in weights)).hexdigest()
    print(f"rank {rank}: test accuracy {accuracy:.4f}, weights {digest[:16]}", flush=True)
