"""A small residual network that tells a tile's land cover."""

from imagery import COVERS
from torch import nn

CHANNELS = 32


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False),
            nn.GroupNorm(4, CHANNELS),
            nn.ReLU(),
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False),
        )

    def forward(self, features):
        return features + self.branch(features)


class LandNet(nn.Module):
    def __init__(self, blocks=3, head_width=128):
        super().__init__()
        self.stem = nn.Conv2d(3, CHANNELS, 3, stride=2, padding=1)
        self.trunk = nn.Sequential(*(Residual() for _ in range(blocks)))
        self.head = nn.Sequential(
            nn.AvgPool2d(4),
            nn.Flatten(),
            nn.Linear(16 * CHANNELS, head_width),
            nn.GELU(),
            nn.Linear(head_width, COVERS),
        )

    def forward(self, images):
        return self.head(self.trunk(self.stem(images)))
