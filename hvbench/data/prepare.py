"""The cache of prepared data. Entries are named by their content, made under a lock and renamed whole."""

import hashlib
import itertools
import json
import math
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock

from hvbench.config.run import RunConfig
from hvbench.data.corpus import Corpus
from hvbench.data.splits import Dataset
from hvbench.data.text_files import Pair
from hvbench.data.token_pairs import OFFSET_DTYPE, TOKEN_DTYPE, TokenFile, TokenPairs, max_length_of
from hvbench.data.vocabulary import Vocabulary, train_vocabulary
from hvbench.errors import UserError
from hvbench.files import cache_dir, flush_to_disk, sha256_of, write_atomically
from hvbench.rundir.manifest import DataFacts
from hvbench.terminal import say
from hvbench.units import counted

_VOCABULARY_SAMPLE_PAIRS = 500_000
_ENCODE_PAIRS = 20_000
_FACTS = "facts.json"


def _entry(kind: str, *key: object) -> Path:
    folder = cache_dir() / "prepared-v1"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}"


def ensure_vocabulary(corpus: Corpus, size: int) -> bytes:
    """The corpus's SentencePiece model, trained on a sample of its pairs unless the cache has it."""
    path = _entry("vocabulary", corpus.content_key, size)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            stride = math.ceil(max(1, corpus.training_lines) / _VOCABULARY_SAMPLE_PAIRS)
            training = (pair for split, pair in corpus.pairs("Sampling pairs") if split == "train")
            sentences = [sentence for pair in itertools.islice(training, 0, None, stride) for sentence in pair]
            say(f"Training a vocabulary of up to {size:,} pieces on {counted(len(sentences), 'sentence')}")
            write_atomically(path, train_vocabulary(sentences, size))
    return path.read_bytes()


def ensure_tokens(corpus: Corpus, vocabulary: Vocabulary) -> Path:
    """The cache's folder with the corpus as token ids, which is written if it is missing."""
    key = (corpus.content_key, hashlib.sha256(vocabulary.model).hexdigest())
    return cached_folder("tokens", key, lambda folder: _write_tokens(corpus, vocabulary, folder))


def damaged(folder: Path, error: Exception) -> UserError:
    return UserError(f"The prepared data is damaged ({error}). Delete {folder} and it is made again.")


def cached_folder(kind: str, key: tuple[object, ...], write: Callable[[Path], None]) -> Path:
    """The cache's folder for `key`. If it is missing, `write` fills a new one."""
    folder = _entry(kind, *key)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                write(partial)
            except BaseException:
                shutil.rmtree(partial, ignore_errors=True)
                raise
            for file in partial.iterdir():
                flush_to_disk(file)
            partial.rename(folder)
    return folder


def _write_tokens(corpus: Corpus, vocabulary: Vocabulary, folder: Path) -> None:
    references: dict[str, list[str]] = {split: [] for split in corpus.split_names if split != "train"}
    for split in corpus.split_names:
        (folder / f"{split}.tokens").touch()
        np.zeros(1, OFFSET_DTYPE).tofile(folder / f"{split}.offsets")
    pairs = corpus.pairs("Encoding pairs")
    while chunk := list(itertools.islice(pairs, _ENCODE_PAIRS)):
        for split in corpus.split_names:
            pairs_of_split = [pair for name, pair in chunk if name == split]
            _append(folder / split, pairs_of_split, vocabulary)
            if split in references:
                references[split] += [target for _, target in pairs_of_split]
    for split, targets in references.items():
        (folder / f"{split}.references.json").write_text(json.dumps(targets))
    digests = "".join(sha256_of(folder / f"train.{part}") for part in ("tokens", "offsets"))
    facts = DataFacts(
        kind="text",
        path=str(corpus.path),
        fingerprint=hashlib.sha256(digests.encode()).hexdigest(),
        splits=corpus.facts(),
        vocabulary_size=len(vocabulary),
    )
    (folder / _FACTS).write_text(json.dumps(facts.model_dump()))


def _append(prefix: Path, pairs: Iterable[Pair], vocabulary: Vocabulary) -> None:
    """Encodes the pairs and appends them to a split's `.tokens` and `.offsets` files."""
    sentences = vocabulary.encode([sentence for pair in pairs for sentence in pair])
    with prefix.with_suffix(".tokens").open("ab") as tokens, prefix.with_suffix(".offsets").open("ab") as offsets:
        ends = tokens.tell() // TOKEN_DTYPE.itemsize + np.cumsum([len(sentence) for sentence in sentences])
        offsets.write(ends.astype(OFFSET_DTYPE).tobytes())
        tokens.write(np.fromiter(itertools.chain.from_iterable(sentences), TOKEN_DTYPE).tobytes())


def open_tokens(folder: Path, corpus: Corpus, config: RunConfig) -> Dataset:
    try:
        facts = DataFacts.model_validate(json.loads((folder / _FACTS).read_text()))
        splits = {}
        for name, split in facts.splits.items():
            if split.examples:
                splits[name] = _open_split(folder, name, split.examples, config)
    except (OSError, ValueError) as error:
        raise damaged(folder, error) from None
    # The same text may have been prepared from another place.
    facts.path = str(corpus.path)
    facts.skips_headings = corpus.skips_headings
    for name, split in corpus.facts().items():
        facts.splits[name].files = split.files
    return Dataset(dict(splits), facts)


def _open_split(folder: Path, split: str, examples: int, config: RunConfig) -> TokenPairs:
    offsets = np.memmap(folder / f"{split}.offsets", OFFSET_DTYPE, mode="r", shape=2 * examples + 1)
    tokens = folder / f"{split}.tokens"
    if tokens.stat().st_size != offsets[-1] * TOKEN_DTYPE.itemsize:
        raise ValueError(f"{tokens.name} has the wrong size")
    references = None if split == "train" else json.loads((folder / f"{split}.references.json").read_text())
    return TokenPairs(offsets, TokenFile(tokens), max_length_of(split, config), references)
