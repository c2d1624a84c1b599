import gzip

import numpy as np
import pytest

from hvbench.config.run import DataConfig
from hvbench.data.cifar import load_cifar
from hvbench.errors import UserError
from tests.support.toy_data import write_cifar


def test_planes_become_pixels_whichever_way_the_folder_is_named(tmp_path):
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    record = bytes([7]) + bytes([1, 2] * 512) + bytes([3] * 1024) + bytes([4] * 1024)
    (folder / "data_batch_1.bin").write_bytes(record)
    (folder / "data_batch_2.bin.gz").write_bytes(gzip.compress(record))
    for path in (tmp_path, folder, folder / "data_batch_1.bin"):
        train = load_cifar(DataConfig(path=str(path), hold_out=False)).splits["train"]
        assert train.labels.tolist() == [7, 7]
        assert train.pixels[1, 0, :2].tolist() == [[1, 3, 4], [2, 3, 4]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"\x0a" + data[1:], "label 10"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, change, message):
    file = write_cifar(tmp_path) / "test_batch.bin"
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(UserError, match=f"test_batch.bin.*{message}"):
        load_cifar(DataConfig(path=str(tmp_path)))


def test_the_python_version_is_refused_with_the_reason(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"\x80\x02")
    with pytest.raises(UserError, match="pickle"):
        load_cifar(DataConfig(path=str(tmp_path)))


def test_real_images(shared, cli):
    splits = load_cifar(DataConfig(path=str(path := shared / "data/cifar10-subset"), hold_out_one_in=10)).splits
    assert {name: len(own) for name, own in splits.items()} == {"train": 4500, "validation": 500, "test": 1000}
    assert np.mean(splits["train"].pixels / 255, (0, 1, 2)) == pytest.approx([0.491, 0.482, 0.447], abs=0.01)
    assert cli.json("data", "stats", path)["splits"]["test"]["examples"] == 1000
