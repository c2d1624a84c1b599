import json
import shutil
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from hvbench.config.load import load_config
from hvbench.data import prepare
from hvbench.data.batching import BatchStream
from hvbench.data.corpus import Corpus
from hvbench.data.vocabulary import EOS, PAD, Vocabulary
from tests.support.launch import started


def prepared(path, **settings):
    config = load_config("transformer-tiny", {"data.path": str(path)} | settings)
    corpus = Corpus(config.data)
    vocabulary = Vocabulary(prepare.ensure_vocabulary(corpus, 128))
    folder = prepare.ensure_tokens(corpus, vocabulary)
    return lambda: prepare.open_tokens(folder, corpus, config), vocabulary, config


def test_token_ids_read_back_as_the_sentences(toy_corpus):
    open_dataset, vocabulary, _ = prepared(toy_corpus)
    batch = open_dataset().splits["train"].batch(np.array([1500, 0]))
    for side, language in (("source", "en"), ("target", "de")):
        lines = (toy_corpus / f"train.{language}").read_text().splitlines()
        assert [vocabulary.decode(row.tolist()) for row in batch[side]] == [lines[1500], lines[0]]
    assert open_dataset().splits["test"].references == (toy_corpus / "test.de").read_text().splitlines()


def test_long_sentences_are_cut_and_still_end(toy_corpus):
    train, everything = prepared(toy_corpus, **{"data.max_length": 5})[0]().splits["train"], np.arange(1501)
    target = train.batch(everything)["target"]
    assert target.shape == (1501, 4)
    assert (train.loss_terms(everything) == (target != PAD).sum(axis=1)).all()
    assert ((target == EOS).sum(axis=1) == 1).all()


def test_training_does_not_load_the_corpus(toy_corpus, tmp_path):
    for language in ("en", "de"):
        lines = (toy_corpus / f"train.{language}").read_text().splitlines()
        (tmp_path / f"train.{language}").write_text("".join(f"{' '.join([line] * 6)}\n" for line in lines) * 20)
    open_dataset, _, config = prepared(tmp_path)
    tracemalloc.start()
    stream = BatchStream(open_dataset().splits["train"], config.batch, 1, 0, 1)
    for position in range(0, 30_000, 500):
        stream.at(position)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < sum(file.stat().st_size for file in tmp_path.iterdir()) / 5


def test_four_at_once_prepare_once_and_an_edit_prepares_again(toy_corpus, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("HVBENCH_CACHE", str(tmp_path / "cache"))
    corpus = shutil.copytree(toy_corpus, tmp_path / "corpus")
    with ExitStack() as stack:
        processes = [stack.enter_context(started("hvbench", "data", "prepare", corpus, "--json")) for _ in range(4)]
        outputs = [process.communicate(timeout=120) for process in processes]
    (folder,) = {json.loads(out)["cache"] for out, _ in outputs}
    assert sum("Training a vocabulary" in err for _, err in outputs) == 1

    Path(folder, "train.tokens").write_bytes(b"")
    assert f"Delete {folder}" in cli.error("data", "prepare", corpus)
    (corpus / "test.en").write_text((corpus / "test.en").read_text().replace("dog", "cat"))
    assert cli.json("data", "prepare", corpus)["cache"] != folder


def test_a_vocabulary_too_small_for_the_alphabet_is_named(toy_corpus, cli):
    assert "more distinct characters" in cli.error("data", "prepare", toy_corpus, "--set=model.vocabulary_size=16")
