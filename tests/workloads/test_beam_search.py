import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from hvbench.config.load import load_config
from hvbench.data.token_pairs import pad_sentences
from hvbench.data.vocabulary import EOS, PAD, START
from hvbench.workloads import build_workload
from hvbench.workloads.transformer.beam_search import beam_search
from hvbench.workloads.transformer.translator import CachedDecoder
from tests.support.kernels import KERNELS
from tests.support.toy_data import MICRO_TRANSFORMER


class Uncached:
    """A decoder from a function of (sentence, prefix) that gives every token's log-probability."""

    state_spec = ()

    def __init__(self, log_probs, sentences, beam):
        self.log_probs, self.rows = log_probs, [(sentence, ()) for sentence in range(sentences) for _ in range(beam)]

    def step(self, state, tokens, parents, count):
        tokens, parents = tokens.numpy(), parents.numpy()
        self.rows = [(self.rows[p][0], (*self.rows[p][1], int(t))) for p, t in zip(parents, tokens, strict=True)]
        scores = np.array([self.log_probs(sentence, prefix[1:]) for sentence, prefix in self.rows])
        best = np.argsort(-scores, axis=1)[:, :count]
        return np.take_along_axis(scores, best, axis=1), best.astype(np.int32), state

    def keep_sentences(self, state, which):
        return state


def search(decoder, limits, beam, penalty, state=()):
    """Outside a graph the loop runs in Python, so the decoder may use NumPy."""
    rows = beam_search(decoder, state, tf.constant(limits, tf.int32), beam, penalty).numpy()
    return [row[row != PAD].tolist() for row in rows]


def random_language(sentence, prefix):
    scores = np.full(6, -np.inf)
    scores[[EOS, 4, 5]] = log_softmax(np.random.RandomState([sentence, START, *prefix]).normal(size=3) - [1, 0, 0])
    return scores


@pytest.mark.parametrize("penalty", [0.0, 0.6, 3.0])
def test_a_wide_beam_finds_what_trying_everything_finds(penalty):
    def score(sentence, tokens):
        total = sum(random_language(sentence, tokens[:at])[token] for at, token in enumerate(tokens))
        return total / ((5 + len(tokens)) / 6) ** penalty

    limits, expected = np.array([4, 2, 3, 4, 1, 4]), []
    for sentence, limit in enumerate(limits):
        ended = [(*words, EOS) for length in range(limit) for words in itertools.product([4, 5], repeat=length)]
        best = max([*ended, *itertools.product([4, 5], repeat=limit)], key=lambda tokens: score(sentence, tokens))
        expected.append([token for token in best if token != EOS])
    assert search(Uncached(random_language, 6, 32), limits, 32, penalty) == expected


def test_a_beam_of_one_is_greedy():
    for sentence, tokens in enumerate(search(Uncached(random_language, 5, 1), np.full(5, 200), 1, 0.6)):
        assert [random_language(sentence, tokens[:at]).argmax() for at in range(len(tokens) + 1)] == [*tokens, EOS]


def test_the_cache_changes_nothing_and_rows_beyond_the_vocabulary_are_never_chosen():
    model = build_workload(
        load_config("transformer-tiny", MICRO_TRANSFORMER | {"model.layers": 2}), "float32", KERNELS["compiled"]()
    )
    model.weights["embedding"].assign(model.weights["embedding"] / 8)  # Or each token would only predict itself.
    sources, limits, pieces = [[5, 6, 7, 8], [9], [10, 11]], np.array([3, 12, 9]), 100

    def whole_pass(sentence, prefix):
        batch = {"source": pad_sentences([sources[sentence]], 56), "target": pad_sentences([prefix], 56)}
        scores = log_softmax(model.predictions(tf.nest.map_structure(tf.constant, model.inputs(batch)))[0][-1].numpy())
        scores[[0, 2, 3]] = scores[pieces:] = -np.inf
        return scores

    plain, reordered = Uncached(whole_pass, 3, 3), []

    class Compared(CachedDecoder):
        def step(self, state, tokens, parents, count):
            scores, ids, state = super().step(state, tokens, parents, count)
            expected_scores, _, _ = plain.step((), tokens, parents, count)
            assert scores.numpy() == pytest.approx(expected_scores, abs=1e-4)
            assert ids.numpy().max() < pieces
            reordered.append(parents.numpy().tolist() != list(range(len(parents))))
            return scores, ids, state

    cached = Compared(model, pieces, 3)
    assert len(search(cached, limits, 3, 0.6, cached.start(tf.constant(pad_sentences(sources, 56))))) == 3
    assert sum(reordered) > 2
