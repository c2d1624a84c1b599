"""Bolt's DLRM: a bottom network beside a hashed embedding, and a top network on both."""

import numpy as np
import tensorflow as tf

from hvbench.config.networks import DlrmConfig
from hvbench.data.splits import Batch
from hvbench.kernels.factors import Vectors
from hvbench.kernels.packing import PaddedSize, exact_size
from hvbench.kernels.stock import Kernels
from hvbench.workloads.base import Inputs
from hvbench.workloads.networks.layers import add_normal_weight, factor_keeper
from hvbench.workloads.networks.network import Network

EMBEDDING = "embedding/block"


def murmur_hash(numbers: np.ndarray, seed: int) -> np.ndarray:
    """MurmurHash3's 32 bits, of each uint32."""

    def rotated(bits: np.ndarray, places: int) -> np.ndarray:
        return (bits << places) | (bits >> (32 - places))

    bits = rotated(numbers * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593) ^ np.uint32(seed)
    bits = (rotated(bits, 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(numbers.itemsize)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Dlrm(Network):
    config: DlrmConfig

    def __init__(self, config: DlrmConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(config, dtype, seed, kernels)
        self._seed = seed
        # Slices overlap, so each value is a row of its own.
        add_normal_weight(self, EMBEDDING, (2**config.log_embedding_block_size + config.lookup_size, 1))

    @property
    def input_spec(self) -> Inputs:
        shape = [None, self.config.num_embedding_lookups, self.config.categorical_features]
        return super().input_spec | {"offsets": tf.TensorSpec(shape, tf.int32)}

    def inputs(self, batch: Batch, padded_size: PaddedSize = exact_size) -> Inputs:
        lookups = self.config.num_embedding_lookups
        tokens = batch["ids"].reshape(len(batch["examples"]), 1, -1)
        hashes = murmur_hash(tokens * np.uint32(lookups) + np.arange(lookups, dtype=np.uint32)[:, None], self._seed)
        offsets = hashes >> (32 - self.config.log_embedding_block_size)
        return super().inputs(batch) | {"offsets": offsets.astype(np.int32)}

    def _last_inputs(self, inputs: Inputs, sparsely: bool) -> Vectors:
        config = self.config
        layers = list(self.layers.values())
        bottom_layers = layers[: len(config.bottom_layers)]
        hidden_top_layers = layers[len(config.bottom_layers) : -1]
        bottom = self._through(bottom_layers, inputs["features"], inputs, sparsely)
        places = inputs["offsets"][:, :, None, :] + tf.range(config.lookup_size)[:, None]
        places = tf.reshape(places, [-1, config.categorical_features])
        rows = Vectors.of_equal_length(places, tf.ones_like(places, tf.float32))
        embedded = self.products.row_sums(self.weight(EMBEDDING), rows, factor_keeper(self, EMBEDDING))
        both = tf.concat([bottom.values, tf.reshape(embedded, [-1, config.embedding_width])], axis=1)
        return self._through(hidden_top_layers, Vectors.dense(both), inputs, sparsely)

    def factor_sizes(self, batch: Batch) -> dict[str, float]:
        looked_up = self.config.embedding_width * (2 * self.config.categorical_features + 2)
        return super().factor_sizes(batch) | {EMBEDDING: looked_up}
