"""What a file's name says about it: its split, and whether it holds data at all. Only whole words count."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import PurePath

SPLITS = ("train", "validation", "test")

_WORD = re.compile(r"(?<![a-z])t10k|[^\W\d_]+")
_CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SPLIT_WORDS = {
    "train": r"train|training|trn",
    "validation": r"val|vali|valid|validate|validation|dev|devel|development|eval|evaluation",
    "test": r"test[ab]?|testing|tst|t10k|devtest",
}
# As in newsdev2016 and testset.
_COMPOUNDS = {
    split: re.compile(rf"(?:news|newsdiscuss)?(?:{words})(?:set|data|dataset|file|split)?s?")
    for split, words in _SPLIT_WORDS.items()
}
_JOINED_SPLITS = re.compile(r"train(val|valid|dev|test)")
_LIBSVM_ENDINGS = {".t": "test", ".tr": "train"}
_WMT_VALIDATION = re.compile(r"newstest(?=[-_]?2013)")
_SPLITTING_FUNCTION = re.compile(r"train[-_ ]?((val|valid|dev)[-_ ]?)?test[-_ ]?split", re.IGNORECASE)

_LEFTOVER = re.compile(
    r"~\$.*|.*(~|#|\.(bak|backup|old|orig|save|sw[op]|te?mp|part|partial|crdownload|zip|tar|tgz|bz2|xz|zst|7z)[-_.\d]*)",
    re.IGNORECASE,
)
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|md5sums|sha\d+sums)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|html|py|ipynb|sh|toml|ya?ml|md5|sha\d+|dvc)|.*:zone\.identifier",
    re.IGNORECASE,
)
_BY_PRODUCT_WORD = re.compile(
    r"(log|out|output|result|metric|score|stat|report|history|note|hyp|pred|prediction|translation|model|vocab|label"
    r"|query|weight|conf|config|cache)s?|json|npy|npz|pkl|pickle|parquet|xlsx?|png"
)


def words_of(text: str) -> list[str]:
    """The words of a name, in lower case and without numbers: `myTrain_v2.txt` has my, train, v and txt."""
    return _WORD.findall(_CAMEL_CASE_JOINT.sub(" ", text).lower())


def split_of_word(word: str) -> str | None:
    for split, compound in _COMPOUNDS.items():
        if compound.fullmatch(word):
            return split
    return None


def is_leftover(name: str) -> bool:
    """Whether this is a backup, a spreadsheet's lock, an unfinished download or the archive that the data came in."""
    return bool(_LEFTOVER.fullmatch(name))


def by_product_words(name: str) -> set[str]:
    """The name's words that programs use for what they write beside data. A click log may be called train.log too."""
    return set(filter(_BY_PRODUCT_WORD.fullmatch, words_of(name)))


def is_document(name: str) -> bool:
    """Whether this file describes or makes the data beside it."""
    return bool(_DOCUMENT.fullmatch(name))


def splits_by_name(names: Collection[str]) -> dict[str, set[str]]:
    """The splits that each of one folder's names mentions: usually one or none, and two for `train_val`."""
    mentions = {name: _mentions(name) for name in names}
    _drop_shared_mentions([counts for counts in mentions.values() if counts])
    splits = {name: set(counts) for name, counts in mentions.items()}
    for name in names:
        if not splits[name]:
            splits[name] = _splits_by_partner(name, names)
    return splits


def _mentions(name: str) -> Counter[str]:
    """How often the name mentions each split."""
    # LIBSVM's scaled sets are called like news20.t.scale.
    ending = PurePath(name.removesuffix(".scale")).suffix.lower()
    by_ending = split_of_word(ending.removeprefix("."))
    # train.svm.test was cut from train.svm, and is not that split any more.
    if by_ending:
        return Counter([by_ending])
    name = _SPLITTING_FUNCTION.sub(" ", name)
    name = _WMT_VALIDATION.sub("validation", name)
    name = _JOINED_SPLITS.sub(r"train \1", name)
    mentions = Counter(split for split in map(split_of_word, words_of(name)) if split)
    if not mentions and ending in _LIBSVM_ENDINGS:
        return Counter([_LIBSVM_ENDINGS[ending]])
    return mentions


def _drop_shared_mentions(mentions: list[Counter[str]]) -> None:
    """Drops a mention that every name has. In `dev_corpus_train` and `dev_corpus_test`, dev names the corpus."""
    for split in SPLITS:
        if len(mentions) > 1 and all(counts[split] and counts.total() > 1 for counts in mentions):
            for counts in mentions:
                counts -= Counter([split])


def _splits_by_partner(name: str, names: Collection[str]) -> set[str]:
    """The split of a name that has a partner, as `mnisttrain` has in `mnisttest`. `contest` alone has none."""
    spellings = {"train": "train", "valid": "validation", "val": "validation", "dev": "validation", "test": "test"}
    for word, split in spellings.items():
        if word not in name:
            continue
        partners = [name.replace(word, other) for other in spellings if spellings[other] != split]
        if any(partner in names for partner in partners):
            return {split}
    return set()
