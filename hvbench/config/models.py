"""The `model` section: one class per workload, chosen by `name`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from hvbench.config.networks import AnyNetworkConfig
from hvbench.config.section import Fraction, Section

DIGIT_SIDE = 28
CIFAR_SIDE = 32
FREE_MODEL_KEYS = ("dropout", "label_smoothing", "rehash", "rebuild", "_metrics")
"""The endings of the keys that change how a model is trained, and not which model it is."""


class _ImageModel(Section):
    pixel_shape: ClassVar[tuple[int, ...]] = ()
    dropout: Fraction = 0.0
    """Share of the last hidden layer dropped in training."""
    label_smoothing: Fraction = 0.0
    """Probability spread over the wrong classes."""


class DeepMnistConfig(_ImageModel):
    name: Literal["deep_mnist"]
    side: ClassVar[int] = DIGIT_SIDE
    dropout: Fraction = 0.5
    """Share of the hidden layer dropped in training."""


class MnistMlpConfig(_ImageModel):
    name: Literal["mnist_mlp"]
    side: ClassVar[int] = DIGIT_SIDE
    hidden: PositiveInt = 128
    """Width of the hidden layer."""


class ResNetConfig(_ImageModel):
    name: Literal["resnet18"]
    side: ClassVar[int] = CIFAR_SIDE
    pixel_shape: ClassVar[tuple[int, ...]] = (3,)
    width: Annotated[int, Field(ge=1, le=1024)] = 64
    """Filters of the first stage. Each later stage has twice as many."""
    augment: bool = True
    """Shift and mirror the training images at random."""


class SmallCnnConfig(_ImageModel):
    name: Literal["small_cnn"]
    side: Annotated[int, Field(ge=1, le=1024)] = 100
    """Pixels along each edge of an image. Only synthetic images can have other than 28."""
    filters: Annotated[list[PositiveInt], Field(min_length=1, max_length=64)] = [32, 64, 10, 1]
    """Of each convolution."""
    kernel_side: PositiveInt = 3
    """Pixels along each edge of a filter."""
    hidden: PositiveInt = 50
    """Width of the dense layer."""

    @model_validator(mode="after")
    def _pixels_are_left(self) -> Self:
        if self._last_side < 1:
            raise ValueError(
                f"{len(self.filters)} convolutions of {self.kernel_side} leave nothing of {self.side} pixels"
            )
        return self

    @property
    def _last_side(self) -> int:
        return self.side - len(self.filters) * (self.kernel_side - 1)

    @property
    def features(self) -> int:
        """The values that the convolutions leave of an image."""
        return self._last_side**2 * self.filters[-1]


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

    def rate_or_default(self, rate: float | None) -> float:
        return self.dropout if rate is None else rate


ImageModelConfig = DeepMnistConfig | SmallCnnConfig | MnistMlpConfig | ResNetConfig
ModelConfig = Annotated[ImageModelConfig | TransformerConfig | AnyNetworkConfig, Field(discriminator="name")]
