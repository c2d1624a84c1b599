"""The data of Bolt's networks: finding its files, and opening them through the cache."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np

from hvbench.config.networks import AnyNetworkConfig, DlrmConfig
from hvbench.config.run import DataConfig
from hvbench.data.choice import Candidate, choose_splits, data_files, require_distinct, single_file, without_by_products
from hvbench.data.digits import CLASSES, SIDE, Images, idx_files, load_digits
from hvbench.data.feature_files import FeatureFormat, SvmHeader
from hvbench.data.feature_rows import FeatureRows, write_rows
from hvbench.data.prepare import cached_folder, damaged
from hvbench.data.splits import Dataset, Split, require_path
from hvbench.errors import UserError
from hvbench.files import sha256_of
from hvbench.rundir.manifest import DataFacts, FileSize, SplitFacts

_DIGEST = "digest"
_SYNTHETIC_EXAMPLES = {"train": 25_600, "test": 1024}
# Amazon-670K's means.
_SYNTHETIC_FEATURES = 75
_SYNTHETIC_LABELS = 5
_MOST_SYNTHETIC_VALUES = 100_000_000


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Each split's file and its folder in this host's cache."""

    files: dict[str, Path]
    folders: dict[str, Path]
    log_values: bool
    headers: dict[str, SvmHeader]
    """The header of each split whose file has one."""


def prepare_features(model: AnyNetworkConfig, config: DataConfig, resumed: DataFacts | None = None) -> Prepared | None:
    """Reads the files into the cache, which one rank does for its host. Synthetic data and digits give None."""
    if config.path is None or (config.train_file is None and idx_files(require_path(config))):
        return None
    layout = FeatureFormat(model.format, model.input_dim, model.classes, config.delimiter)
    if isinstance(model, DlrmConfig):
        # Until the training file is known, the ids of both bases can be read as hexadecimal.
        layout = dataclasses.replace(layout, categorical_features=model.categorical_features, hexadecimal_ids=True)
    files = _find_files(config, layout, resumed)
    log_values = False
    if isinstance(model, DlrmConfig):
        hexadecimal = config.hexadecimal_ids
        if hexadecimal is None:
            hexadecimal = layout.has_hexadecimal_ids(files["train"])
        log_values = hexadecimal if config.log_counts is None else config.log_counts
        layout = dataclasses.replace(layout, hexadecimal_ids=hexadecimal)
    headers = _headers(files, layout)
    folders = {split: _cached(file, layout) for split, file in files.items()}
    return Prepared(files, folders, log_values, headers)


def _headers(files: dict[str, Path], layout: FeatureFormat) -> dict[str, SvmHeader]:
    found = {split: layout.declared_sizes(file) for split, file in files.items()}
    headers = {split: header for split, header in found.items() if header}
    if len({(header.features, header.labels) for header in headers.values()}) > 1:
        sizes = [
            f"{files[split]} has {header.features:,} features and {header.labels:,} labels"
            for split, header in headers.items()
        ]
        raise UserError(
            f"By their headers, {', but '.join(sizes)}, so they belong to different data sets. "
            "If they do belong together, correct the headers."
        )
    return headers


def open_features(model: AnyNetworkConfig, config: DataConfig, prepared: Prepared | None = None) -> Dataset:
    prepared = prepared or prepare_features(model, config)
    if prepared is None:
        return _digits_as_features(model, config) if config.path else synthetic_features(model)
    splits: dict[str, Split] = {}
    facts = {}
    for name, folder in prepared.folders.items():
        rows = _open_rows(folder, prepared.log_values)
        header = prepared.headers.get(name)
        splits[name] = rows
        facts[name] = SplitFacts(
            examples=len(rows),
            bytes=sum(array.nbytes for array in rows.arrays.values()),
            files=[FileSize.of(prepared.files[name])],
            declared_features=header.features if header else None,
            declared_labels=header.labels if header else None,
        )
    try:
        fingerprint = (prepared.folders["train"] / _DIGEST).read_text()
    except OSError as error:
        raise damaged(prepared.folders["train"], error) from None
    if prepared.log_values:
        fingerprint += "-logarithms"
    return Dataset(splits, DataFacts(kind="features", path=config.path, fingerprint=fingerprint, splits=facts))


def _open_rows(folder: Path, log_values: bool) -> FeatureRows:
    try:
        return FeatureRows.open(folder, log_values)
    except (OSError, ValueError) as error:
        raise damaged(folder, error) from None


def _cached(file: Path, layout: FeatureFormat) -> Path:
    def write(folder: Path) -> None:
        write_rows(layout.read(file), folder, f"Reading {file.name}:")
        digests = "".join(map(sha256_of, sorted(folder.iterdir())))
        (folder / _DIGEST).write_text(hashlib.sha256(digests.encode()).hexdigest())

    folder = cached_folder("features", (sha256_of(file), dataclasses.astuple(layout)), write)
    # After the cache, because an earlier release may have filled it from a file that is cut short.
    rows = _open_rows(folder, log_values=False)
    layout.require_whole(file, examples=len(rows), ids=len(rows.arrays["ids"]))
    return folder


