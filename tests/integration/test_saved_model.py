"""An exported model answers as `evaluate` and `translate` do, in a Python that has neither hvbench nor Horovod."""

import ast
import json
import shutil
import subprocess
import venv
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from hvbench.checkpoints.bundle import write_bundle
from hvbench.checkpoints.locate import open_checkpoint
from hvbench.config.load import load_config
from hvbench.data.vocabulary import EOS, PAD, START, read_vocabulary
from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory
from hvbench.training.serving.request import require_servable
from tests.support import toy_data
from tests.support.environments import lend_packages
from tests.support.launch import sets

STORED_RUN = Path(__file__).parents[1] / "stored/format-1"
SENTENCES = ["red dog runs", "", "the small green cat sleeps big house tree red dog", "cat", "tree ☃ house", "big big"]


class Server:
    def __init__(self, process, scratch):
        self._process = process
        self._batch = scratch / "batch.npy"

    def _ask(self, **request):
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def readme(self, folder):
        answer = self._ask(folder=folder)
        assert answer["lines"] == 5
        return answer["printed"]

    def error(self, folder, **inputs):
        ((name, batch),) = inputs.items()
        np.save(self._batch, batch)
        return self._ask(folder=folder, name=name, batch=self._batch).get("error")

    def __call__(self, folder, **inputs):
        assert self.error(folder, **inputs) is None
        return dict(np.load(f"{self._batch}.npz"))


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("tensorflow-alone")
    venv.create(prefix, symlinks=True)
    lend_packages(prefix, map(Requirement, ("tensorflow", "sentencepiece")))
    command = [prefix / "bin/python", "-I", Path(__file__).parents[1] / "support/serve_alone.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=prefix) as process:
        yield Server(process, prefix)


def export(one_rank, run, folder, *options, **launch):
    return one_rank("checkpoint", "export", run, "-o", folder, "--format", "saved-model", *options, **launch)


def digits_for_testing(folder):
    pixels = np.fromfile(folder / "t10k-images-idx3-ubyte", np.uint8, offset=16)
    return pixels.reshape(-1, 28, 28, 1), np.fromfile(folder / "t10k-labels-idx1-ubyte", np.uint8, offset=8)


def cifar_for_testing(folder):
    records = np.fromfile(folder / "test_batch.bin", np.uint8).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        (
            "mnist-mlp",
            {"optimizer.name": "schedule_free_adamw", "schedule.learning_rate": 0.01, "precision": "bfloat16"},
        ),
        ("cifar-resnet18", {"model.width": 2}),
        ("mnist-dense", {}),
        ("deep-mnist", {}),
        pytest.param("small-cnn-mnist", {}, marks=pytest.mark.exhaustive),
    ],
)
def test_a_classifier_scores_as_evaluate_does(one_rank, serve, toy_digits, tmp_path, preset, settings):
    run = tmp_path / "run"
    folder = tmp_path / "model"
    if "cifar" in preset:
        (tmp_path / "cifar").mkdir()
        data = toy_data.write_cifar(tmp_path / "cifar")
        pixels, labels = cifar_for_testing(data)
    else:
        data = toy_digits
        pixels, labels = digits_for_testing(data)
    one_rank("train", preset, "--data", data, "--steps", 6, "--run-dir", run, *sets({"batch.size": 16}, settings))
    expected = one_rank.json("evaluate", run, "--split", "test", *sets({"precision": "float32"}))["test"]
    export(one_rank, run, folder)
    shutil.rmtree(run)

    images = pixels.astype(np.float32) / 255
    probabilities = serve(folder, images=images)["probabilities"]
    assert np.mean(probabilities.argmax(axis=1) == labels) == pytest.approx(expected["accuracy"])
    cross_entropy = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    assert cross_entropy == pytest.approx(expected["cross_entropy"], rel=1e-4)
    # More than the graph takes at a time, then one, then none.
    for numbers in (np.arange(300) % len(images), [3], np.arange(0)):
        assert serve(folder, images=images[numbers])["probabilities"] == pytest.approx(probabilities[numbers], abs=1e-4)
    less_than_a_grey_level_brighter = serve(folder, images=images + np.float32(0.4 / 255))["probabilities"]
    assert 0 < np.abs(less_than_a_grey_level_brighter - probabilities).max() < 0.1
    assert "scaled to 0..1" in serve.error(folder, images=pixels.astype(np.float32))
    assert "must be shaped" in serve.error(folder, images=images.transpose(0, 3, 1, 2))
    assert len(serve.readme(folder).split()) == 2


