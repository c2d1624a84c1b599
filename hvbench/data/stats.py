"""Sizes, lines and lengths of a data set."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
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
from hvbench.rundir.manifest import DataFacts, SplitFacts


@dataclass(frozen=True)
class WordCounts:
    """The lengths in words of the sentences on one side of a split."""

    total: int
    mean: float
    median: int
    p95: int
    max: int


@dataclass(frozen=True)
class SentencePair:
    source: str
    target: str


@dataclass(frozen=True)
class TextStats:
    """What a split of sentence pairs has besides its size. All is None for a split without pairs."""

    source_words: WordCounts | None
    target_words: WordCounts | None
    first_pair: SentencePair | None


@dataclass(frozen=True)
class SplitStats:
    facts: SplitFacts
    text: TextStats | None = None


@dataclass(frozen=True)
class DataStats:
    path: Path
    kind: str
    """`text`, `images` or `features`."""
    splits: dict[str, SplitStats]
    """The splits that the data set has, in the order train, validation, test."""
    unused_files: list[str]

    def as_json(self) -> dict[str, Any]:
        """The output of `data stats --json`, in which a split that the data set lacks is None."""
        splits: dict[str, Any] = dict.fromkeys(SPLITS)
        for name, split in self.splits.items():
            splits[name] = split.facts.model_dump()
            if split.text:
                splits[name] |= asdict(split.text)
        return {"path": str(self.path), "kind": self.kind, "splits": splits, "unused_files": self.unused_files}


def data_stats(config: DataConfig, model: object = None) -> DataStats:
    """Measures a data set. One of Bolt's networks as `model` reads it as features; otherwise its files decide."""
    path = require_path(config)
    if isinstance(model, AnyNetworkConfig):
        kind = "features"
        splits = _plain_splits(open_features(model, config).facts)
    elif idx_files(path):
        kind = "images"
        splits = _plain_splits(load_digits(config).facts)
    elif cifar_files(path):
        kind = "images"
        splits = _plain_splits(load_cifar(config).facts)
    else:
        kind = "text"
        splits = _text_splits(Corpus(config))
    in_order = {name: splits[name] for name in SPLITS if name in splits}
    return DataStats(path=path, kind=kind, splits=in_order, unused_files=_unused_files(path, splits))


def _unused_files(path: Path, splits: dict[str, SplitStats]) -> list[str]:
    if not path.is_dir():
        return []
    used = set()
    for split in splits.values():
        used |= {file.path for file in split.facts.files}
    return [str(file.relative_to(path)) for file in data_files(path).values() if str(file) not in used]


def _plain_splits(facts: DataFacts) -> dict[str, SplitStats]:
    return {name: SplitStats(split) for name, split in facts.splits.items()}


def _text_splits(corpus: Corpus) -> dict[str, SplitStats]:
    source_lengths: dict[str, Counter[int]] = defaultdict(Counter)
    target_lengths: dict[str, Counter[int]] = defaultdict(Counter)
    first_pairs: dict[str, SentencePair] = {}
    for split, (source, target) in corpus.pairs("Measuring pairs"):
        source_lengths[split][len(source.split())] += 1
        target_lengths[split][len(target.split())] += 1
        if split not in first_pairs:
            first_pairs[split] = SentencePair(source, target)
    splits = {}
    for split, facts in corpus.facts().items():
        text = TextStats(
            source_words=_word_counts(source_lengths[split]),
            target_words=_word_counts(target_lengths[split]),
            first_pair=first_pairs.get(split),
        )
        splits[split] = SplitStats(facts, text)
    return splits


def _word_counts(sentences_by_length: Counter[int]) -> WordCounts | None:
    if not sentences_by_length:
        return None
    lengths, counts = np.array(sorted(sentences_by_length.items())).T
    sentences = int(counts.sum())
    total = int(lengths @ counts)

    def quantile(share: float) -> int:
        return int(lengths[np.searchsorted(counts.cumsum(), share * sentences)])

    return WordCounts(
        total=total, mean=total / sentences, median=quantile(0.5), p95=quantile(0.95), max=int(lengths[-1])
    )
