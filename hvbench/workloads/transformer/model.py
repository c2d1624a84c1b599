"""A pre-norm Transformer whose source embedding, target embedding and output projection are one matrix."""

import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from hvbench.config.models import TransformerConfig
from hvbench.data.splits import Batch
from hvbench.data.vocabulary import PAD, START
from hvbench.workloads.base import Dropout, Tensors, Workload, smoothed_loss
from hvbench.workloads.transformer.packing import MASKED, Packing, take_rows

_NORM_EPSILON = 1e-6


class Transformer(Workload):
    batch_spec: ClassVar = {side: tf.TensorSpec([None, None], tf.int32) for side in ("source", "target")}

    def __init__(self, config: TransformerConfig, dtype: tf.DType, seed: int) -> None:
        super().__init__(dtype, seed)
        self.config = config
        width = config.d_model
        self.add_weight(
            "embedding", self.random.standard_normal((config.vocabulary_size, width), np.float32) / width**0.5
        )
        for stack in ("encoder", "decoder"):
            for layer in self.layers(stack):
                self._add_block(f"{layer}/self_attention", query_key_value=3, output=1)
                if stack == "decoder":
                    self._add_block(f"{layer}/source_attention", query=1, key_value=2, output=1)
                self._add_norm(f"{layer}/feed_forward")
                for name, shape in (("hidden", (width, config.d_ff)), ("output", (config.d_ff, width))):
                    self.add_weight(f"{layer}/feed_forward/{name}/kernel", self._glorot(*shape))
                    self.add_weight(f"{layer}/feed_forward/{name}/bias", np.zeros(shape[1]))
            self._add_norm(stack)

    def layers(self, stack: str) -> list[str]:
        return [f"{stack}/layer_{number}" for number in range(self.config.layers)]

    def _glorot(self, inputs: int, outputs: int) -> np.ndarray:
        return (2 * self.random.random((inputs, outputs), np.float32) - 1) * math.sqrt(6 / (inputs + outputs))

    def _add_norm(self, block: str) -> None:
        self.add_weight(f"{block}/norm/scale", np.ones(self.config.d_model))
        self.add_weight(f"{block}/norm/bias", np.zeros(self.config.d_model))

    def _add_block(self, block: str, **projections_by_name: int) -> None:
        """Projections of the same input sit side by side in one matrix, each initialised as if alone."""
        self._add_norm(block)
        for name, count in projections_by_name.items():
            parts = [self._glorot(self.config.d_model, self.config.d_model) for _ in range(count)]
            self.add_weight(f"{block}/{name}", np.hstack(parts))

    def outputs(self, batch: Tensors, dropout: Dropout) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        source, target = Packing(batch["source"]), Packing(batch["target"])
        memory = self.encode(batch["source"], source, dropout)
        previous = tf.pad(batch["target"][:, :-1], [[0, 0], [1, 0]], constant_values=START)
        values = dropout(self.embed(target.ids(previous), target.positions), self.config.dropout)
        steps = tf.range(target.length)
        future_bias = tf.where(steps[None, :] <= steps[:, None], 0.0, MASKED)
        for layer in self.layers("decoder"):
            values += self._self_attention(f"{layer}/self_attention", values, target, future_bias, dropout)
            block = f"{layer}/source_attention"
            query = target.to_heads(self.project(block, "query", values), self.config.heads)
            source_keys, source_values = self.keys_and_values(block, memory, source)
            attended = self.attend(query, source_keys, source_values, source.padding_bias, dropout)
            values += dropout(target.from_heads(attended) @ self.weight(f"{block}/output"), self.config.dropout)
            values += self.feed_forward(layer, values, dropout)
        final, labels = self.norm("decoder", values), target.ids(batch["target"])
        logits = self.logits(final)
        embedding = self.weights["embedding"]
        label_direction = take_rows(embedding, labels) - tf.reduce_mean(embedding, axis=0)
        label_lead = tf.reduce_sum(tf.cast(final, tf.float32) * label_direction, axis=1)
        return smoothed_loss(logits, labels, label_lead, self.config.label_smoothing), logits, labels

    def encode(self, padded_ids: tf.Tensor, source: Packing, dropout: Dropout) -> tf.Tensor:
        values = dropout(self.embed(source.ids(padded_ids), source.positions), self.config.dropout)
        for layer in self.layers("encoder"):
            values += self._self_attention(f"{layer}/self_attention", values, source, source.padding_bias, dropout)
            values += self.feed_forward(layer, values, dropout)
        return self.norm("encoder", values)

    def embed(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        half = self.config.d_model // 2
        frequencies = np.exp(-np.arange(half) * math.log(1e4) / (half - 1)).astype(np.float32)
        angles = tf.range(tf.reduce_max(positions) + 1, dtype=tf.float32)[:, None] * frequencies
        signal = tf.gather(tf.concat([tf.sin(angles), tf.cos(angles)], axis=1), positions)
        return tf.cast(take_rows(self.weights["embedding"], ids) * self.config.d_model**0.5 + signal, self.dtype)

    def logits(self, final: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.matmul(final, self.weight("embedding"), transpose_b=True), tf.float32)

    def norm(self, block: str, values: tf.Tensor) -> tf.Tensor:
        values = tf.cast(values, tf.float32)
        centred = values - tf.reduce_mean(values, axis=1, keepdims=True)
        normal = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=1, keepdims=True) + _NORM_EPSILON)
        return tf.cast(normal * self.weights[f"{block}/norm/scale"] + self.weights[f"{block}/norm/bias"], self.dtype)

    def project(self, block: str, name: str, values: tf.Tensor) -> tf.Tensor:
        return self.norm(block, values) @ self.weight(f"{block}/{name}")

    def keys_and_values(self, block: str, memory: tf.Tensor, source: Packing) -> list[tf.Tensor]:
        return tf.split(source.to_heads(memory @ self.weight(f"{block}/key_value"), 2 * self.config.heads), 2, axis=1)

    def attend(
        self, query: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor, dropout: Dropout
    ) -> tf.Tensor:
        scores = tf.matmul(query * (self.config.d_model // self.config.heads) ** -0.5, keys, transpose_b=True)
        weights = tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32) + bias), self.dtype)
        return dropout(weights, self._rate(self.config.attention_dropout)) @ values

    def _self_attention(
        self, block: str, values: tf.Tensor, packing: Packing, bias: tf.Tensor, dropout: Dropout
    ) -> tf.Tensor:
        by_head = packing.to_heads(self.project(block, "query_key_value", values), 3 * self.config.heads)
        query, keys, own_values = tf.split(by_head, 3, axis=1)
        attended = packing.from_heads(self.attend(query, keys, own_values, bias, dropout))
        return dropout(attended @ self.weight(f"{block}/output"), self.config.dropout)

    def feed_forward(self, layer: str, values: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        block = f"{layer}/feed_forward"
        hidden = tf.nn.bias_add(self.project(block, "hidden/kernel", values), self.weight(f"{block}/hidden/bias"))
        hidden = dropout(tf.nn.relu(hidden), self._rate(self.config.relu_dropout))
        output = tf.nn.bias_add(hidden @ self.weight(f"{block}/output/kernel"), self.weight(f"{block}/output/bias"))
        return dropout(output, self.config.dropout)

    def _rate(self, own_rate: float | None) -> float:
        return self.config.dropout if own_rate is None else own_rate

    def flops(self, batch: Batch) -> float:
        source, target = ((batch[side] != PAD).sum(axis=1).astype(float) for side in ("source", "target"))
        width, feed_forward = self.config.d_model, 2 * self.config.d_model * self.config.d_ff
        dense = (source + target).sum() * (6 * width**2 + feed_forward)
        attention = 2 * width * (source**2 + target**2 + source * target).sum()
        products = self.config.layers * (dense + attention) + target.sum() * width * self.config.vocabulary_size
        return float(6 * products)
