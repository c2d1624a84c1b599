"""Made-up articles, each with one topic, in batches of one length."""

import json
import random

import numpy as np

TOKENS = 500
TOPICS = 128
BATCH_SIZE = 32
BUCKET_LENGTHS = [6, 8, 11, 15, 21, 30, 42, 60, 85, 122]
MEAN_LENGTH = 40

_LEXICON_WORDS = 400_000


def rank_lengths(sharding, rank, batches):
    """The length of each of a rank's batches. The corpus is sorted by length, and two ranks share it."""
    corpus = sorted(BUCKET_LENGTHS * 2)
    half = len(BUCKET_LENGTHS)
    shards = {
        "dealt": corpus[rank::2],
        "short-first": corpus[rank * half : (rank + 1) * half],
        "long-first": corpus[(1 - rank) * half : (2 - rank) * half],
    }
    shuffler = random.Random(7)
    lengths = []
    while len(lengths) < batches:
        lengths += shuffler.sample(shards[sharding], half)
    return lengths[:batches]


class Articles:
    """An item is a whole batch. The lexicon is parsed at first use, in whichever process reads."""

    def __init__(self, lengths, rank):
        words = [f"w{number}" for number in range(_LEXICON_WORDS)]
        self.lengths = lengths
        self.text = random.Random(rank).choices(words, k=2 * BATCH_SIZE * max(BUCKET_LENGTHS))
        self.lexicon_json = json.dumps({word: number % TOKENS for number, word in enumerate(words)})
        self.lexicon = None

    def open_lexicon(self):
        self.lexicon = json.loads(self.lexicon_json)

    def __len__(self):
        return len(self.lengths)

    def __getitem__(self, batch):
        if self.lexicon is None:
            self.open_lexicon()
        words = self.text[batch : batch + BATCH_SIZE * self.lengths[batch]]
        tokens = np.array([self.lexicon[word] for word in words]).reshape(BATCH_SIZE, -1)
        return tokens, tokens[:, 0] % TOPICS


def padded_articles(batches):
    """Tokens and topics in memory, all of one length."""
    tokens = np.random.default_rng(7).integers(TOKENS, size=(batches * BATCH_SIZE, MEAN_LENGTH), dtype=np.int32)
    return tokens, tokens[:, 0] % TOPICS
