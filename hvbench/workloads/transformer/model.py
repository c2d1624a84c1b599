"""A pre-norm Transformer whose source embedding, target embedding and output projection are one matrix."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from hvbench.config.models import TransformerConfig
from hvbench.data.splits import Batch
from hvbench.data.vocabulary import PAD, START
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.packing import PACKING_SPEC, Packing, PaddedSize, exact_size, pack
from hvbench.kernels.stock import Kernels, Stage, directly
from hvbench.kernels.tied_embedding import look_up, projected_cross_entropy
from hvbench.workloads.base import Inputs, SingleLabelWorkload, SmoothedTarget


class Transformer(SingleLabelWorkload):
    @property
    def input_spec(self) -> dict[str, Any]:
        return {"source": PACKING_SPEC, "target": PACKING_SPEC, "labels": tf.TensorSpec([None], tf.int32)}

    def __init__(self, config: TransformerConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(dtype, seed, kernels, SmoothedTarget(config.vocabulary_size, config.label_smoothing))
        self.config = config
        width = config.d_model
        self.add_weight(
            "embedding", self.random.standard_normal((config.vocabulary_size, width), np.float32) / width**0.5
        )
        for stack in ("encoder", "decoder"):
            for layer in self.layers(stack):
                self._add_attention(f"{layer}/self_attention", query_key_value=3, output=1)
                if stack == "decoder":
                    self._add_attention(f"{layer}/source_attention", query=1, key_value=2, output=1)
                self._add_feed_forward(f"{layer}/feed_forward")
            self._add_norm(stack)

    def layers(self, stack: str) -> list[str]:
        """The names of the layers of the `encoder` or the `decoder`."""
        return [f"{stack}/layer_{number}" for number in range(self.config.layers)]

    def _glorot(self, inputs: int, outputs: int) -> np.ndarray:
        return (2 * self.random.random((inputs, outputs), np.float32) - 1) * math.sqrt(6 / (inputs + outputs))

    def _add_norm(self, block: str) -> None:
        self.add_weight(f"{block}/norm/scale", np.ones(self.config.d_model))
        self.add_weight(f"{block}/norm/bias", np.zeros(self.config.d_model))

    def _add_attention(self, block: str, **projections_by_name: int) -> None:
        """Adds an attention block. Projections of one input sit side by side in a matrix, each initialised alone."""
        self._add_norm(block)
        for name, count in projections_by_name.items():
            parts = [self._glorot(self.config.d_model, self.config.d_model) for _ in range(count)]
            self.add_weight(f"{block}/{name}", np.hstack(parts))

    def _add_feed_forward(self, block: str) -> None:
        width = self.config.d_model
        hidden_width = self.config.d_ff
        self._add_norm(block)
        self.add_weight(f"{block}/hidden/kernel", self._glorot(width, hidden_width))
        self.add_weight(f"{block}/hidden/bias", np.zeros(hidden_width))
        self.add_weight(f"{block}/output/kernel", self._glorot(hidden_width, width))
        self.add_weight(f"{block}/output/bias", np.zeros(width))

    def inputs(self, batch: Batch, padded_size: PaddedSize = exact_size) -> Inputs:
        source = pack(batch["source"], "source", padded_size)
        target = pack(batch["target"], "target", padded_size)
        previous = np.where(target.positions == 0, START, np.roll(target.ids, 1))
        labels = np.where(target.ids == PAD, -1, target.ids)
        return {"source": source, "target": target._replace(ids=previous), "labels": labels}

    def loss_sum(self, inputs: Inputs, dropout: Dropout) -> tf.Tensor:
        final, table = self._decode(inputs, dropout, self.kernels.stage)
        labels = inputs["labels"]
        target = self.target
        cross_entropy = projected_cross_entropy(self.kernels, final, table, labels, target.on_label, target.on_others)
        return cross_entropy - target.entropy * tf.reduce_sum(tf.cast(labels >= 0, tf.float32))

    def predictions(self, inputs: Inputs, dropout: Dropout | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        final, _ = self._decode(inputs, dropout or Dropout(None), directly)
        return self.logits(final), inputs["labels"]

    def _decode(self, inputs: Inputs, dropout: Dropout, stage: Stage) -> tuple[tf.Tensor, tf.Tensor]:
        """The decoder's last values, and the matrix that projects them."""
        source = inputs["source"]
        target = inputs["target"]

        def decoder_layer(layer: str, values: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
            values = self._self_attention(layer, values, target, dropout, causal=True)
            block = f"{layer}/source_attention"
            projections = [self.project(block, "query", values), self.product(memory, f"{block}/key_value")]
            values = self._attention(block, values, projections, target, source, dropout, causal=False)
            return self.feed_forward(layer, values, dropout)

        rows, table = look_up(self.weight("embedding"), tf.concat([source.ids, target.ids], axis=0))
        source_rows, target_rows = tf.split(rows, [tf.size(source.ids), -1])
        memory = self.encode(source_rows, source, dropout, stage)
        values = stage(functools.partial(self.embed, dropout=dropout), target_rows, target.positions)
        for layer in self.layers("decoder"):
            values = stage(functools.partial(decoder_layer, layer), values, memory)
        return stage(functools.partial(self.norm, "decoder"), values), table

    def encode(self, rows: tf.Tensor, source: Packing, dropout: Dropout, stage: Stage = directly) -> tf.Tensor:
        def encoder_layer(layer: str, values: tf.Tensor) -> tf.Tensor:
            values = self._self_attention(layer, values, source, dropout, causal=False)
            return self.feed_forward(layer, values, dropout)

        values = stage(functools.partial(self.embed, dropout=dropout), rows, source.positions)
        for layer in self.layers("encoder"):
            values = stage(functools.partial(encoder_layer, layer), values)
        return stage(functools.partial(self.norm, "encoder"), values)

    def embed(self, rows: tf.Tensor, positions: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """A stack's input: the tokens' rows of the embedding, scaled, plus the sinusoids of their positions."""
        half = self.config.d_model // 2
        frequencies = np.exp(-np.arange(half) * math.log(1e4) / (half - 1)).astype(np.float32)
        angles = tf.cast(positions, tf.float32)[:, None] * frequencies
        values = rows * self.config.d_model**0.5 + tf.concat([tf.sin(angles), tf.cos(angles)], axis=1)
        values = tf.cast(values, self.dtype)
        return self._add_branch(tf.zeros_like(values), values, dropout)

    def logits(self, final: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.matmul(final, tf.cast(self.weight("embedding"), self.dtype), transpose_b=True), tf.float32)

    def norm(self, block: str, values: tf.Tensor) -> tf.Tensor:
        return self.kernels.layer_norm(values, self.weight(f"{block}/norm/scale"), self.weight(f"{block}/norm/bias"))

    def project(self, block: str, name: str, values: tf.Tensor) -> tf.Tensor:
        return self.product(self.norm(block, values), f"{block}/{name}")

    def _self_attention(
        self, layer: str, values: tf.Tensor, packing: Packing, dropout: Dropout, causal: bool
    ) -> tf.Tensor:
        block = f"{layer}/self_attention"
        projections = [self.project(block, "query_key_value", values)]
        return self._attention(block, values, projections, packing, packing, dropout, causal)

    def _attention(
        self,
        block: str,
        values: tf.Tensor,
        projections: list[tf.Tensor],
        queries: Packing,
        keys: Packing,
        dropout: Dropout,
        causal: bool,
    ) -> tf.Tensor:
        mask = dropout.mask(self.config.rate_or_default(self.config.attention_dropout))
        attended = self.kernels.attend(projections, queries, keys, self.config.heads, causal, mask)
        return self._add_branch(values, self.product(attended, f"{block}/output"), dropout)

    def feed_forward(self, layer: str, values: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        block = f"{layer}/feed_forward"
        mask = dropout.mask(self.config.rate_or_default(self.config.relu_dropout))
        hidden = self.project(block, "hidden/kernel", values)
        hidden = self.kernels.relu_dropout(hidden, self.weight(f"{block}/hidden/bias"), mask)
        output = self.product(hidden, f"{block}/output/kernel")
        return self._add_branch(values, output, dropout, self.weight(f"{block}/output/bias"))

    def _add_branch(
        self, values: tf.Tensor, branch: tf.Tensor, dropout: Dropout, bias: tf.Tensor | None = None
    ) -> tf.Tensor:
        """A residual connection: `values` plus the dropped-out sum of `branch` and `bias`."""
        bias = tf.zeros([self.config.d_model]) if bias is None else bias
        return self.kernels.dropout_add(branch, bias, values, dropout.mask(self.config.dropout))

    def flops(self, batch: Batch) -> float:
        source = (batch["source"] != PAD).sum(axis=1).astype(float)
        target = (batch["target"] != PAD).sum(axis=1).astype(float)
        width = self.config.d_model
        feed_forward = 2 * self.config.d_model * self.config.d_ff
        dense = (source + target).sum() * (6 * width**2 + feed_forward)
        attention = 2 * width * (source**2 + target**2 + source * target).sum()
        products = self.config.layers * (dense + attention) + target.sum() * width * self.config.vocabulary_size
        return float(6 * products)
