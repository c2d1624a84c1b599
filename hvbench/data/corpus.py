"""A translation corpus on disk: which files it has, and which pair belongs to which split."""

import hashlib
import itertools
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from hvbench.config.run import DataConfig
from hvbench.data.column_titles import TitleReader
from hvbench.data.corpus_files import find_corpus_files
from hvbench.data.pair_tables import Row, TableLayout, find_layout, first_release_layout, read_table
from hvbench.data.splits import require_path, splits_to_hold_out
from hvbench.data.text_files import Pair, read_parallel
from hvbench.errors import UserError
from hvbench.files import sha256_of
from hvbench.rundir.manifest import DataFacts, FileSize, SplitFacts
from hvbench.terminal import Progress

_HELD_OUT_PAIRS = 1000
_HELD_OUT_AT_MOST_ONE_IN = 20
_PROGRESS_PAIRS = 10_000


class Corpus:
    def __init__(self, config: DataConfig, resumed: DataFacts | None = None) -> None:
        self.path = require_path(config)
        self.files = find_corpus_files(self.path, config, resumed)
        self.skips_headings = resumed is None or resumed.skips_headings
        if self.skips_headings:
            titles = TitleReader(config.source_language, config.target_language)
            self._layouts = {split: _layout(files, titles) for split, files in self.files.items()}
            self._require_one_direction()
        else:
            self._layouts = {split: _first_release_layout(files, config) for split, files in self.files.items()}
        self._languages = (config.source_language, config.target_language)
        self.held_out = splits_to_hold_out(self.files, config)
        self.split_names = [*self.files, *self.held_out]
        self._examples: Counter[str] = Counter()
        self._text_bytes: Counter[str] = Counter()
        self._empty: Counter[str] = Counter()

    @cached_property
    def content_key(self) -> str:
        """A digest for the cache, which changes whenever the pairs or their splits could."""
        digests = {split: [sha256_of(file) for file in files] for split, files in sorted(self.files.items())}
        key: tuple[object, ...] = (digests, self.held_out, self._languages)
        # Earlier releases cached some headers as pairs. Their entries for plain files keep their keys.
        if any(layout != TableLayout() for layout in self._layouts.values()):
            key += (self._layouts,)
        return hashlib.sha256(repr(key).encode()).hexdigest()

    @cached_property
    def training_lines(self) -> int:
        return sum(1 for _ in self._read("train", "Checking pairs", None))

    def pairs(self, activity: str) -> Iterator[tuple[str, Pair]]:
        """Yields (split, pair) for each pair that has both sides, and counts them for `facts`."""
        one_in = max(_HELD_OUT_AT_MOST_ONE_IN, self.training_lines // _HELD_OUT_PAIRS)
        self._examples = Counter()
        self._text_bytes = Counter()
        self._empty = Counter()
        for origin in self.files:
            total = self.training_lines if origin == "train" else None
            for lines in self._read(origin, activity, total):
                source, target = map(str.strip, lines)
                if not (source and target):
                    if source or target:  # A line that is blank on both sides was never a pair.
                        self._empty[origin] += 1
                    continue
                split = origin
                # By the source's hash, so that a sentence with several translations is never on both sides.
                if origin == "train":
                    bucket = zlib.crc32(source.encode()) % one_in
                    if bucket < len(self.held_out):
                        split = self.held_out[bucket]
                self._examples[split] += 1
                self._text_bytes[split] += len("".join(lines).encode()) + 2
                yield split, (source, target)
        if not self._examples["train"]:
            raise UserError(f"{self.files['train'][0]} has no sentence pairs to train on.")

    def facts(self) -> dict[str, SplitFacts]:
        """The sizes of the splits, as the last pass over `pairs` counted them."""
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
        layout = self._layouts[split]
        if len(files) == 2:
            pairs: Iterator[Pair] = itertools.islice(read_parallel(*files), 1 if layout.header else 0, None)
        else:
            pairs = read_table(files[0], layout)
        with Progress(activity, total, shown=split == "train") as progress:
            for number, pair in enumerate(pairs):
                if number % _PROGRESS_PAIRS == 0:
                    progress.update(number)
                yield pair

    def _require_one_direction(self) -> None:
        tables = {files[0]: self._layouts[split] for split, files in self.files.items() if len(files) == 1}
        swapped = [file for file, layout in tables.items() if layout.source_column > layout.target_column]
        unlabelled = [file for file, layout in tables.items() if layout.header is None]
        if swapped and unlabelled:
            raise UserError(
                f"The header of {swapped[0]} puts the target before the source, and {unlabelled[0]} has no header, so "
                "they might be read in opposite directions. Give it a header too."
            )


def _layout(files: list[Path], titles: TitleReader) -> TableLayout:
    """How to read a split. Parallel files are like the two columns of a table, and each may begin with its title."""
    if len(files) == 1:
        return find_layout(files[0], titles)
    first_lines = next(read_parallel(*files), ("", ""))
    first = tuple(line.strip() for line in first_lines)
    roles = titles.roles_of(first)
    if roles == ["target", "source"]:
        raise UserError(
            f"{files[0]} begins with the title {first[0]}, and {files[1]} with {first[1]}. Are the two files swapped?"
        )
    if roles == ["source", "target"]:
        return TableLayout(header=Row(1, first))
    return TableLayout()


def _first_release_layout(files: list[Path], config: DataConfig) -> TableLayout:
    if len(files) == 2:
        return TableLayout()
    return first_release_layout(files[0], config.source_language, config.target_language)
