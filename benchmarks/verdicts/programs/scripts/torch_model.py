"""A classifier of clips in PyTorch, with 2.2 MB of gradients."""

import torch
from clips import CLASSES, FEATURES, WIDTH, test_batches
from torch import nn


class Classifier(nn.Module):
    def __init__(self, audit_rounds=0):
        super().__init__()
        self.audit_rounds = audit_rounds
        self.encoder = nn.Sequential(
            nn.Linear(FEATURES, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
        )
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, clips):
        hidden = self.encoder(clips)
        for _ in range(self.audit_rounds):
            self.largest_activations = hidden.detach().sort().values[..., -1]
        return self.head(hidden.mean(dim=1))


@torch.no_grad()
def evaluate(model, batch_count=8):
    model.eval()
    right = 0
    for clips, labels in test_batches(batch_count):
        right += (model(torch.from_numpy(clips)).argmax(dim=1) == torch.from_numpy(labels)).sum().item()
    model.train()
    return right
