"""What a baseline is to train on: in every step, exactly the examples that hvbench would take."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hvbench.config.models import TransformerConfig
from hvbench.config.networks import NetworkConfig
from hvbench.config.run import RunConfig
from hvbench.data import prepare
from hvbench.data.batching import BatchStream
from hvbench.data.corpus import Corpus
from hvbench.data.images import open_images
from hvbench.data.splits import Batch, Dataset, Split
from hvbench.data.token_pairs import synthetic_pairs
from hvbench.data.vocabulary import PAD, START, Vocabulary

# A framework that pads does best with passes of about this many target tokens, sorted by length.
_SORTED_PASS_TOKENS = 512


def open_dataset(config: RunConfig) -> Dataset:
    assert not isinstance(config.model, NetworkConfig)
    if not isinstance(config.model, TransformerConfig):
        return open_images(config.model, config.data)
    if config.data.path is None:
        return synthetic_pairs(config, config.model.vocabulary_size)
    corpus = Corpus(config.data)
    vocabulary = Vocabulary(prepare.ensure_vocabulary(corpus, config.model.vocabulary_size))
    return prepare.open_tokens(prepare.ensure_tokens(corpus, vocabulary), corpus, config)


@dataclass(frozen=True)
class Step:
    """One rank's part of a step."""

    passes: list[tuple[np.ndarray, ...]]
    """For each pass the model's inputs, and last the labels."""
    examples: int
    loss_terms: int
    global_loss_terms: int
    learning_rate: float

    @property
    def share_of_loss_terms(self) -> float:
        return self.loss_terms / self.global_loss_terms


def steps_of(config: RunConfig, split: Split, rank: int, ranks: int, our_batches: bool) -> Iterator[Step]:
    """A rank's steps. Each is one pass, or with `our_batches` several passes of sentences of similar length."""
    sorted_passes = config.batch.model_copy(update={"cpu_pass_tokens": _SORTED_PASS_TOKENS})
    stream = BatchStream(split, sorted_passes, config.seed, rank, ranks)
    position = 0
    for step in range(config.steps):
        indices = stream.global_indices(position)
        if our_batches:
            ours = stream.at(position)
            passes = ours.passes
            examples = ours.examples
            loss_terms = ours.loss_terms
        else:
            share = indices[rank::ranks]
            passes = [split.batch(share)]
            examples = len(share)
            loss_terms = int(split.loss_terms(share).sum())
        yield Step(
            passes=[arrays_of(batch) for batch in passes],
            examples=examples,
            loss_terms=loss_terms,
            global_loss_terms=int(split.loss_terms(indices).sum()),
            learning_rate=config.schedule.rate(step, config.batch.global_amount(ranks)),
        )
        position += len(indices)


def arrays_of(batch: Batch) -> tuple[np.ndarray, ...]:
    """The model's inputs, and last the labels."""
    if "pixels" in batch:
        return batch["pixels"][..., None].astype(np.float32) / 255, batch["labels"].astype(np.int32)
    target = batch["target"]
    shifted_right = np.pad(target[:, :-1], [(0, 0), (1, 0)], constant_values=START)
    previous = np.where(target == PAD, PAD, shifted_right)
    return batch["source"], previous, target


def position_signal(config: RunConfig, width: int) -> np.ndarray:
    """The Transformer's sines and cosines, one row for each position."""
    angles = np.outer(np.arange(config.data.max_length), 1e4 ** (-np.arange(width // 2) / (width // 2 - 1)))
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)
