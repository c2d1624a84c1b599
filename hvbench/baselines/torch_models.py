"""The reference models in PyTorch's own modules."""

import itertools

import numpy as np
import torch
from torch import nn

from hvbench.baselines.task import position_signal
from hvbench.config.models import DeepMnistConfig, SmallCnnConfig, TransformerConfig
from hvbench.config.run import RunConfig
from hvbench.data.vocabulary import PAD


class _Transformer(nn.Module):
    """PyTorch's own Transformer. Unlike hvbench's, it has biases in its attention."""

    def __init__(self, config: TransformerConfig, signal: np.ndarray) -> None:
        super().__init__()
        self.signal = nn.Buffer(torch.from_numpy(signal))
        self.scale = config.d_model**0.5
        self.embedding = nn.Embedding(config.vocabulary_size, config.d_model)
        self.dropout = nn.Dropout(config.dropout)
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        self.body = nn.Transformer(
            d_model=config.d_model,
            nhead=config.heads,
            num_encoder_layers=config.layers,
            num_decoder_layers=config.layers,
            dim_feedforward=config.d_ff,
            dropout=config.dropout,
            layer_norm_eps=1e-6,
            batch_first=True,
            norm_first=True,
        )
        # The constructor takes one rate for all places, which would drop more than hvbench does, and take longer.
        for layer in (*self.body.encoder.layers, *self.body.decoder.layers):
            layer.dropout.p = config.rate_or_default(config.relu_dropout)
        for module in self.body.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = config.rate_or_default(config.attention_dropout)

    def _embedded(self, ids: torch.Tensor) -> torch.Tensor:
        return self.dropout(self.embedding(ids) * self.scale + self.signal[: ids.shape[1]])

    def forward(self, source: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
        future = nn.Transformer.generate_square_subsequent_mask(previous.shape[1], previous.device)
        padding = source == PAD
        final = self.body(
            self._embedded(source),
            self._embedded(previous),
            tgt_mask=future,
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return nn.functional.linear(final, self.embedding.weight).flatten(0, 1)


class _Images(nn.Module):
    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images.permute(0, 3, 1, 2))


class _FlattenChannelsLast(nn.Module):
    """Flattens in the order of memory, which needs no copy."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values.permute(0, 2, 3, 1).flatten(1)


def _deep_mnist(config: DeepMnistConfig) -> list[nn.Module]:
    # ReLU after the pool gives the same values as before it, for a quarter of the work.
    return [
        *(nn.Conv2d(1, 32, 5, padding=2), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
        *(_FlattenChannelsLast(), nn.Linear(3136, 1024), nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(1024, 10)),
    ]


def _small_cnn(config: SmallCnnConfig) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for channels, filters in itertools.pairwise([1, *config.filters]):
        layers += [nn.Conv2d(channels, filters, config.kernel_side), nn.ReLU(inplace=True)]
    for convolution in layers[::2]:
        # As hvbench starts them. From PyTorch's own start, a last layer of one filter is often dead.
        nn.init.kaiming_normal_(convolution.weight)
        nn.init.zeros_(convolution.bias)
    dense = [nn.Linear(config.features, config.hidden), nn.ReLU(), nn.Dropout(config.dropout)]
    return [*layers, _FlattenChannelsLast(), *dense, nn.Linear(config.hidden, 10)]


def build(config: RunConfig) -> nn.Module:
    if isinstance(config.model, TransformerConfig):
        return _Transformer(config.model, position_signal(config, config.model.d_model))
    if isinstance(config.model, DeepMnistConfig):
        return _Images(_deep_mnist(config.model))
    assert isinstance(config.model, SmallCnnConfig)
    return _Images(_small_cnn(config.model))
