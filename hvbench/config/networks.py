"""The `model` section of Bolt's networks: fully connected ones and DLRM, with sparse layers. See docs/sparse.md."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from hvbench import units
from hvbench.config.section import Fraction, Section, suggestion

BIN_SIZE = 8
BITS_PER_HASH = 3
MAX_TABLE_BYTES = 64_000_000_000
MAX_LAYER_WEIGHTS = 16_000_000_000
_WORTHWHILE_SPARSITY = 0.2
_DEFAULT_RESERVOIR = 128
_EXPLICIT_KEYS = ("hashes_per_table", "num_tables")


def _any_case(spellings: Mapping[str, str]) -> BeforeValidator:
    """Accepts Bolt's spellings, which are the keys, and our names, which are the values, in any letter case."""
    known = {name: name for name in spellings.values()}
    known |= {spelling.lower(): name for spelling, name in spellings.items()}

    def our_name(value: object) -> str:
        if str(value).lower() not in known:
            nearest = suggestion(str(value), spellings)
            raise ValueError(f"{str(value)[:80]} is not one of {', '.join(spellings)}. {nearest}".rstrip(". "))
        return known[str(value).lower()]

    return BeforeValidator(our_name)


Width = Annotated[int, Field(ge=1, le=1 << 30)]
Activation = Annotated[
    Literal["relu", "softmax", "linear"], _any_case({"ReLU": "relu", "Softmax": "softmax", "Linear": "linear"})
]
Loss = Annotated[
    Literal["cross_entropy", "mse", "wmape"],
    _any_case(
        {
            "CategoricalCrossEntropyLoss": "cross_entropy",
            "MeanSquaredError": "mse",
            "MSE": "mse",
            "WeightedMeanAbsolutePercentageError": "wmape",
            "WMAPE": "wmape",
        }
    ),
]
METRIC_NAMES = {"categorical_accuracy": "accuracy", "weighted_mean_absolute_percentage_error": "wmape", "auc": "auc"}
Metric = Annotated[Literal["accuracy", "wmape", "auc"], _any_case(METRIC_NAMES)]


@dataclass(frozen=True)
class Sampling:
    """How a sparse layer chooses its `active` neurons: the sizes of its hash tables."""

    active: int
    hashes: int
    tables: int
    reservoir: int
    reserved: int = 0
    """Of the active neurons in training, at least this many are random, and stand for all that are not active."""

    @property
    def buckets(self) -> int:
        """The number of buckets that a table's hashes can reach, whatever `range_pow` allows."""
        return BIN_SIZE**self.hashes

    @property
    def size_bytes(self) -> int:
        return 4 * self.tables * self.buckets * (self.reservoir + 1)


