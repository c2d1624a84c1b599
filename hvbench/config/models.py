"""The `model` section: one class per workload, chosen by `name`."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from hvbench.config.section import Fraction, Section


class DeepMnistConfig(Section):
    name: Literal["deep_mnist"]
    dropout: Fraction = 0.5
    """Share of the hidden layer dropped in training."""
    label_smoothing: Fraction = 0.0
    """Probability spread over the wrong classes."""


class TransformerConfig(Section):
    name: Literal["transformer"]
    layers: PositiveInt = 6
    """Layers in the encoder, and as many in the decoder."""
    d_model: Annotated[int, Field(ge=4, multiple_of=2)] = 512
    """Width of embeddings and layer outputs."""
    heads: PositiveInt = 8
    """Attention heads."""
    d_ff: PositiveInt = 2048
    """Width of the feed-forward layers."""
    vocabulary_size: Annotated[int, Field(ge=16, le=1 << 20)] = 32768
    """Rows of the shared embedding. A small corpus may fill fewer."""
    dropout: Fraction = 0.1
    """Dropout on embeddings and sub-layer outputs."""
    attention_dropout: Fraction | None = None
    """Dropout on attention weights; unset follows `dropout`."""
    relu_dropout: Fraction | None = None
    """Dropout inside the feed-forward layers; unset follows `dropout`."""
    label_smoothing: Fraction = 0.1
    """Probability spread over the wrong tokens."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.d_model % self.heads:
            raise ValueError(f"d_model ({self.d_model}) must be a multiple of heads ({self.heads})")
        return self

    def rate_or_default(self, own_rate: float | None) -> float:
        return self.dropout if own_rate is None else own_rate


ModelConfig = Annotated[DeepMnistConfig | TransformerConfig, Field(discriminator="name")]
