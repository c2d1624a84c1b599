"""Which files of a folder are which split, for every kind of data. It refuses where it would have to guess."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from hvbench.config.run import DataConfig
from hvbench.data.names import (
    SPLITS,
    by_product_words,
    is_document,
    is_leftover,
    split_of_word,
    splits_by_name,
    words_of,
)
from hvbench.data.splits import open_data
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts
from hvbench.terminal import Progress, shell_words

_COMPARED_BYTES = 1 << 20
_LISTED_NAMES = 8


@dataclass(frozen=True)
class Candidate:
    """The files that together could be one split, such as the two sides of a corpus."""

    name: str
    """Unique in its folder. Its words say which split it is, and `data.train` and the like choose it."""
    files: tuple[Path, ...]
    stem: str | None = None
    """A shorter name that those settings accept too."""

    @classmethod
    def of_file(cls, name: str, file: Path) -> "Candidate":
        return cls(name, (file,), stem=name.removesuffix(PurePath(name).suffix))


def data_files(folder: Path) -> dict[str, Path]:
    """A folder's data files by name without `.gz`. If it has none, those of its folders `train`, `test` and so on."""
    files = _files_in(folder)
    if all(is_leftover(name) for name in files):
        for subfolder in sorted(folder.iterdir()):
            if subfolder.is_dir() and split_of_word(subfolder.name.lower()):
                files |= {f"{subfolder.name}/{name}": file for name, file in _files_in(subfolder).items()}
    return files


