"""Sizes, lines and lengths of a data set."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from hvbench.config.networks import AnyNetworkConfig
from hvbench.config.run import DataConfig
from hvbench.data.choice import data_files
from hvbench.data.cifar import cifar_files, load_cifar
from hvbench.data.corpus import Corpus
from hvbench.data.digits import idx_files, load_digits
from hvbench.data.features import open_features
from hvbench.data.names import SPLITS
from hvbench.data.splits import require_path


def data_stats(config: DataConfig, model: object = None) -> dict[str, Any]:
    """A split that the data set lacks is None."""
    path = require_path(config)
    if isinstance(model, AnyNetworkConfig):
        kind = "features"
        splits = open_features(model, config).facts.model_dump()["splits"]
    elif idx_files(path) or cifar_files(path):
        kind = "images"
        load_images = load_digits if idx_files(path) else load_cifar
        splits = load_images(config).facts.model_dump()["splits"]
    else:
        kind = "text"
        splits = _text_splits(Corpus(config))
    return {
        "path": str(path),
        "kind": kind,
        "splits": {name: splits.get(name) for name in SPLITS},
        "unused_files": _unused_files(path, splits),
    }


def _unused_files(path: Path, splits: dict[str, dict[str, Any]]) -> list[str]:
    if not path.is_dir():
        return []
    used = {file["path"] for split in splits.values() for file in split["files"]}
    return [str(file.relative_to(path)) for file in data_files(path).values() if str(file) not in used]


def _text_splits(corpus: Corpus) -> dict[str, dict[str, Any]]:
    lengths: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    first_pairs: dict[str, dict[str, str]] = {}
    for split, (source, target) in corpus.pairs("Measuring pairs"):
        lengths[split, "source_words"][len(source.split())] += 1
        lengths[split, "target_words"][len(target.split())] += 1
        if split not in first_pairs:
            first_pairs[split] = {"source": source, "target": target}
    splits = {}
    for split, facts in corpus.facts().items():
        splits[split] = facts.model_dump() | {
            "source_words": _summary(lengths[split, "source_words"]),
            "target_words": _summary(lengths[split, "target_words"]),
            "first_pair": first_pairs.get(split),
        }
    return splits


def _summary(histogram: Counter[int]) -> dict[str, float] | None:
    if not histogram:
        return None
    lengths, counts = np.array(sorted(histogram.items())).T
    median, p95 = lengths[np.searchsorted(counts.cumsum(), [0.5 * counts.sum(), 0.95 * counts.sum()])].tolist()
    total = int(lengths @ counts)
    return {"total": total, "mean": total / int(counts.sum()), "median": median, "p95": p95, "max": int(lengths[-1])}
