"""Beam search over a batch of sentences, apart from any model."""

from typing import Protocol

import numpy as np

from hvbench.data.vocabulary import EOS, START


class Decoder(Protocol):
    """Holds `beam` hypotheses for each open sentence, as rows."""

    def step(self, tokens: np.ndarray, parents: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Extend the rows `parents` by `tokens`; return each row's `count` best next log-probabilities and ids."""

    def keep_sentences(self, which: np.ndarray) -> None:
        """Forget all open sentences but those at the places `which`."""


def beam_search(decoder: Decoder, limits: np.ndarray, beam: int, length_penalty: float) -> list[list[int]]:
    """The best tokens for each sentence, at most `limits` of them with the end mark, which is left off.

    A sentence is finished once `beam` of its hypotheses have ended.
    """
    ended: list[list[tuple[float, list[int]]]] = [[] for _ in limits]
    sentences = np.arange(len(limits))
    scores = np.full((len(limits), beam), -np.inf)
    scores[:, 0] = 0
    prefixes = np.full((len(limits) * beam, 1), START, np.int32)
    parents = np.arange(len(prefixes))
    while len(sentences):
        length = prefixes.shape[1]
        # Each row offers one end mark at most, so the best 2 x beam always hold `beam` that go on.
        log_probs, ids = decoder.step(prefixes[:, -1], parents, 2 * beam)
        totals = (scores.reshape(-1, 1) + log_probs).reshape(len(sentences), -1)
        order = np.argsort(-totals, axis=1, kind="stable")[:, : 2 * beam]
        totals = np.take_along_axis(totals, order, axis=1)
        tokens = np.take_along_axis(ids.reshape(len(sentences), -1), order, axis=1)
        rows = np.arange(len(sentences))[:, None] * beam + order // ids.shape[1]

        at_limit = length >= limits[sentences]
        ends = ((tokens == EOS) | at_limit[:, None]) & np.isfinite(totals)
        for sentence, place in np.argwhere(ends[:, :beam]):
            hypothesis = prefixes[rows[sentence, place], 1:].tolist()
            if tokens[sentence, place] != EOS:
                hypothesis.append(int(tokens[sentence, place]))
            score = totals[sentence, place] / ((5 + length) / 6) ** length_penalty
            ended[sentences[sentence]].append((score, hypothesis))

        still_open = ~at_limit & np.array([len(ended[sentence]) < beam for sentence in sentences])
        going_on = np.argsort(tokens == EOS, axis=1, kind="stable")[:, :beam]
        scores = np.take_along_axis(totals, going_on, axis=1)[still_open]
        tokens = np.take_along_axis(tokens, going_on, axis=1)[still_open]
        rows = np.take_along_axis(rows, going_on, axis=1)[still_open]
        parents = rows.ravel()
        prefixes = np.column_stack([prefixes[parents], tokens.ravel()])
        if not still_open.all():
            sentences = sentences[still_open]
            decoder.keep_sentences(np.flatnonzero(still_open))
    return [max(hypotheses)[1] if hypotheses else [] for hypotheses in ended]