def test_a_dense_network_of_features_takes_them_as_its_files_have_them(one_rank, serve, tmp_path):
    (tmp_path / "data").mkdir()
    features = np.random.RandomState(0).randint(1, 200, (40, 3))
    labels = features.argmax(axis=1)
    lines = [f"{label} 0:{a} 1:{b} 2:{c}\n" for label, (a, b, c) in zip(labels, features, strict=True)]
    (tmp_path / "data/train.svm").write_text("".join(lines[:30]))
    (tmp_path / "data/test.svm").write_text("".join(lines[30:]))
    run = tmp_path / "run"
    settings = sets({"model.input_dim": 3, "batch.size": 5})
    one_rank("train", "mnist-dense", "--data", tmp_path / "data", "--steps", 3, "--run-dir", run, *settings)
    export(one_rank, run, tmp_path / "model")
    probabilities = serve(tmp_path / "model", features=features[30:].astype(np.float32))["probabilities"]
    expected = one_rank.json("evaluate", run, "--split", "test")["test"]["loss"]
    assert -np.log(probabilities[np.arange(10), labels[30:]]).mean() == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def translating_run(one_rank, toy_corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("translating") / "run"
    settings = toy_data.MICRO_TRANSFORMER | {"mode": "train_eval", "eval.bleu": "never", "eval.every_steps": 60}
    options = sets(settings)
    one_rank("train", "transformer-tiny", "--data", toy_corpus, "--steps", 120, "--run-dir", run, *options)
    return run


def padded(rows, filler=PAD, on_the_left=False):
    width = max(map(len, rows))
    fillers = [[filler] * (width - len(row)) for row in rows]
    return np.array([gap + row if on_the_left else row + gap for row, gap in zip(rows, fillers, strict=True)], np.int32)


def test_a_transformer_translates_as_translate_does_however_the_ids_are_padded(
    one_rank, serve, translating_run, tmp_path
):
    options = ["--checkpoint", "best", *sets({"eval.beam_size": 3, "eval.batch_size": 2, "eval.max_length": 32})]
    expected = one_rank("translate", translating_run, *options, stdin="\n".join(SENTENCES)).stdout.splitlines()
    assert len(set(expected)) > 3
    assert not export(one_rank, translating_run, tmp_path / "as [1] ü", *options).stderr
    folder = (tmp_path / "as [1] ü").rename(tmp_path / "moved")
    vocabulary = read_vocabulary(folder / "assets/vocabulary.model")
    rows = vocabulary.encode(SENTENCES)

    def translations(ids):
        return [vocabulary.decode(row) for row in serve(folder, ids=ids)["ids"].tolist()]

    assert translations(padded(rows)) == expected
    assert translations(padded([[START, *row, EOS] for row in rows], on_the_left=True)) == expected
    assert translations(padded(rows, filler=EOS)) == expected
    assert translations(padded(rows[:1])) == expected[:1]
    assert translations(padded([rows[0] * 40])) == translations(padded([(rows[0] * 40)[:30]]))
    for shape in ((0, 0), (0, 5), (2, 0), (2, 3)):
        assert translations(np.zeros(shape, np.int32)) == [""] * shape[0]
    for unknown in (-1, len(vocabulary)):
        assert "must be in the vocabulary" in serve.error(folder, ids=padded([[5, unknown]]))
    assert all(ast.literal_eval(serve.readme(folder)))


def test_a_run_of_the_first_release_is_exported_and_no_file_of_the_users_is_replaced(one_rank, serve, cli, tmp_path):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "README.md").write_text("Mine")
    (folder / "notes.txt").write_text("Mine")
    assert "README.md exists" in export(one_rank, run, folder, status=2).stderr
    assert [file.read_text() for file in folder.iterdir()] == ["Mine", "Mine"]
    export(one_rank, run, folder, "--force")
    written = json.loads(export(one_rank, run / "checkpoints/step-14.index", folder, "--json").stdout)
    files = {str(file) for file in folder.rglob("*") if file.is_file()}
    assert files == {str(folder / "notes.txt"), *(file["path"] for file in written["files"])}
    assert cli.json("checkpoint", "size", folder)["parameters"] == 6464

    vocabulary = read_vocabulary(run / "vocabulary.model")
    ids = serve(folder, ids=padded(vocabulary.encode(SENTENCES)))["ids"]
    expected = one_rank("translate", run, stdin="\n".join(SENTENCES)).stdout.splitlines()
    assert [vocabulary.decode(row) for row in ids.tolist()] == expected


def test_what_cannot_be_served_is_refused_by_name(one_rank, toy_digits, tmp_path):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    checkpoint = open_checkpoint(run)
    values = {tensor.name: checkpoint.read(tensor.name) for tensor in checkpoint.tensors}
    write_bundle(tmp_path / "loose", values)
    write_bundle(checkpoint.path, values | {"weights/embedding": values["weights/embedding"] * np.nan})
    one_rank("train", "mnist-sparse-hidden", "--data", toy_digits, "--steps", 1, "--run-dir", tmp_path / "sparse")
    folder = tmp_path / "model"
    for arguments, cause in [
        ((tmp_path / "sparse", folder), "sparse fully_connected network"),
        ((run, folder), "NaN or infinite values in weights/embedding"),
        ((tmp_path / "loose", folder), "needs the run's settings"),
        ((run, folder, "--checkpoint", "step-3"), "no checkpoint at step-3"),
        ((run, folder, *sets({"precision": "bfloat16"})), "precision has no effect"),
        ((run, run / "checkpoints/model"), "belongs to the records"),
        ((run, tmp_path / "loose.index"), "is not a folder"),
    ]:
        assert cause in export(one_rank, *arguments, status=2).stderr
    assert not folder.exists()


@pytest.mark.parametrize(
    ("preset", "cause"),
    [("criteo-dlrm", "a dlrm run"), ("amazon-670k", "hash tables of layer_1"), ("transformer-base", "no vocabulary")],
)
def test_presets_that_cannot_be_served_as_they_are(preset, cause):
    with pytest.raises(UserError, match=cause):
        require_servable(RunDirectory(Path("run")), load_config(preset))
