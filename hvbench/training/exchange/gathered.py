"""What is gathered from all ranks and not summed, such as the factors of gradients."""

import io
import pickle
from typing import Any

import numpy as np
import tensorflow as tf


class Gathered:
    """Tensors from each pass of each rank, joined end to end. All ranks get them in the same order."""

    def __init__(self) -> None:
        self._passes: list[Any] = []

    def add(self, tensors: dict[str, Any]) -> None:
        self._passes.append(tf.nest.map_structure(np.asarray, tensors))

    def take_message(self) -> np.ndarray:
        """What this rank has added, as bytes. So one allgather carries tensors of any types and lengths."""
        message = np.frombuffer(pickle.dumps(self._passes, pickle.HIGHEST_PROTOCOL), np.uint8)
        self._passes = []
        return message

    def receive(self, messages: tf.Tensor) -> None:
        """Takes the messages of all ranks, which lie end to end."""
        data = np.asarray(messages).data
        stream = io.BytesIO(data)
        while stream.tell() < len(data):
            self._passes += pickle.load(stream)

    def take_joined(self) -> dict[str, Any]:
        passes = self._passes
        self._passes = []
        if not passes:
            return {}
        if len(passes) == 1:
            return passes[0]
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *passes)


def any_length(tensors: Any) -> Any:
    """The specification of what `Gathered` makes of such tensors: the same, with any first dimension."""
    return tf.nest.map_structure(lambda tensor: tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype), tensors)
