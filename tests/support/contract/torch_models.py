"""Tiny PyTorch models. Most are called with the number of a share of the batch, and with its inputs."""

import torch
from torch import nn

EXAMPLES = 6
FEATURES = 8


def batch(step, share, examples=EXAMPLES):
    generator = torch.Generator().manual_seed(1000 + 10 * step + share)
    inputs = torch.randn(examples, FEATURES, generator=generator) + share
    targets = torch.randn(examples, 3, generator=generator)
    return inputs, targets


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(FEATURES, 5)
        self.output = nn.Linear(5, 3)

    def forward(self, share, inputs):
        return self.output(self.hidden(inputs.to(self.hidden.weight.dtype)).tanh())


class Branching(Dense):
    """One layer serves only the second share, and another serves neither."""

    def __init__(self):
        super().__init__()
        self.branch = nn.Linear(FEATURES, FEATURES)
        self.unused = nn.Linear(2, 2)

    def forward(self, share, inputs):
        if share == 1:
            inputs = self.branch(inputs)
        return super().forward(share, inputs)


class Sparse(nn.Module):
    """Its second table serves only the second share."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(12, 3, sparse=True) for _ in range(2))

    def forward(self, share, inputs):
        rows = (inputs[:, 0].abs() * 4).long() % 12
        return sum(table(rows) for table in self.tables[: share + 1])


class Convolution(nn.Module):
    """In the channels_last layout, with a buffer of bools."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(2, 3, kernel_size=2).to(memory_format=torch.channels_last)
        self.register_buffer("mask", torch.rand(FEATURES) < 0.7)

    def forward(self, share, inputs):
        return self.layer((inputs * self.mask).view(-1, 2, 2, 2)).flatten(1)


class Normalized(nn.Module):
    def __init__(self, batch_norm):
        super().__init__()
        self.hidden = nn.Linear(FEATURES, 12)
        self.batch_norm = batch_norm
        self.output = nn.Linear(12, 3)

    def forward(self, inputs):
        images = self.hidden(inputs).view(len(inputs), 3, 2, 2)
        return self.output(self.batch_norm(images).tanh().flatten(1))


MODELS = {
    "dense": Dense,
    "bfloat16": lambda: Dense().bfloat16(),
    "branching": Branching,
    "sparse": Sparse,
    "convolution": Convolution,
}
