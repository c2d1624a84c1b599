"""A translation corpus on disk: which files it has, and which pair belongs to which split."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from hvbench.config.run import DataConfig
from hvbench.data.splits import assign_splits, data_files, require_path, splits_to_hold_out
from hvbench.data.text_files import Pair, read_parallel, read_tab_separated
from hvbench.errors import UserError
from hvbench.files import sha256_of
from hvbench.rundir.manifest import FileSize, SplitFacts
from hvbench.terminal import Progress

_HELD_OUT_PAIRS = 1000
_HELD_OUT_AT_MOST_ONE_IN = 20
_PROGRESS_PAIRS = 10_000


class Corpus:
    def __init__(self, config: DataConfig) -> None:
        self.path = require_path(config)
        self.files = _find_files(self.path, config)
        self._languages = (config.source_language, config.target_language)
        self.held_out = splits_to_hold_out(self.files, config)
        self.split_names = [*self.files, *self.held_out]
        self._examples: Counter[str] = Counter()
        self._text_bytes: Counter[str] = Counter()
        self._empty: Counter[str] = Counter()

    @cached_property
    def content_key(self) -> str:
        """Changes whenever the pairs or their splits could."""
        digests = {split: [sha256_of(file) for file in files] for split, files in sorted(self.files.items())}
        return hashlib.sha256(repr((digests, self.held_out, self._languages)).encode()).hexdigest()

    @cached_property
    def training_lines(self) -> int:
        return sum(1 for _ in self._read("train", "Checking pairs", None))

    def pairs(self, activity: str) -> Iterator[tuple[str, Pair]]:
        """(split, pair) for each pair that has both sides. `facts` describes what the last pass saw."""
        one_in = max(_HELD_OUT_AT_MOST_ONE_IN, self.training_lines // _HELD_OUT_PAIRS)
        self._examples, self._text_bytes, self._empty = Counter(), Counter(), Counter()
        for origin in self.files:
            for lines in self._read(origin, activity, self.training_lines if origin == "train" else None):
                source, target = map(str.strip, lines)
                if not (source and target):
                    self._empty[origin] += bool(source or target)
                    continue
                split = origin
                # By the source's hash, so that a sentence with several translations is never on both sides.
                if origin == "train" and (bucket := zlib.crc32(source.encode()) % one_in) < len(self.held_out):
                    split = self.held_out[bucket]
                self._examples[split] += 1
                self._text_bytes[split] += len("".join(lines).encode()) + 2
                yield split, (source, target)
        if not self._examples["train"]:
            raise UserError(f"{self.files['train'][0]} has no sentence pairs to train on.")

    def facts(self) -> dict[str, SplitFacts]:
        return {
            split: SplitFacts(
                examples=self._examples[split],
                bytes=self._text_bytes[split],
                files=[FileSize.of(file) for file in self.files.get(split, [])],
                held_out=split in self.held_out,
                skipped=self._empty[split],
            )
            for split in self.split_names
        }

    def _read(self, split: str, activity: str, total: int | None) -> Iterator[Pair]:
        files = self.files[split]
        pairs = read_parallel(*files) if len(files) == 2 else read_tab_separated(files[0], *self._languages)
        with Progress(activity, total, shown=split == "train") as progress:
            for number, pair in enumerate(pairs):
                if number % _PROGRESS_PAIRS == 0:
                    progress.update(number)
                yield pair


def _find_files(path: Path, config: DataConfig) -> dict[str, list[Path]]:
    source_ending, target_ending = f".{config.source_language}", f".{config.target_language}"
    if source_ending == target_ending:
        raise UserError("data.source_language and data.target_language are the same. They name two files' endings.")
    if path.is_file():
        if path.name.removesuffix(".gz").endswith((source_ending, target_ending)):
            raise UserError(f"{path} is one side of a parallel corpus. Give the folder that holds both: {path.parent}")
        return {"train": [path]}
    files = data_files(path)
    by_stem = {}
    for stem in {Path(name).stem for name in files if name.endswith((source_ending, target_ending))}:
        by_stem[stem] = [files.get(stem + ending, path / (stem + ending)) for ending in (source_ending, target_ending)]
    by_stem = by_stem or {Path(name).stem: [file] for name, file in files.items() if _is_table(name)}
    if not by_stem:
        raise UserError(
            f"{path} has no parallel text (train{source_ending} and train{target_ending}) and no tab-separated pairs "
            f"(.tsv or .txt). It holds: {', '.join(sorted(files)[:8]) or 'no files'}. For other endings, use "
            "--set data.source_language=ENDING --set data.target_language=ENDING."
        )
    chosen = {split: by_stem[stem] for split, stem in assign_splits(by_stem, config, path).items()}
    for file in (file for sides in chosen.values() for file in sides if not file.exists()):
        raise UserError(
            f"{file} is missing; a parallel corpus needs both sides. For other languages, set "
            "data.source_language and data.target_language."
        )
    return chosen


def _is_table(name: str) -> bool:
    return name.endswith((".tsv", ".txt")) and not name.lower().startswith(("_", "readme", "license", "licence"))
