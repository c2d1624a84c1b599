"""What a peer is to train on: in every step, exactly the examples that hvbench would take."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hvbench.config.models import TransformerConfig
from hvbench.config.run import RunConfig
from hvbench.data import prepare
from hvbench.data.batching import BatchStream
from hvbench.data.corpus import Corpus
from hvbench.data.digits import load_digits, synthetic_digits
from hvbench.data.splits import Batch, Split
from hvbench.data.token_pairs import synthetic_pairs
from hvbench.data.vocabulary import PAD, START, Vocabulary

# A framework that pads does best with passes of about this many target tokens, sorted by length.
_SORTED_PASS_TOKENS = 512


def training_split(config: RunConfig) -> Split:
    if not isinstance(config.model, TransformerConfig):
        return (load_digits(config.data) if config.data.path else synthetic_digits(config.model.side)).splits["train"]
    if config.data.path is None:
        return synthetic_pairs(config, config.model.vocabulary_size).splits["train"]
    corpus = Corpus(config.data)
    vocabulary = Vocabulary(prepare.ensure_vocabulary(corpus, config.model.vocabulary_size))
    return prepare.open_tokens(prepare.ensure_tokens(corpus, vocabulary), corpus, config).splits["train"]


@dataclass(frozen=True)
class Step:
    passes: list[tuple[np.ndarray, ...]]
    """The model's inputs, and last the labels."""
    global_loss_terms: int
    learning_rate: float


@dataclass(frozen=True)
class Task:
    config: RunConfig
    rank: int
    ranks: int
    addresses: list[str]
    our_batches: bool
    log: Path

    def steps(self) -> Iterator[Step]:
        config, split, position = self.config, training_split(self.config), 0
        sorted_passes = config.batch.model_copy(update={"cpu_pass_tokens": _SORTED_PASS_TOKENS})
        stream = BatchStream(split, sorted_passes, config.seed, self.rank, self.ranks)
        for step in range(config.steps):
            indices = stream.global_indices(position)
            passes = stream.at(position).passes if self.our_batches else [split.batch(indices[self.rank :: self.ranks])]
            rate = config.schedule.rate(step, config.batch.global_amount(self.ranks))
            yield Step(list(map(_arrays, passes)), int(split.loss_terms(indices).sum()), rate)
            position += len(indices)

    def step_done(self, own_share_of_loss: float) -> None:
        if self.rank == 0:
            with self.log.open("a") as log:
                log.write(f"{own_share_of_loss * self.ranks}\n")


def _arrays(batch: Batch) -> tuple[np.ndarray, ...]:
    if "pixels" in batch:
        return batch["pixels"][..., None].astype(np.float32) / 255, batch["labels"].astype(np.int32)
    target = batch["target"]
    previous = np.where(target == PAD, PAD, np.pad(target[:, :-1], [(0, 0), (1, 0)], constant_values=START))
    return batch["source"], previous, target


def position_signal(config: RunConfig, width: int) -> np.ndarray:
    angles = np.outer(np.arange(config.data.max_length), 1e4 ** (-np.arange(width // 2) / (width // 2 - 1)))
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)
