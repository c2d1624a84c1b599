"""The one shape that XLA compiles for, on the lengths of real sentences."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hvbench.config.run import BatchConfig
from hvbench.data.batching import BatchStream
from hvbench.data.pass_shape import PassShape, shape_for_all, shape_for_one_rank
from hvbench.data.token_pairs import SIDES, TokenPairs, pad_sentences
from hvbench.data.vocabulary import FIRST_PIECE, PAD
from hvbench.kernels.packing import pack

LATER_STEPS = 100


def pairs_of(lengths, max_length=56):
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    tokens = np.full(offsets[-1], FIRST_PIECE, np.int32)
    return TokenPairs(offsets, lambda start, stop: tokens[start:stop], max_length)


@pytest.fixture(scope="module")
def multi30k(shared):
    """With a token for each word."""
    sides = [(shared / f"data/multi30k/train.{language}").read_bytes().splitlines() for language in ("en", "de")]
    return pairs_of([len(sentence.split()) for pair in zip(*sides, strict=True) for sentence in pair])


def gpu_streams(pairs, config, ranks, shuffle=True):
    return [BatchStream(pairs, config, 1, rank, ranks, on_cpu=False, shuffle=shuffle) for rank in range(ranks)]


def shape_of(streams, pairs):
    return shape_for_all([shape_for_one_rank(stream, pairs) for stream in streams])


@pytest.mark.parametrize(
    ("ranks", "config"),
    [(1, BatchConfig(size=256)), (4, BatchConfig(tokens=1024, accumulation=2)), (32, BatchConfig(size=32))],
)
def test_all_ranks_pass_one_shape_and_seldom_need_a_second_pass(multi30k, ranks, config):
    streams = gpu_streams(multi30k, config, ranks)
    shape = shape_of(streams, multi30k)
    padded_shapes = set()
    steps_with_more_passes = set()
    target_tokens = []
    for stream in streams:
        # These epochs were not sampled.
        later = itertools.islice(stream.steps_from(1000 * len(multi30k)), LATER_STEPS)
        for step, inputs in enumerate(later):
            parts = [part for batch in inputs.passes for part in shape.long_enough_for(batch).parts_that_fit(batch)]
            if len(parts) > len(inputs.passes):
                steps_with_more_passes.add(step)
            for part in parts:
                packed = [pack(part[side], side, shape.padded_size) for side in SIDES]
                padded_shapes.add(tuple(array.shape for packing in packed for array in packing))
            target_tokens.append(inputs.loss_terms / config.accumulation)
    assert len(padded_shapes) == 1
    assert len(steps_with_more_passes) <= 0.03 * LATER_STEPS
    assert shape.target_rows < 1.15 * np.mean(target_tokens)


def test_sizes_that_cannot_grow_get_no_headroom():
    pairs = pairs_of(np.random.RandomState(0).randint(1, 90, 2000))
    by_sentences = shape_of(gpu_streams(pairs, BatchConfig(size=64), ranks=2), pairs)
    assert by_sentences.sentences == 64
    assert by_sentences.length == 56
    assert shape_of(gpu_streams(pairs, BatchConfig(tokens=2048), ranks=1), pairs).target_rows == 2048


def test_the_length_is_that_of_the_longest_sentence_on_either_side():
    pairs = pairs_of([3, 4] * 5000 + [20, 4], max_length=4096)
    shape = shape_of(gpu_streams(pairs, BatchConfig(size=1), ranks=1), pairs)
    assert shape == PassShape(sentences=1, length=24, source_rows=24, target_rows=24)


def test_a_file_that_is_sorted_by_length_is_sampled_to_its_end():
    pairs = pairs_of(np.repeat(np.arange(1, 41), 2000))
    shape = shape_of(gpu_streams(pairs, BatchConfig(size=8), ranks=1, shuffle=False), pairs)
    assert shape.target_rows == 8 * 41


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=30))
def test_the_parts_of_any_batch_fit_and_hold_every_sentence_once(lengths):
    batch = {
        side: pad_sentences([[FIRST_PIECE + number] * pair[column] for number, pair in enumerate(lengths)], 56)
        for column, side in enumerate(SIDES)
    }
    shape = PassShape(sentences=4, length=16, source_rows=32, target_rows=40).long_enough_for(batch)
    parts = shape.parts_that_fit(batch)
    for side in SIDES:
        ids = np.concatenate([pack(part[side], side, shape.padded_size).ids for part in parts])
        assert ids[ids != PAD].tolist() == batch[side][batch[side] != PAD].tolist()
