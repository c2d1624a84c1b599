"""Made-up sound clips, each a sequence of frames with one label, and the options for reading them."""

import argparse
import random
import time

import numpy as np

FEATURES = 64
WIDTH = 512
CLASSES = 10
FRAMES = 16

_FRAMES = np.random.default_rng(0).standard_normal((4096, FEATURES), dtype=np.float32)


def option_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--accumulate", type=int, default=1, help="batches in a step")
    parser.add_argument("--evaluate-every", type=int, default=0)
    parser.add_argument("--lengths", choices=["fixed", "growing", "mixed", "grouped"], default="fixed")
    parser.add_argument("--read-ms", type=float, default=0, help="the storage's latency for one clip")
    parser.add_argument("--denoise", type=int, default=0, help="rounds of filtering for one clip")
    parser.add_argument("--only-rank", type=int, help="the rank that has the slow parts; by default, all have them")
    return parser


def is_affected(options, rank):
    return options.only_rank in (None, rank)


def batch_lengths(options, rank):
    """The frames in the clips of each batch. `mixed` and `grouped` have the same lengths, in another order."""
    count = options.steps * options.accumulate
    if options.lengths == "fixed":
        return [FRAMES] * count
    if options.lengths == "growing":
        return [FRAMES - 8 + batch // 5 for batch in range(count)]
    shuffler = random.Random(rank if options.lengths == "mixed" else 0)
    lengths = []
    while len(lengths) < count:
        lengths += shuffler.sample([3, 4, 5, 6, 7, 8, 10, 22, 40, 55], 10)
    return lengths[:count]


class Clips:
    def __init__(self, options, rank):
        self.lengths = batch_lengths(options, rank)
        self.batch_size = options.batch_size
        self.latency_s = 0
        self.denoise_rounds = 0
        if is_affected(options, rank):
            self.latency_s = options.read_ms / 1000
            self.denoise_rounds = options.denoise

    def __len__(self):
        return len(self.lengths) * self.batch_size

    def __getitem__(self, index):
        if self.latency_s:
            time.sleep(self.latency_s)
        start = index % 2048
        clip = _FRAMES[start : start + self.lengths[index // self.batch_size]].copy()
        for _ in range(self.denoise_rounds):
            clip = np.fft.irfft(np.fft.rfft(clip) * 0.99).astype(np.float32)
        return clip, index % CLASSES

    def batch(self, number):
        start = number * self.batch_size
        clips, labels = zip(*(self[index] for index in range(start, start + self.batch_size)), strict=True)
        return np.stack(clips), np.array(labels)

    def batches(self):
        for number in range(len(self.lengths)):
            yield self.batch(number)


def test_batches(count=8, batch_size=32):
    clips = _FRAMES[: batch_size * FRAMES].reshape(batch_size, FRAMES, FEATURES)
    return [(clips, np.arange(batch_size) % CLASSES)] * count
