"""The fully connected network, on which DLRM builds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hvbench.config.networks import AnyNetworkConfig
from hvbench.data.splits import Batch
from hvbench.kernels.compiled import CompiledKernels
from hvbench.kernels.dropout import Dropout
from hvbench.kernels.factors import Vectors
from hvbench.kernels.hash_tables import Choice
from hvbench.kernels.packing import PaddedSize, exact_size
from hvbench.kernels.sparse import SparseProducts
from hvbench.kernels.stock import Kernels
from hvbench.workloads.base import Inputs, ThroughTables, Workload
from hvbench.workloads.networks.layers import ACTIVATIONS, FullyConnected
from hvbench.workloads.networks.outputs import Outputs, forced_targets, log_weights, targets_among


class _LayerLoad(NamedTuple):
    """What one layer has to do for a mean example of a batch."""

    layer: FullyConnected
    input_entries: float
    has_sparse_input: bool
    active_neurons: int


class Network(Workload):
    config: AnyNetworkConfig

    def __init__(self, config: AnyNetworkConfig, dtype: tf.DType, seed: int, kernels: Kernels) -> None:
        super().__init__(dtype, seed, kernels)
        assert isinstance(kernels, CompiledKernels)
        self.config = config
        self.products = SparseProducts(kernels.ops)
        self.layers: dict[str, FullyConnected] = {}
        for name, (inputs, layer_config) in config.all_layers.items():
            layer = FullyConnected(self, kernels.ops, name, inputs, layer_config)
            self.layers[name] = layer
            if layer.tables:
                self.tables |= {f"{name}/{part}": variable for part, variable in layer.tables.variables.items()}
        self.last = list(self.layers.values())[-1]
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

    @property
    def input_spec(self) -> Inputs:
        ids = tf.TensorSpec([None], tf.int32)
        values = tf.TensorSpec([None])
        if self.config.format == "svm":
            features = Vectors(ids, ids, values)
        else:
            features = Vectors(ids, ids, tf.TensorSpec([None, self.config.input_dim]))
        return {"examples": tf.TensorSpec([None], tf.int64), "features": features, "targets": Vectors(ids, ids, values)}

    def inputs(self, batch: Batch, padded_size: PaddedSize = exact_size) -> Inputs:
        counts = batch["labels_lengths"]
        labels = batch["labels"]
        empty = np.zeros(0, np.int32)
        if self.config.classes:
            targets = Vectors(counts, labels.astype(np.int32), 1 / np.repeat(counts, counts).astype(np.float32))
        else:
            targets = Vectors(counts, np.zeros(len(labels), np.int32), labels.astype(np.float32))
        if self.config.format == "svm":
            features = Vectors(batch["ids_lengths"], batch["ids"].astype(np.int32), batch["values"])
        else:
            features = Vectors(empty, empty, batch["values"].reshape(len(counts), -1))
        return {"examples": batch["examples"], "features": features, "targets": targets}

    def loss_sum(self, inputs: Inputs, dropout: Dropout) -> tf.Tensor:
        outputs, choice = self._sparse_outputs(inputs, self._last_inputs(inputs, sparsely=True), with_labels=True)
        if choice and self.config.sparse_inference_epoch is not None:
            targets = inputs["targets"]
            buckets = tf.gather(choice.buckets, targets.example_of_entry)
            self.missed_labels = [
                tf.boolean_mask(buckets, choice.is_missed),
                tf.boolean_mask(targets.ids, choice.is_missed),
            ]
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

    def dense_outputs(self, features: tf.Tensor) -> tf.Tensor:
        """The last layer's activations for a matrix of features, with every neuron computed by TensorFlow's own ops."""
        return self._through(list(self.layers.values()), Vectors.dense(features), {}, sparsely=False).values

    @property
    def _test_metrics(self) -> list[str]:
        metrics: list[str] = list(self.config.test_metrics)
        if self.config.classes:
            metrics.append("accuracy")
        return metrics

    def _terms_of_all_outputs(self, inputs: Inputs, hidden: Vectors) -> dict[str, tf.Tensor]:
        outputs = Outputs(self.config, self.kernels, self.last.of_all(hidden), inputs["targets"])
        return self._terms(inputs, outputs, self._test_metrics) | self._loss_terms(outputs)

    def _terms_of_active_outputs(self, inputs: Inputs, hidden: Vectors) -> dict[str, tf.Tensor]:
        without_labels, choice = self._sparse_outputs(inputs, hidden, with_labels=False)
        # A label that was not found has no cross-entropy, so the loss is that of training.
        labels_included, _ = self._sparse_outputs(inputs, hidden, with_labels=True)
        return self._terms(inputs, without_labels, self._test_metrics, choice) | self._loss_terms(labels_included)

    def _loss_terms(self, outputs: Outputs) -> dict[str, tf.Tensor]:
        losses = outputs.losses()
        if self.config.loss == "cross_entropy":
            return {"loss": losses, "cross_entropy": losses}
        return {"loss": losses}

    def _terms(
        self, inputs: Inputs, outputs: Outputs, metrics: list[Any], choice: Choice | None = None
    ) -> dict[str, tf.Tensor]:
        """Each example's terms for the `metrics`. `choice` says which neurons `outputs` holds, if not all."""
        terms = {}
        targets = inputs["targets"]

        def per_example(vectors: Vectors, values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(values, vectors.example_of_entry, tf.size(vectors.lengths))

        if "accuracy" in metrics:
            terms["correct"] = outputs.is_correct()
        if "wmape" in metrics:
            squares = per_example(targets, targets.values**2)
            # A neuron that is not active gives 0, so its whole label counts as error.
            missed_squares = 0.0
            if choice:
                missed_squares = squares - per_example(outputs.targets, outputs.targets.values**2)
            terms["error_norm"] = tf.sqrt(outputs.error_norms() ** 2 + tf.maximum(missed_squares, 0.0))
            terms["label_norm"] = tf.sqrt(squares)
        if "auc" in metrics:
            # The difference of the logits orders examples as the probability does, and never rounds to a tie at 1.
            signs = tf.constant([-1.0, 1.0] if self.config.classes else [1.0])
            if choice:
                signs = tf.gather(signs, choice.active)
            terms["score"] = tf.reduce_sum(outputs.logits * signs, 1)
            positive = targets.ids > 0 if self.config.classes else targets.values > 0
            terms["is_positive"] = per_example(targets, tf.cast(positive, tf.float32))
        return terms

    def _last_inputs(self, inputs: Inputs, sparsely: bool) -> Vectors:
        """The input of the last layer."""
        hidden_layers = list(self.layers.values())[:-1]
        return self._through(hidden_layers, inputs["features"], inputs, sparsely)

    def _through(self, layers: list[FullyConnected], values: Vectors, inputs: Inputs, sparsely: bool) -> Vectors:
        """Passes `values` through hidden layers. If `sparsely`, those with tables compute only the chosen neurons."""
        for layer in layers:
            activate = ACTIVATIONS[layer.config.activation]
            if layer.tables and sparsely:
                choice = layer.tables.choose(values, None, self._keys(inputs, layer))
                values = Vectors.of_equal_length(choice.active, activate(layer.of_active(values, choice)))
            else:
                values = Vectors.dense(activate(layer.of_all(values)))
        return values

    def _sparse_outputs(self, inputs: Inputs, hidden: Vectors, with_labels: bool) -> tuple[Outputs, Choice | None]:
        """The last layer as training computes it, and its choice of neurons, which is None for a dense layer."""
        targets = inputs["targets"]
        if not self.last.tables:
            return Outputs(self.config, self.kernels, self.last.of_all(hidden), targets), None
        keys = self._keys(inputs, self.last)
        if with_labels:
            choice = self.last.tables.choose(hidden, targets, keys)
            targets = forced_targets(choice.active, targets)
        else:
            choice = self.last.tables.choose(hidden, None, keys)
            targets = targets_among(choice.active, targets)
        logits = self.last.of_active(hidden, choice)
        if with_labels and self.last.config.random_share:
            logits += log_weights(choice, self.last.config.dim)
        return Outputs(self.config, self.kernels, logits, targets), choice

    def _keys(self, inputs: Inputs, layer: FullyConnected) -> tf.Tensor:
        """Seeds for each example's random neurons. They ignore its place in the batch, and so the number of ranks."""
        layer_number = list(self.layers.values()).index(layer)
        return inputs["examples"] * len(self.layers) + layer_number + self.step_key

    def _layer_loads(self, batch: Batch) -> Iterator[_LayerLoad]:
        sparse_entries = len(batch["values"]) / len(batch["examples"])
        has_sparse_input = self.config.format == "svm"
        for layer in self.layers.values():
            input_entries = sparse_entries if has_sparse_input else layer.input_width
            active_neurons = layer.sampling.active if layer.sampling else layer.config.dim
            yield _LayerLoad(layer, input_entries, has_sparse_input, active_neurons)
            sparse_entries = active_neurons
            has_sparse_input = bool(layer.sampling)

    def flops(self, batch: Batch) -> float:
        """The floating-point operations of a forward and backward pass, counting only the active neurons."""
        products = [load.input_entries * load.active_neurons for load in self._layer_loads(batch)]
        return 2.0 * len(batch["examples"]) * (3 * sum(products) - products[0])

    def factor_sizes(self, batch: Batch) -> dict[str, float]:
        sizes = {}
        for load in self._layer_loads(batch):
            if not load.has_sparse_input and not load.layer.sampling:
                continue
            # A sparse vector has an id beside each value.
            input_numbers = 2 * load.input_entries if load.has_sparse_input else load.input_entries
            output_numbers = 2 * load.active_neurons if load.layer.sampling else load.active_neurons
            sizes[load.layer.kernel_name] = input_numbers + output_numbers
        return sizes
