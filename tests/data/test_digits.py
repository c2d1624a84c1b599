import gzip
import hashlib
import shutil
import tracemalloc

import numpy as np
import pytest

from hvbench.config.run import DataConfig
from hvbench.data.digits import load_digits
from hvbench.data.idx import write_idx

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


@pytest.fixture
def folder(toy_digits, tmp_path):
    return shutil.copytree(toy_digits, tmp_path / "digits")


def test_gzip_and_other_spellings_give_the_same_data(folder, toy_digits):
    (folder / f"{IMAGES}.gz").write_bytes(gzip.compress((folder / IMAGES).read_bytes()))
    (folder / IMAGES).unlink()
    (folder / LABELS).rename(folder / "train-labels.idx1-ubyte")
    changed, clean = (load_digits(DataConfig(path=str(path))) for path in (folder, toy_digits))
    assert changed.facts.fingerprint == clean.facts.fingerprint
    assert {name: len(split) for name, split in changed.splits.items()} == {"train": 220, "validation": 20, "test": 31}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / IMAGES).write_bytes((f / IMAGES).read_bytes()[:-1]), "cut short"),
        (lambda f: (f / IMAGES).write_bytes((f / IMAGES).read_bytes()[:9]), "inside its header"),
        (lambda f: shutil.copy(f / LABELS, f / IMAGES), "swapped"),
        (lambda f: shutil.copy(f / "t10k-labels-idx1-ubyte", f / LABELS), "240 images but"),
        (lambda f: (f / LABELS).write_bytes(b"<html>"), "not an IDX file"),
        (lambda f: (f / IMAGES).write_bytes(b"\0\0\x08\x03" + b"\xff" * 12), "the limit is"),
        (lambda f: write_idx(f / LABELS, np.full(240, 26)), "the label 26"),
        (lambda f: write_idx(f / IMAGES, np.zeros((240, 32, 32))), "32 x 32"),
        (lambda f: (f / LABELS).unlink(), "no labels file"),
    ],
)
def test_a_fault_is_named(folder, cli, damage, message):
    damage(folder)
    assert message in cli.error("data", "stats", folder)


def test_images_are_read_held_out_and_fingerprinted_without_a_second_copy(tmp_path):
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (12_000, 28, 28), np.uint8)
    labels = random.integers(0, 10, 12_000, np.uint8)
    write_idx(tmp_path / IMAGES, pixels)
    write_idx(tmp_path / LABELS, labels)
    tracemalloc.start()
    try:
        dataset = load_digits(DataConfig(path=str(tmp_path)))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert pixels.nbytes < peak_bytes < 1.6 * pixels.nbytes

    place = np.arange(12_000) % 12
    for name, chosen in {"train": place < 10, "test": place == 10, "validation": place == 11}.items():
        assert np.array_equal(dataset.splits[name].pixels, pixels[chosen])
        assert np.array_equal(dataset.splits[name].labels, labels[chosen])
    # Stored runs hold this checksum.
    content = pixels[place < 10].tobytes() + labels[place < 10].tobytes()
    assert dataset.facts.fingerprint == hashlib.sha256(content).hexdigest()


def test_real_mnist(shared, cli):
    splits = cli.json("data", "stats", shared / "data/mnist")["splits"]
    assert [split["examples"] for split in splits.values()] == [55_000, 5000, 10_000]