def _files_in(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    # In order, so that x comes before x.gz.
    for file in sorted(folder.iterdir()):
        name = file.name.removesuffix(".gz")
        # A link to nothing stays, so that reading it fails and its split is not silently missing.
        is_file = file.is_file() or (file.is_symlink() and not file.exists())
        if is_file and not name.startswith(".") and not is_document(name):
            files.setdefault(name, file)
    return files


def without_by_products(candidates: list[Candidate], has_examples: Callable[[Candidate], bool]) -> list[Candidate]:
    """Leaves out logs, results and the like. Their name and their content must both say that they are no data.

    So a damaged `val.svm` is still read and its fault named, and so are the files of a folder in the wrong format.
    """

    def is_readable_data(candidate: Candidate) -> bool:
        try:
            return has_examples(candidate)
        except UserError:
            return False

    suspects = [
        candidate for candidate in candidates if by_product_words(candidate.name) and not is_readable_data(candidate)
    ]
    if not suspects:
        return candidates
    data = [candidate for candidate in candidates if candidate not in suspects and is_readable_data(candidate)]
    if not data:
        return candidates
    # Beside click_log_train.csv, the word log says nothing against click_log_test.csv.
    words_of_data = {word for candidate in data for word in words_of(candidate.name)}
    return [
        candidate
        for candidate in candidates
        if candidate not in suspects or by_product_words(candidate.name) <= words_of_data
    ]


def choose_splits(
    candidates: Sequence[Candidate],
    config: DataConfig,
    folder: Path,
    resumed: DataFacts | None = None,
    given: Mapping[str, Candidate] | None = None,
) -> dict[str, list[Path]]:
    """The files of each split that the folder has.

    `resumed` is the data of the run that is being resumed. `given` has the splits that the caller has found itself.
    """
    chosen = dict(given or {})
    for split in SPLITS:
        name = getattr(config, split)
        if name is None:
            continue
        if split in chosen:
            raise UserError(f"data.{split} and data.{split}_file both choose the {split} split. Set one to none.")
        chosen[split] = _named_by_setting(split, name, candidates, folder)
    recorded = _recorded_splits(candidates, resumed)
    if recorded:
        chosen = recorded | chosen
    else:
        chosen |= _choose_by_name(candidates, chosen, folder)
        require_distinct(chosen)
        for candidate in chosen.values():
            _require_same_as_packed(candidate.files)
    return {split: list(chosen[split].files) for split in SPLITS if split in chosen}


def single_file(path: Path, config: DataConfig, resumed: DataFacts | None) -> dict[str, list[Path]]:
    """The splits of a data set that is one file: it is the training split, unless its name says that it is held out."""
    name = path.name.removesuffix(".gz")
    candidate = Candidate.of_file(name, path)
    if _recorded_splits([candidate], resumed):
        return {"train": [path]}
    if config.validation is not None or config.test is not None:
        raise UserError(f"data.validation and data.test choose among a folder's files. Give the folder: {path.parent}")
    training_file = _training_partner(name, path.parent)
    if training_file and config.train not in (path.name, candidate.name, candidate.stem):
        raise UserError(
            f"{path} would be trained on, but its name holds it out from {training_file}. Give the folder that has "
            f"both: {path.parent}. To train on it all the same: {_settings({'train': name})}"
        )
    return {"train": [path]}


def _training_partner(name: str, folder: Path) -> str | None:
    """The name that differs from this one only in being the training split, as `x.train` does from `x.test`."""

    def other_words(text: str) -> list[str]:
        return [word for word in words_of(text) if not split_of_word(word)]

    if splits_by_name([name])[name] not in ({"validation"}, {"test"}):
        return None
    alike = [other for other in _files_in(folder) if other_words(other) == other_words(name)]
    for other, splits in splits_by_name(alike).items():
        if splits == {"train"}:
            return other
    return None


def _named_by_setting(split: str, name: str, candidates: Sequence[Candidate], folder: Path) -> Candidate:
    """The candidate that a setting such as `data.train = name` chooses."""
    matches = [candidate for candidate in candidates if candidate.name == name.removesuffix(".gz")]
    if not matches:
        matches = _without_leftovers([candidate for candidate in candidates if candidate.stem == name])
    if not matches:
        raise UserError(f"data.{split} is {name}, but {folder} has only {_listed(candidates)}.")
    if len(matches) > 1:
        raise _undecided({split: matches}, folder)
    return matches[0]


def _recorded_splits(candidates: Sequence[Candidate], resumed: DataFacts | None) -> dict[str, Candidate]:
    """The splits as a resumed run recorded them, whatever lies beside them now. Empty if one is gone or has changed."""
    if resumed is None:
        return {}
    recorded = {}
    for split, facts in resumed.splits.items():
        if not facts.files:
            continue
        wanted = [(PurePath(file.path).name, file.bytes) for file in facts.files]
        matches = [candidate for candidate in candidates if _names_and_sizes(candidate) == wanted]
        if len(matches) != 1:
            return {}
        recorded[split] = matches[0]
    # Earlier releases could take a test file for training, or a second training file for testing.
    named = splits_by_name([candidate.name for candidate in candidates])
    for split, candidate in recorded.items():
        mentioned = named[candidate.name]
        if mentioned and ("train" in mentioned) != (split == "train"):
            return {}
        if is_leftover(candidate.name):
            return {}
    return recorded


def _names_and_sizes(candidate: Candidate) -> list[tuple[str, int]]:
    return [(file.name, file.stat().st_size) for file in candidate.files if file.exists()]


def _choose_by_name(
    candidates: Sequence[Candidate], already_chosen: Mapping[str, Candidate], folder: Path
) -> dict[str, Candidate]:
    """Chooses by the candidates' names each split that no setting has chosen."""
    named = splits_by_name([candidate.name for candidate in candidates])
    taken = [candidate.files for candidate in already_chosen.values()]
    # A name that lost to a setting is out: after data.train=train, train_val is not the validation split either.
    free = [
        candidate
        for candidate in candidates
        if candidate.files not in taken and named[candidate.name].isdisjoint(already_chosen)
    ]
    # With no other file for either split, trainval is what its makers meant for training.
    for_training = [candidate for candidate in free if not named[candidate.name].isdisjoint({"train", "validation"})]
    if len(for_training) == 1 and named[for_training[0].name] == {"train", "validation"}:
        named[for_training[0].name] = {"train"}
    chosen = {}
    undecided = {}
    for split in SPLITS:
        if split in already_chosen:
            continue
        fitting = [candidate for candidate in free if split in named[candidate.name]]
        if split == "train" and not fitting:
            fitting = [candidate for candidate in free if not named[candidate.name]]
        fitting = _without_leftovers(fitting)
        if len(fitting) == 1 and len(named[fitting[0].name]) < 2 and not is_leftover(fitting[0].name):
            chosen[split] = fitting[0]
        elif fitting:
            undecided[split] = fitting
    if undecided:
        raise _undecided(undecided, folder)
    if "train" not in chosen and "train" not in already_chosen:
        raise UserError(
            f"{folder} has no training split among {_listed(candidates)}. Add one, or name it: --set data.train=NAME"
        )
    return chosen


def _without_leftovers(candidates: list[Candidate]) -> list[Candidate]:
    """The candidates that are no backups or archives, or all of them if there is nothing else."""
    return [candidate for candidate in candidates if not is_leftover(candidate.name)] or candidates


def _undecided(rivals_by_split: Mapping[str, list[Candidate]], folder: Path) -> UserError:
    """The error for splits that names cannot decide. It covers them all, so that one correction is enough."""
    doubts = []
    advice: dict[str, str] = {}
    for split, rivals in rivals_by_split.items():
        names = sorted((candidate.name for candidate in rivals), key=lambda name: (len(name), name))
        if len(names) > 1:
            doubts.append(f"any of {_listed(rivals)} could be the {split} split")
        elif is_leftover(names[0]):
            doubts.append(f"only {names[0]}, a backup or an archive, could be the {split} split")
        else:
            doubts.append(f"{names[0]} may or may not be the {split} split")
        unadvised = [name for name in names if name not in advice.values()]
        # A name such as train_val may hold training examples, so it is never proposed for scoring.
        safe = [name for name in unadvised if split == "train" or "train" not in splits_by_name([name])[name]]
        if safe:
            advice[split] = safe[0]
    return UserError(
        f"In {folder}, {', and '.join(doubts)}. Move away what is not meant, join the parts of one split into one "
        f"file, or choose: {_settings(advice) or '--set data.SPLIT=NAME'}"
    )


def _settings(name_by_split: Mapping[str, str]) -> str:
    """The --set flags that choose these names."""
    return " ".join(shell_words("--set", f"data.{split}={name}") for split, name in name_by_split.items())


def _listed(candidates: Iterable[Candidate]) -> str:
    names = sorted(candidate.name for candidate in candidates)
    listed = ", ".join(names[:_LISTED_NAMES])
    if len(names) > _LISTED_NAMES:
        return f"{listed} and {len(names) - _LISTED_NAMES:,} more"
    return listed


def require_distinct(chosen: Mapping[str, Candidate]) -> None:
    """Refuses one file in two splits, by whichever names or links it is reached."""
    for (split, first), (other_split, second) in itertools.combinations(chosen.items(), 2):
        pairs = zip(first.files, second.files, strict=False)
        if all(one.exists() and other.exists() and one.samefile(other) for one, other in pairs):
            raise UserError(
                f"The {split} split ({first.files[0]}) and the {other_split} split ({second.files[0]}) are the same "
                "file, so its score would say nothing about new examples. Give each split a file of its own."
            )


def _require_same_as_packed(files: Iterable[Path]) -> None:
    for file in files:
        packed = file.with_name(f"{file.name}.gz")
        if packed.is_file():
            require_same_content(file, packed)


def require_same_content(first: Path, second: Path) -> None:
    """Refuses two spellings of one name, such as `x` and `x.gz`, whose contents differ."""
    done_bytes = 0
    label = f"Comparing {first.name} with {second.name}:"
    with open_data(first) as one, open_data(second) as other, Progress(label, unit="bytes") as progress:
        while True:
            chunk = one.read(_COMPARED_BYTES)
            if chunk != other.read(_COMPARED_BYTES):
                break
            if not chunk:
                return
            done_bytes += len(chunk)
            progress.update(done_bytes)
    raise UserError(f"{first} and {second} are the same split by name, but their contents differ. Move one away.")
