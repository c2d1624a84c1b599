"""The fully connected network, on which DLRM builds."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from hvbench.config.networks import AnyNetworkConfig
from hvbench.data.splits import Batch
from hvbench.kernels.compiled import CompiledKernels
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.hash_tables import Choice
from hvbench.kernels.packing import PaddedSize, exact_size
from hvbench.kernels.sparse import KeepFactors, SparseProducts, Vectors
from hvbench.kernels.stock import Kernels
from hvbench.workloads.base import Inputs, ThroughTables, Workload
from hvbench.workloads.networks.layers import ACTIVATIONS, FullyConnected
from hvbench.workloads.networks.outputs import Outputs, forced_targets, log_weights, targets_among

_FIRST_DEVIATION = 0.01


class Network(Workload):
    config: AnyNetworkConfig

    def __init__(self, config: AnyNetworkConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(dtype, seed, kernels)
        assert isinstance(kernels, CompiledKernels)
        self.config = config
        self.ops = kernels.ops
        self.products = SparseProducts(kernels.ops)
        self.layers = {name: FullyConnected(self, name, *own) for name, own in config.all_layers.items()}
        self.last = [*self.layers.values()][-1]
        for name, layer in self.layers.items():
            self.tables |= {
                f"{name}/{part}": own for part, own in (layer.tables.variables if layer.tables else {}).items()
            }
        self.step_key = tf.Variable(0, dtype=tf.int64)
        """Decides the random neurons that fill up an active set. The tables' upkeep sets it."""

    @property
    def through_tables(self) -> ThroughTables | None:
        if self.infers_sparsely and self.last.tables:
            return "all"
        # Hidden neurons that were never trained together can score far worse than the network that was trained.
        return "hidden" if self._has_sparse_hidden_layer else None

    @property
    def _has_sparse_hidden_layer(self) -> bool:
        return any(layer.tables for layer in self.layers.values() if layer is not self.last)

    def add_normal(self, name: str, shape: tuple[int, ...]) -> None:
        values = self.random.standard_normal(shape, np.float32)
        values *= _FIRST_DEVIATION
        self.add_weight(name, values)

    def keeper(self, name: str) -> KeepFactors:
        return functools.partial(self.factors.__setitem__, name)

    @property
    def input_spec(self) -> Inputs:
        ids = tf.TensorSpec([None], tf.int32)
        values = tf.TensorSpec([None])
        dense = Vectors(ids, ids, tf.TensorSpec([None, self.config.input_dim]))
        features = Vectors(ids, ids, values) if self.config.format == "svm" else dense
        return {"examples": tf.TensorSpec([None], tf.int64), "features": features, "targets": Vectors(ids, ids, values)}

    def inputs(self, batch: Batch, padded_size: PaddedSize = exact_size) -> Inputs:
        counts = batch["labels_lengths"]
        labels = batch["labels"]
        none = np.zeros(0, np.int32)
        if self.config.classes:
            targets = Vectors(counts, labels.astype(np.int32), 1 / np.repeat(counts, counts).astype(np.float32))
        else:
            targets = Vectors(counts, np.zeros(len(labels), np.int32), labels.astype(np.float32))
        if self.config.format == "svm":
            features = Vectors(batch["ids_lengths"], batch["ids"].astype(np.int32), batch["values"])
        else:
            features = Vectors(none, none, batch["values"].reshape(len(counts), -1))
        return {"examples": batch["examples"], "features": features, "targets": targets}

    def loss_sum(self, inputs: Inputs, dropout: Dropout) -> tf.Tensor:
        outputs, choice = self._sparse_outputs(inputs, self._last_inputs(inputs, sparsely=True), with_labels=True)
        if choice and self.config.sparse_inference_epoch is not None:
            buckets = tf.gather(choice.buckets, inputs["targets"].example_of_entry)
            self.missed_labels = [tf.boolean_mask(own, choice.is_missed) for own in (buckets, inputs["targets"].ids)]
        self.training_terms = self._terms(inputs, outputs, self.config.train_metrics)
        return tf.reduce_sum(outputs.losses())

    def score_terms(self, inputs: Inputs) -> dict[str, tf.Tensor]:
        hidden = self._last_inputs(inputs, sparsely=True)
        if self.through_tables == "all":
            terms = self._terms_of_active_outputs(inputs, hidden)
        else:
            terms = self._terms_of_all_outputs(inputs, hidden)
        if not self._has_sparse_hidden_layer:
            return terms
        if self.config.classes:
            has_skipped_tables = self.last.tables and not self.infers_sparsely
            sparse_terms = self._terms_of_active_outputs(inputs, hidden) if has_skipped_tables else terms
            terms["sparse_correct"] = sparse_terms["correct"]
        # Sparse inference is there to be fast, and is timed, so it gets no dense pass beside it.
        if not self.infers_sparsely:
            dense_terms = self._terms_of_all_outputs(inputs, self._last_inputs(inputs, sparsely=False))
            terms |= {f"dense_{name}": values for name, values in dense_terms.items()}
        return terms

    @property
    def _test_metrics(self) -> list[str]:
        return [*self.config.test_metrics, "accuracy"] if self.config.classes else [*self.config.test_metrics]

    def _terms_of_all_outputs(self, inputs: Inputs, hidden: Vectors) -> dict[str, tf.Tensor]:
        outputs = Outputs(self.config, self.kernels, self.last.of_all(hidden), inputs["targets"])
        return self._terms(inputs, outputs, self._test_metrics) | self._loss_terms(outputs)

    def _terms_of_active_outputs(self, inputs: Inputs, hidden: Vectors) -> dict[str, tf.Tensor]:
        unaided, choice = self._sparse_outputs(inputs, hidden, with_labels=False)
        # A label that was not found has no cross-entropy, so the loss is that of training.
        aided, _ = self._sparse_outputs(inputs, hidden, with_labels=True)
        return self._terms(inputs, unaided, self._test_metrics, choice) | self._loss_terms(aided)

    def _loss_terms(self, outputs: Outputs) -> dict[str, tf.Tensor]:
        return dict.fromkeys(["loss", *["cross_entropy"] * (self.config.loss == "cross_entropy")], outputs.losses())

    def _terms(
        self, inputs: Inputs, outputs: Outputs, metrics: list[Any], choice: Choice | None = None
    ) -> dict[str, tf.Tensor]:
        terms = {}
        targets = inputs["targets"]

        def per_example(own: Vectors, values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(values, own.example_of_entry, tf.size(own.lengths))

        if "accuracy" in metrics:
            terms["correct"] = outputs.is_correct()
        if "wmape" in metrics:
            squares = per_example(targets, targets.values**2)
            # Neurons that are not active give 0.
            unmet = squares - per_example(outputs.targets, outputs.targets.values**2) if choice else 0.0
            terms["error_norm"] = tf.sqrt(outputs.error_norms() ** 2 + tf.maximum(unmet, 0.0))
            terms["label_norm"] = tf.sqrt(squares)
        if "auc" in metrics:
            # The difference of the logits orders examples as the probability does, and never rounds to a tie at 1.
            signs = tf.constant([-1.0, 1.0] if self.config.classes else [1.0])
            terms["score"] = tf.reduce_sum(outputs.logits * (tf.gather(signs, choice.active) if choice else signs), 1)
            positive = targets.ids > 0 if self.config.classes else targets.values > 0
            terms["is_positive"] = per_example(targets, tf.cast(positive, tf.float32))
        return terms

    def _last_inputs(self, inputs: Inputs, sparsely: bool) -> Vectors:
        return self._through([*self.layers.values()][:-1], inputs["features"], inputs, sparsely)

    def _through(self, layers: list[FullyConnected], values: Vectors, inputs: Inputs, sparsely: bool) -> Vectors:
        for layer in layers:
            activate = ACTIVATIONS[layer.config.activation]
            if layer.tables and sparsely:
                choice = layer.tables.choose(values, None, self._keys(inputs, layer))
                values = Vectors.of_equal_length(choice.active, activate(layer.of_active(values, choice)))
            else:
                values = Vectors.dense(activate(layer.of_all(values)))
        return values

    def _sparse_outputs(self, inputs: Inputs, hidden: Vectors, with_labels: bool) -> tuple[Outputs, Choice | None]:
        targets = inputs["targets"]
        if not self.last.tables:
            return Outputs(self.config, self.kernels, self.last.of_all(hidden), targets), None
        choice = self.last.tables.choose(hidden, targets if with_labels else None, self._keys(inputs, self.last))
        targets = (forced_targets if with_labels else targets_among)(choice.active, targets)
        logits = self.last.of_active(hidden, choice)
        if with_labels and self.last.config.random_share:
            logits += log_weights(choice, self.last.config.dim)
        return Outputs(self.config, self.kernels, logits, targets), choice

    def _keys(self, inputs: Inputs, layer: FullyConnected) -> tf.Tensor:
        """By the example and not its place, so that the number of ranks changes nothing."""
        return inputs["examples"] * len(self.layers) + [*self.layers.values()].index(layer) + self.step_key

    def _entries(self, batch: Batch) -> Iterator[tuple[FullyConnected, float, bool, int]]:
        """Each layer, the mean entries of its input, whether those are sparse, and its active neurons."""
        entries = len(batch["values"]) / len(batch["examples"])
        is_sparse = self.config.format == "svm"
        for layer, (width, _) in zip(self.layers.values(), self.config.all_layers.values(), strict=True):
            active = layer.sampling.active if layer.sampling else layer.config.dim
            yield layer, entries if is_sparse else width, is_sparse, active
            entries = active
            is_sparse = bool(layer.sampling)

    def flops(self, batch: Batch) -> float:
        """Of the active neurons only."""
        products = [inputs * active for _, inputs, _, active in self._entries(batch)]
        return 2.0 * len(batch["examples"]) * (3 * sum(products) - products[0])

    def factor_sizes(self, batch: Batch) -> dict[str, float]:
        return {
            layer.kernel_name: inputs * (1 + is_sparse) + active * (1 + bool(layer.sampling))
            for layer, inputs, is_sparse, active in self._entries(batch)
            if is_sparse or layer.sampling
        }