class Layer(Section):
    dim: Width
    activation: Activation
    sparsity: Annotated[float, Field(gt=0, le=1)] = 1.0
    use_default_sampling: bool = False
    hashes_per_table: Annotated[int, Field(ge=1, le=10)] | None = None
    num_tables: Annotated[int, Field(ge=1, le=1 << 16)] | None = None
    range_pow: Annotated[int, Field(ge=1, le=32)] | None = None
    reservoir_size: Annotated[int, Field(ge=1, le=1 << 20)] | None = None
    random_share: Fraction = 0.0

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        if self.sparsity == 1:
            return self
        lacking = [key for key in _EXPLICIT_KEYS if getattr(self, key) is None]
        if lacking and not self._is_autotuned:
            raise ValueError(f"give {' and '.join(lacking)} too, or use_default_sampling = true")
        sampling = self.sampling
        assert sampling
        if sampling.active == 0:
            raise ValueError(f"sparsity {self.sparsity:g} leaves none of {self.dim:,} neurons active")
        if sampling.active == 1 and self.activation == "softmax":
            raise ValueError(f"sparsity {self.sparsity:g} leaves one neuron active, and its Softmax learns nothing")
        if not self._is_autotuned and (self.range_pow or math.inf) < BITS_PER_HASH * sampling.hashes:
            raise ValueError(f"range_pow must be at least 3 x hashes_per_table, {BITS_PER_HASH * sampling.hashes}")
        if sampling.size_bytes > MAX_TABLE_BYTES:
            raise ValueError(
                f"its tables would take {sampling.size_bytes / 1e9:,.0f} GB, and the limit is "
                f"{MAX_TABLE_BYTES / 1e9:.0f}. Lower hashes_per_table, num_tables or reservoir_size"
            )
        return self

    @property
    def _is_autotuned(self) -> bool:
        given = (self.hashes_per_table, self.num_tables, self.range_pow, self.reservoir_size)
        return self.use_default_sampling or not any(given)

    @property
    def sampling(self) -> Sampling | None:
        """The sizes of the layer's tables, as given or autotuned. A dense layer has None."""
        if self.sparsity == 1:
            return None
        active = math.floor(round(self.sparsity * self.dim, 6))  # 0.29 x 100 is just under 29 in binary.
        reserved = math.ceil(self.random_share * active)
        if self.hashes_per_table and self.num_tables and not self._is_autotuned:
            return Sampling(
                active=active,
                hashes=self.hashes_per_table,
                tables=self.num_tables,
                reservoir=self.reservoir_size or _DEFAULT_RESERVOIR,
                reserved=reserved,
            )
        hashes = min(8, max(2, round(math.log2(128 / self.sparsity) / BITS_PER_HASH)))
        buckets = BIN_SIZE**hashes
        return Sampling(
            active=active,
            hashes=hashes,
            tables=max(1, round(self.sparsity * buckets)),
            reservoir=4 * max(1, self.dim // buckets),
            reserved=reserved,
        )


Layers = Annotated[list[Layer], Field(min_length=1, max_length=64)]


class PlacedLayer(NamedTuple):
    inputs: int
    layer: Layer


class RefreshPeriods(NamedTuple):
    rehash_steps: int
    rebuild_steps: int


class NetworkConfig(Section):
    layers: Layers
    """Each has `dim`, `activation` and perhaps `sparsity` with its tables. In DLRM, the top network."""
    input_dim: Width
    """Features of an example. In DLRM, the dense ones."""
    loss: Loss = "cross_entropy"
    """`cross_entropy`, `mse` or `wmape`."""
    sparse: bool = True
    """False makes every layer dense, for comparison."""
    rehash: NonNegativeInt = 0
    """Examples between refills of the tables; 0 autotunes."""
    rebuild: NonNegativeInt = 0
    """Examples between draws of new hash functions; 0 autotunes."""
    sparse_inference_epoch: NonNegativeInt | None = None
    """After this epoch, counted from 0, evaluation uses the tables too."""
    train_metrics: list[Metric] = []
    """Measured on the active neurons while training, for each epoch."""
    test_metrics: list[Metric] = []
    """Measured in evaluations, beside the loss and the accuracy."""

    @model_validator(mode="after")
    def _output_fits(self) -> Self:
        last = self.layers[-1]
        if last.dim == 1 and last.activation == "softmax":
            raise ValueError("Softmax over a last layer of dim 1 is always 1. Use Linear, or dim 2")
        if self.loss == "cross_entropy" and last.activation != "softmax":
            raise ValueError("cross-entropy needs a last layer with Softmax. For other outputs use MeanSquaredError")
        if last.dim == 1 and "accuracy" in self.train_metrics + self.test_metrics:
            raise ValueError("categorical_accuracy needs a last layer of dim 2 or more")
        if "auc" in self.train_metrics or ("auc" in self.test_metrics and last.dim > 2):
            raise ValueError("auc is a test metric, for a last layer of dim 1 or 2")
        last_name = list(self.all_layers)[-1]
        for name, (inputs, layer) in self.all_layers.items():
            if layer.random_share and (name != last_name or self.loss != "cross_entropy"):
                raise ValueError("random_share is for the last layer, under cross-entropy")
            if inputs * layer.dim > MAX_LAYER_WEIGHTS:
                raise ValueError(f"{name} has {inputs * layer.dim:,} weights, and the limit is {MAX_LAYER_WEIGHTS:,}")
        return self

    @property
    def all_layers(self) -> dict[str, PlacedLayer]:
        """Every layer with the width of its input, by name, from the network's input on."""
        return self._stack("layer", self.input_dim, self.layers)

    def _stack(self, name: str, inputs: int, layers: list[Layer]) -> dict[str, PlacedLayer]:
        stack = {}
        for number, layer in enumerate(layers):
            if not self.sparse:
                layer = layer.model_copy(update={"sparsity": 1.0})
            stack[f"{name}_{number}"] = PlacedLayer(inputs, layer)
            inputs = layer.dim
        return stack

    @property
    def classes(self) -> int | None:
        """The number of classes, or None where the label is the value to predict."""
        return self.layers[-1].dim if self.layers[-1].dim > 1 else None

    def periods(self, training_examples: int, global_batch: int) -> RefreshPeriods:
        """`rehash` and `rebuild` in steps, autotuned where they are 0."""
        rehashes_per_epoch = 20 if training_examples < 100_000 else 100
        rehash_examples = self.rehash or training_examples // rehashes_per_epoch
        rebuild_examples = self.rebuild or training_examples // 4
        return RefreshPeriods(max(1, rehash_examples // global_batch), max(1, rebuild_examples // global_batch))

    def describe(self, training_examples: int, global_batch: int) -> Iterator[str]:
        """A line about each sparse layer, and a warning for one that is hardly sparse."""
        rehash, rebuild = self.periods(training_examples, global_batch)
        for name, (_, layer) in self.all_layers.items():
            sampling = layer.sampling
            if sampling:
                yield (
                    f"{name}: {sampling.active:,} of {layer.dim:,} neurons active, from {sampling.tables:,} tables of "
                    f"{sampling.buckets:,} buckets of {sampling.reservoir:,} ({units.size(sampling.size_bytes)}); "
                    f"rehash every {rehash:,} steps, rebuild every {rebuild:,}"
                )
                if layer.sparsity > _WORTHWHILE_SPARSITY:
                    yield f"Warning: above a sparsity of {_WORTHWHILE_SPARSITY}, a dense layer is usually faster."


class FullyConnectedConfig(NetworkConfig):
    name: Literal["fully_connected"]
    format: Literal["svm", "csv"] = "svm"
    """Of the data. The input is sparse with `svm`, and dense with `csv`. Both also take a folder of IDX digits."""


class DlrmConfig(NetworkConfig):
    name: Literal["dlrm"]
    bottom_layers: Layers
    """The network on the dense features."""
    categorical_features: Annotated[int, Field(ge=1, le=4096)]
    """Ids of an example."""
    num_embedding_lookups: Annotated[int, Field(ge=1, le=256)]
    """Slices of the embedding."""
    lookup_size: Annotated[int, Field(ge=1, le=1024)]
    """Values in a slice."""
    log_embedding_block_size: Annotated[PositiveInt, Field(le=30)]
    """All ids share 2 to this power values."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.bottom_layers[-1].sparsity < 1:
            raise ValueError("the last bottom layer must be dense")
        if self.layers[-1].activation != ("softmax" if self.classes else "linear"):
            raise ValueError("the last top layer must be Linear if its dim is 1, and otherwise Softmax")
        return self

    @property
    def format(self) -> str:
        return "click"

    @property
    def embedding_width(self) -> int:
        return self.num_embedding_lookups * self.lookup_size

    @property
    def all_layers(self) -> dict[str, PlacedLayer]:
        top = self._stack("top", self.bottom_layers[-1].dim + self.embedding_width, self.layers)
        return self._stack("bottom", self.input_dim, self.bottom_layers) | top


AnyNetworkConfig = FullyConnectedConfig | DlrmConfig
