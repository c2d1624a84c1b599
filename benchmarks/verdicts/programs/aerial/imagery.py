"""Made-up aerial tiles, each with one kind of land cover, in the forms in which surveys deliver them."""

import io

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import Dataset

SIDE = 32
COVERS = 12


def survey(count, seed=0):
    """Pixels and covers. A cover shows in a tile's brightness."""
    generator = np.random.default_rng(seed)
    covers = generator.integers(COVERS, size=count)
    noise = generator.integers(128, size=(count, SIDE, SIDE, 3), dtype=np.uint8)
    return noise + (10 * covers).astype(np.uint8).reshape(-1, 1, 1, 1), covers


def to_tensor(pixels):
    return torch.tensor(pixels).permute(2, 0, 1) / 255


class Tiles(Dataset):
    def __init__(self, count, seed=0):
        self.pixels, self.covers = survey(count, seed)

    def __len__(self):
        return len(self.covers)

    def __getitem__(self, index):
        return to_tensor(self.pixels[index]), self.covers[index]


class CataloguedTiles(Tiles):
    """The covers are in a catalogue, which also lists the tiles of other surveys."""

    def __init__(self, count, catalogue_rows, indexed):
        super().__init__(count)
        names = [f"tile_{number:07}" for number in range(catalogue_rows)]
        self.names = names[:count]
        self.catalogue = pd.DataFrame({"tile": names, "cover": np.resize(self.covers, catalogue_rows)})
        self.cover_by_name = dict(zip(self.names, self.covers, strict=True)) if indexed else None

    def __getitem__(self, index):
        name = self.names[index]
        if self.cover_by_name:
            cover = self.cover_by_name[name]
        else:
            cover = self.catalogue.loc[self.catalogue["tile"] == name, "cover"].iloc[0]
        return to_tensor(self.pixels[index]), cover


class PhotographedTiles(Dataset):
    """JPEG files of any size, which are scaled to the model's. The survey is gone through again and again."""

    def __init__(self, count, side, seed):
        pixels, self.covers = survey(128, seed)
        self.count = count
        self.files = []
        for tile in pixels:
            file = io.BytesIO()
            Image.fromarray(tile).resize((side, side)).save(file, "JPEG", quality=95)
            self.files.append(file.getvalue())

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        index %= len(self.files)
        photo = Image.open(io.BytesIO(self.files[index])).convert("RGB").resize((SIDE, SIDE))
        return to_tensor(np.asarray(photo)), self.covers[index]
