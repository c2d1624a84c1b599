"""Which examples each rank trains on at each step.

All ranks cut the same global batch from one endless, shuffled stream, and each takes its share. The batch depends
only on the seed and on how many examples came before, so one number resumes it, on any number of ranks.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hvbench.config.run import BatchConfig
from hvbench.data.splits import Batch, Split

_LOOK_AHEAD_EXAMPLES = 1024


@dataclass(frozen=True)
class StepInput:
    passes: list[Batch]
    """This rank's batches, one per forward pass."""
    examples: int
    loss_terms: int
    global_examples: int
    global_loss_terms: int


def _dealt(longest_first: np.ndarray, hand: int, hands: int) -> np.ndarray:
    """One hand's items when they are dealt like cards, but there and back, so that none always gets the longest."""
    places = np.arange(len(longest_first)) % (2 * hands)
    return longest_first[(places == hand) | (places == 2 * hands - 1 - hand)]


class BatchStream:
    """One rank's view of the stream of training examples."""

    def __init__(
        self,
        split: Split,
        config: BatchConfig,
        seed: int,
        rank: int,
        ranks: int,
        on_cpu: bool = True,
        shuffle: bool = True,
    ) -> None:
        self._split = split
        self._config = config
        self._rank = rank
        self._ranks = ranks
        self._on_cpu = on_cpu
        self._pass_terms = config.cpu_pass_tokens if on_cpu else None

        @functools.lru_cache(maxsize=2)
        def epoch_order(epoch: int) -> np.ndarray:
            # RandomState's output is frozen across NumPy versions; Generator's is not.
            order = np.arange(len(split), dtype=np.uint32)
            if shuffle:
                np.random.RandomState([seed, epoch]).shuffle(order)
            return order

        self._epoch_order = epoch_order

    def at(self, position: int) -> StepInput:
        """The step that starts after `position` examples of the stream."""
        indices = self.global_indices(position)
        terms = self._split.loss_terms(indices)
        passes = self._passes_of_this_rank(indices, terms)
        of_this_rank = np.concatenate(passes)
        return StepInput(
            passes=[self._split.batch(examples) for examples in passes],
            examples=len(of_this_rank),
            loss_terms=int(self._split.loss_terms(of_this_rank).sum()),
            global_examples=len(indices),
            global_loss_terms=int(terms.sum()),
        )

    def sample_of_passes(self, steps: int) -> Iterator[np.ndarray]:
        """The examples of this rank's passes in so many steps, from all over the data. No example is read."""
        position = 0
        for number in range(steps):
            position = max(position, number * len(self._split) // steps)
            indices = self.global_indices(position)
            yield from self._passes_of_this_rank(indices, self._split.loss_terms(indices))
            position += len(indices)

    def _passes_of_this_rank(self, indices: np.ndarray, terms: np.ndarray) -> list[np.ndarray]:
        """The examples of each of this rank's passes, out of a global batch's `indices`, whose loss has `terms`."""
        share = _dealt(np.argsort(-terms, kind="stable"), self._rank, self._ranks)
        passes = self._config.accumulation
        if self._pass_terms:
            passes = max(passes, round(int(terms[share].sum()) / self._pass_terms))
        passes = min(passes, len(share))
        # On a CPU a pass holds sentences of similar length. A GPU pads all passes to one shape, so they must be alike.
        if self._on_cpu:
            return np.array_split(indices[share], passes)
        return [_dealt(indices[share], number, passes) for number in range(passes)]

    def steps_from(self, position: int) -> Iterator[StepInput]:
        while True:
            step = self.at(position)
            yield step
            position += step.global_examples

    def global_indices(self, position: int) -> np.ndarray:
        """The examples of all ranks in the step that starts after `position` examples of the stream."""
        amount = self._config.global_amount(self._ranks)
        if self._config.size:
            return self._stream(position, amount)
        one_for_every_pass = self._ranks * self._config.accumulation
        window = max(_LOOK_AHEAD_EXAMPLES, one_for_every_pass)
        while True:
            indices = self._stream(position, window)
            fitting = int(np.searchsorted(self._split.loss_terms(indices).cumsum(), amount, side="right"))
            if fitting < window:
                return indices[: max(fitting, one_for_every_pass)]
            window *= 4

    def _stream(self, position: int, count: int) -> np.ndarray:
        """`count` examples from `position` on, across the ends of epochs."""
        pieces = []
        while count:
            epoch, start = divmod(position, len(self._split))
            piece = self._epoch_order(epoch)[start : start + count]
            pieces.append(piece)
            position += len(piece)
            count -= len(piece)
        return np.concatenate(pieces).astype(np.int64)
