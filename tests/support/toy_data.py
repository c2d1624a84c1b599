"""Small data sets that a model can learn in seconds."""

import random

import numpy as np

from hvbench.data.idx import write_idx

WORDS = {
    "red": "rot",
    "green": "grün",
    "dog": "Hund",
    "cat": "Katze",
    "big": "groß",
    "house": "Haus",
    "tree": "Baum",
    "runs": "läuft",
    "sleeps": "schläft",
    "small": "klein",
}
NO_RACE = dict.fromkeys(("target.validation", "target.test", "target.budget_s", "target.eval_period_s"), "none")
MICRO_TRANSFORMER = {
    "model.layers": 1,
    "model.d_model": 32,
    "model.heads": 2,
    "model.d_ff": 64,
    "model.vocabulary_size": 128,
    "exchange.buckets": 12,
    "precision": "float32",
}


def write_corpus(folder):
    """Word-for-word translation, in sentences of 2 to 9 words."""
    dice = random.Random(0)
    for split, count in (("train", 1501), ("val", 37), ("test", 41)):
        sentences = [dice.choices(list(WORDS), k=dice.randint(2, 9)) for _ in range(count)]
        for language, word_for in (("en", str), ("de", WORDS.get)):
            lines = "".join(" ".join(map(word_for, words)) + "\n" for words in sentences)
            (folder / f"{split}.{language}").write_text(lines, encoding="utf-8")
    return folder


def write_digits(folder):
    """A bright row whose height is the label, over noise."""
    dice = np.random.RandomState(0)
    for stem, count in (("train", 240), ("t10k", 31)):
        labels = dice.randint(0, 10, count)
        pixels = dice.randint(0, 60, (count, 28, 28))
        pixels[np.arange(count), 4 + 2 * labels] = 255
        write_idx(folder / f"{stem}-images-idx3-ubyte", pixels)
        write_idx(folder / f"{stem}-labels-idx1-ubyte", labels)
    return folder


def write_cifar(folder):
    """A brightness that follows the label, under noise."""
    dice = np.random.RandomState(0)
    for name, count in (("data_batch_1.bin", 200), ("test_batch.bin", 31)):
        labels = dice.randint(0, 10, (count, 1))
        (folder / name).write_bytes(np.hstack([labels, 24 * labels + dice.randint(0, 30, (count, 3072))]).astype("u1"))
    return folder