def _find_files(config: DataConfig, layout: FeatureFormat, resumed: DataFacts | None) -> dict[str, Path]:
    path = require_path(config)
    settings = {"train": config.train_file, "test": config.test_file}
    named = {split: Path(name).expanduser() for split, name in settings.items() if name}
    if path.is_file():
        if named:
            raise UserError(f"Give --data the folder, not {path}. For another file: --set data.test_file=FILE")
        return {"train": single_file(path, config, resumed)["train"][0]}
    # --data may also name the files' own folder, where their names tell them apart.
    by_name = config.path not in config.other_folders and len({file.name for file in named.values()}) == len(named)
    found = {split: _look_up(file, path, config.other_folders, by_name) for split, file in named.items()}
    given = {split: Candidate.of_file(file.name, file) for split, file in found.items()}
    if len(found) == 2 and config.train is None and config.validation is None and config.test is None:
        # Bolt's configs cannot leave test_data out, so one that only measures speed writes the same name twice.
        if config.train_file != config.test_file:
            require_distinct(given)
        return found
    candidates = [Candidate.of_file(name, file) for name, file in data_files(path).items()]
    candidates = without_by_products(candidates, lambda candidate: layout.has_examples(candidate.files[0]))
    if not candidates and "train" not in given:
        raise UserError(f"{path} has no data files.")
    return {split: files[0] for split, files in choose_splits(candidates, config, path, resumed, given).items()}


def _look_up(file: Path, folder: Path, other_folders: list[str], by_name: bool) -> Path:
    """Finds a file under `folder`, then if `by_name` directly in it, then under the other folders."""
    places = [folder / file]
    if by_name:
        places.append(folder / file.name)
    places += [Path(other) / file for other in other_folders]
    for place in places:
        if place.is_file():
            return place
    tried = " or ".join(map(str, dict.fromkeys(places)))
    raise UserError(f"There is no {tried}. Give its folder with --data, or time synthetic data: --set data.path=none")


def _digits_as_features(model: AnyNetworkConfig, config: DataConfig) -> Dataset:
    if isinstance(model, DlrmConfig) or model.input_dim < SIDE**2 or (model.classes or 0) < CLASSES:
        raise UserError(f"{config.path} holds digits, for a network with {SIDE**2} inputs and {CLASSES} outputs.")

    def as_rows(images: Split) -> FeatureRows:
        assert isinstance(images, Images)
        pixels = np.pad(images.pixels.reshape(len(images), -1), [(0, 0), (0, model.input_dim - SIDE**2)])
        if model.format == "svm":
            present = pixels > 0
            lengths = present.sum(axis=1)
            ids = (lengths, present.nonzero()[1])
        else:
            present = np.ones(pixels.shape, bool)
            lengths = present.sum(axis=1)
            ids = (np.zeros_like(lengths), np.zeros(0, np.int64))
        values = (lengths, pixels[present] / np.float32(255))
        return FeatureRows.of(labels=(np.ones_like(lengths), images.labels), ids=ids, values=values)

    digits = load_digits(config)
    return Dataset({name: as_rows(images) for name, images in digits.splits.items()}, digits.facts)


def synthetic_features(model: AnyNetworkConfig) -> Dataset:
    """A data set of uniform ids and labels, which touch more rows of the weights than real ones do."""
    random = np.random.RandomState(0)
    is_svm = model.format == "svm"
    values = min(_SYNTHETIC_FEATURES, model.input_dim) if is_svm else model.input_dim
    classes = model.classes or 2
    labels = _SYNTHETIC_LABELS if is_svm and classes > 100 else 1

    def distinct(count: int, length: int, bound: int) -> np.ndarray:
        """`count` rows of `length` distinct numbers below `bound`, one from each of `length` equal stretches."""
        return random.randint(0, bound // length, (count, length)) + np.arange(length) * (bound // length)

    def random_ids(count: int) -> np.ndarray:
        if is_svm:
            return distinct(count, values, model.input_dim)
        if isinstance(model, DlrmConfig):
            return random.randint(0, 1 << 32, (count, model.categorical_features))
        return np.zeros((count, 0), np.int64)

    def rows(count: int) -> FeatureRows:
        parts = {
            "labels": distinct(count, labels, classes),
            "ids": random_ids(count),
            "values": random.random_sample((count, values)),
        }
        return FeatureRows.of(**{name: (np.full(count, part.shape[1]), part) for name, part in parts.items()})

    sizes = {name: max(1, min(count, _MOST_SYNTHETIC_VALUES // values)) for name, count in _SYNTHETIC_EXAMPLES.items()}
    return Dataset({name: rows(count) for name, count in sizes.items()}, DataFacts.of_synthetic("features", sizes))
