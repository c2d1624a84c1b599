"""PyTorch's own modules under DistributedDataParallel, with its fused Adam."""

import contextlib

import numpy as np
import torch
from torch import nn

from hvbench.config.models import DeepMnistConfig, TransformerConfig
from hvbench.config.optimizers import AdamConfig
from hvbench.config.run import RunConfig
from hvbench.data.vocabulary import PAD
from hvbench.experiments.peers.task import Task, position_signal


class _Transformer(nn.Module):
    """nn.Transformer has one dropout rate, and biases in its attention."""

    def __init__(self, config: TransformerConfig, signal: np.ndarray) -> None:
        super().__init__()
        self.signal, self.scale = torch.from_numpy(signal), config.d_model**0.5
        self.embedding, self.dropout = nn.Embedding(config.vocabulary_size, config.d_model), nn.Dropout(config.dropout)
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        sizes = (config.d_model, config.heads, config.layers, config.layers, config.d_ff)
        self.body = nn.Transformer(*sizes, config.dropout, layer_norm_eps=1e-6, batch_first=True, norm_first=True)

    def forward(self, source: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
        embedded = [
            self.dropout(self.embedding(ids) * self.scale + self.signal[: ids.shape[1]]) for ids in (source, previous)
        ]
        future, padding = nn.Transformer.generate_square_subsequent_mask(previous.shape[1]), source == PAD
        final = self.body(
            *embedded,
            tgt_mask=future,
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return nn.functional.linear(final, self.embedding.weight).flatten(0, 1)


class _DeepMnist(nn.Module):
    def __init__(self, config: DeepMnistConfig) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(1024, 10)),
        ).to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images.permute(0, 3, 1, 2))


def build(config: RunConfig) -> nn.Module:
    if isinstance(config.model, TransformerConfig):
        return _Transformer(config.model, position_signal(config, config.model.d_model))
    return _DeepMnist(config.model)


def train(task: Task) -> None:
    config, adam = task.config, task.config.optimizer
    assert isinstance(adam, AdamConfig) and config.threads
    torch.set_num_threads(config.threads)
    torch.distributed.init_process_group("gloo", f"tcp://{task.addresses[0]}", world_size=task.ranks, rank=task.rank)
    model = nn.parallel.DistributedDataParallel(build(config), gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), betas=(adam.beta1, adam.beta2), eps=adam.epsilon, fused=True)
    loss_sum = nn.CrossEntropyLoss(
        reduction="sum", label_smoothing=config.model.label_smoothing, ignore_index=PAD if config.is_text else -1
    )
    for step in task.steps():
        optimizer.param_groups[0]["lr"], total = step.learning_rate, 0.0
        for number, arrays in enumerate(step.passes, 1):
            *inputs, labels = map(torch.from_numpy, arrays)
            with contextlib.nullcontext() if number == len(step.passes) else model.no_sync():
                with torch.autocast("cpu", torch.bfloat16, enabled=config.precision == "bfloat16"):
                    loss = loss_sum(model(*inputs), labels.flatten().long()) / step.global_loss_terms
                (loss * task.ranks).backward()  # DDP takes the mean over ranks.
            total += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        task.step_done(total)
    torch.distributed.destroy_process_group()
