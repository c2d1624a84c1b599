"""Beam search over a batch of sentences, apart from any model. It is all TensorFlow ops, so an export can hold it."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from hvbench.data.vocabulary import EOS, PAD, START


class Decoder(Protocol):
    """Its `state`, any nest of tensors, holds `beam` hypotheses for each open sentence, as rows."""

    state_spec: Any
    """The state's structure, with the sizes that change as None."""

    def step(self, state: Any, tokens: tf.Tensor, parents: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """Extends the rows `parents` by `tokens`.

        Returns the log-probabilities and ids of each row's `count` best next tokens, and the new state.
        """

    def keep_sentences(self, state: Any, which: tf.Tensor) -> Any:
        """The state without all open sentences but those at the places `which`."""


class _Open(NamedTuple):
    """The sentences that are not finished. The first axis of each field is the sentence."""

    numbers: Any
    """Its place in the batch."""
    ended_counts: Any
    scores: Any
    prefixes: Any
    """[sentences, beam, length], beginning with the start mark."""
    parents: Any
    """The decoder's row that each hypothesis continues."""


class _Best(NamedTuple):
    """The best hypothesis that has ended, for every sentence of the batch."""

    scores: Any
    ids: Any


def beam_search(decoder: Decoder, state: Any, limits: tf.Tensor, beam: int, length_penalty: float) -> tf.Tensor:
    """The best tokens for each sentence, as a row that is padded to the largest of `limits`.

    A sentence has at most `limits` tokens with the end mark, which is left off. It is finished once `beam` of its
    hypotheses have ended.
    """
    count = tf.size(limits)

    def advance(opened: _Open, best: _Best, state: Any) -> tuple[_Open, _Best, Any]:
        sentences = tf.size(opened.numbers)
        length = tf.shape(opened.prefixes)[2]
        last_tokens = tf.reshape(opened.prefixes[:, :, -1], [-1])
        # Each row offers one end mark at most, so the best 2 x beam always hold `beam` that go on.
        log_probs, ids, state = decoder.step(state, last_tokens, tf.reshape(opened.parents, [-1]), 2 * beam)
        totals = tf.reshape(opened.scores, [-1, 1]) + tf.cast(log_probs, tf.float64)
        totals, order = tf.math.top_k(tf.reshape(totals, [sentences, -1]), 2 * beam)
        tokens = _of_each(tf.reshape(ids, [sentences, -1]), order)
        origins = order // tf.shape(ids)[1]
        candidates = tf.concat([_of_each(opened.prefixes, origins), tokens[:, :, None]], axis=2)

        is_end_mark = tf.equal(tokens, EOS)
        at_limit = length >= tf.gather(limits, opened.numbers)
        ends = ((is_end_mark | at_limit[:, None]) & tf.math.is_finite(totals))[:, :beam]
        penalty = ((5 + tf.cast(length, tf.float64)) / 6) ** length_penalty
        ended_scores = tf.where(ends, totals[:, :beam] / penalty, tf.constant(-np.inf, tf.float64))
        best = _improved(best, opened.numbers, ended_scores, candidates)

        # Among equals, top_k takes the first.
        going_on = tf.math.top_k(tf.cast(~is_end_mark, tf.float32), beam).indices
        opened = _Open(
            numbers=opened.numbers,
            ended_counts=opened.ended_counts + tf.reduce_sum(tf.cast(ends, tf.int32), axis=1),
            scores=_of_each(totals, going_on),
            prefixes=_of_each(candidates, going_on),
            parents=tf.range(sentences)[:, None] * beam + _of_each(origins, going_on),
        )
        kept = tf.where(~at_limit & (opened.ended_counts < beam))[:, 0]
        state = tf.cond(tf.size(kept) < sentences, lambda: decoder.keep_sentences(state, kept), lambda: state)
        return _Open(*(tf.gather(field, kept) for field in opened)), best, state

    opened = _Open(
        numbers=tf.range(count),
        ended_counts=tf.zeros([count], tf.int32),
        scores=tf.tile(tf.constant([[0.0] + [-np.inf] * (beam - 1)], tf.float64), [count, 1]),
        prefixes=tf.fill([count, beam, 1], START),
        parents=tf.reshape(tf.range(count * beam), [count, beam]),
    )
    best = _Best(tf.fill([count], tf.constant(-np.inf, tf.float64)), tf.fill([count, tf.reduce_max(limits)], PAD))
    start = (opened, best, state)
    any_size = tf.nest.map_structure(lambda tensor: tf.TensorShape([None] * tensor.shape.rank), (opened, best))
    shapes = (*any_size, tf.nest.map_structure(lambda spec: spec.shape, decoder.state_spec))
    _, best, _ = tf.while_loop(
        lambda opened, *_: tf.size(opened.numbers) > 0, advance, start, shapes, parallel_iterations=1
    )
    return best.ids


def _of_each(values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """From each sentence's values, those at its own `places`."""
    return tf.gather(values, places, batch_dims=1)


def _improved(best: _Best, numbers: tf.Tensor, scores: tf.Tensor, candidates: tf.Tensor) -> _Best:
    """Takes the top candidate of each of the sentences `numbers`, where it scores above the best so far."""
    top_scores = tf.reduce_max(scores, axis=1)
    top = _of_each(candidates, tf.argmax(scores, axis=1, output_type=tf.int32))[:, 1:]
    top = tf.where(tf.equal(top, EOS), PAD, top)
    top = tf.pad(top, [[0, 0], [0, tf.shape(best.ids)[1] - tf.shape(top)[1]]], constant_values=PAD)
    better = tf.where(top_scores > tf.gather(best.scores, numbers))[:, 0]
    places = tf.gather(numbers, better)[:, None]
    return _Best(
        scores=tf.tensor_scatter_nd_update(best.scores, places, tf.gather(top_scores, better)),
        ids=tf.tensor_scatter_nd_update(best.ids, places, tf.gather(top, better)),
    )
