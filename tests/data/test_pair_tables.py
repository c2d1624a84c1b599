import hashlib
import shlex

import pytest

from hvbench.config.run import DataConfig
from hvbench.data.corpus import Corpus
from hvbench.files import sha256_of
from tests.data.test_text import pairs_in

PAIRS = [
    ("A dog runs.", "Ein Hund rennt."),
    ("Two birds sing.", "Zwei Vögel singen."),
    ("Well, he reads.", "Nun, er liest."),
    ("The sun shines.", "Die Sonne scheint."),
]
ENGLISH_FIRST = "{source}\t{target}"
GERMAN_FIRST = "{target}\t{source}"


def table(folder, above, row=ENGLISH_FIRST, name="pairs.tsv"):
    rows = [row.format(source=source, target=target, number=number) for number, (source, target) in enumerate(PAIRS)]
    (folder / name).write_text("\n".join([above, *rows, ""]), encoding="utf-8")
    return folder / name


@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("Deutsch\tEnglisch", GERMAN_FIRST),
        ("Wortliste Herbst\n\nDeutsch\tEnglisch", GERMAN_FIRST),
        ("Wortliste\t\n# Stand:\tHerbst\nEN\tDE", ENGLISH_FIRST),
        ("anglais\tallemand", ENGLISH_FIRST),
        ("deu\teng", GERMAN_FIRST),
        ("en-US\tde_DE", ENGLISH_FIRST),
        ("eng_Latn\tdeu_Latn", ENGLISH_FIRST),
        ("English (US)\tGerman sentence", ENGLISH_FIRST),
        ("German (Germany)\tEnglish (US)", GERMAN_FIRST),
        ("translation.de\ttranslation.en", GERMAN_FIRST),
        ("targetText\tsourceText", GERMAN_FIRST),
        ("#src_text\ttgt_text", ENGLISH_FIRST),
        ("Frage\tAntwort", ENGLISH_FIRST),
        ("\tde\ten", "{number}\t" + GERMAN_FIRST),
        ("id\ten\tde\tsource", "{number}\t" + ENGLISH_FIRST + "\tweb"),
        ("en\tde\nen\tde", ENGLISH_FIRST),
        ("en\tde", '"{source}"\t"{target}"'),
        ("# Exported from a word list", ENGLISH_FIRST + "\n# checked"),
    ],
)
def test_headers_titles_and_comments_are_no_pairs(tmp_path, above, row):
    assert pairs_in(table(tmp_path, above, row)) == PAIRS


@pytest.mark.parametrize(
    "first", ["Hello\tHallo", "Yes\tJa", "cat\tKatze", "to run\trennen", "English.\tEnglisch.", "#1 fan\tFan Nr. 1"]
)
def test_a_short_first_pair_is_kept(tmp_path, first):
    assert pairs_in(table(tmp_path, first)) == [tuple(first.split("\t")), *PAIRS]


@pytest.mark.parametrize("first", ["German\tDeutsch", "source\tQuelle", "word\tWort"])
def test_a_word_list_may_begin_with_a_title_word(tmp_path, first):
    (tmp_path / "words.tsv").write_text(f"{first}\ndog\tHund\ntree\tBaum\nsun\tSonne\ninput\toutput\n")
    assert len(pairs_in(tmp_path)) == 5


@pytest.mark.parametrize(
    "above",
    [
        "Wortliste Herbst",
        "Wortliste\tHerbst\n",
        "Wortliste\tHerbst\nen\tde",
        "Author:\tAnna",
        "# exported\t2024",
        "0\t1",
        "sentence1\tsentence2",
        "left_side\tright_side",
        "text\ttranslation",
        "English\tmy attempt",
        "French\tCzech",
        "id\ttext",
    ],
)
def test_a_doubtful_first_line_is_named(tmp_path, cli, above):
    assert "pairs.tsv, line 1" in cli.error("data", "stats", table(tmp_path, above))


def test_stats_show_which_way_the_pairs_go(tmp_path, cli):
    path = table(tmp_path, "Deutsch\tEnglisch", GERMAN_FIRST)
    assert "A dog runs. -> Ein Hund rennt." in cli.text("data", "stats", path, "--set=data.hold_out=false")


def test_a_header_above_a_doubtful_line_makes_it_a_pair(tmp_path):
    assert pairs_in(table(tmp_path, "source\ttarget\nit\tes")) == [("it", "es"), *PAIRS]


def test_the_advice_for_a_header_in_other_languages_works(tmp_path, cli):
    path = table(tmp_path, "English\tFrench")
    message = cli.error("data", "stats", path)
    advice = shlex.split(message[message.index("--set") : message.index(". If")])
    assert cli.json("data", "stats", path, "--set=data.hold_out=false", *advice)["splits"]["train"]["examples"] == 4


def test_splits_are_not_read_in_opposite_directions(tmp_path, cli):
    table(tmp_path, "de\ten", GERMAN_FIRST, "train.tsv")
    table(tmp_path, "", GERMAN_FIRST, "test.tsv")
    assert "test.tsv has no header" in cli.error("data", "stats", tmp_path)


def test_quotes_around_commas_are_a_spreadsheets(tmp_path):
    path = table(tmp_path, "")
    path.write_text(path.read_text().replace("Well, he reads.\tNun, er liest.", '"Well, he reads."\t"Nun, er liest."'))
    assert pairs_in(path) == PAIRS


def test_parallel_files_may_begin_with_their_titles(tmp_path, cli):
    table(tmp_path, "English", "{source}", "train.en")
    table(tmp_path, "Deutsch", "{target}", "train.de")
    assert pairs_in(tmp_path) == PAIRS
    table(tmp_path, "Deutsch", "{target}", "train.en")
    table(tmp_path, "English", "{source}", "train.de")
    assert "swapped" in cli.error("data", "stats", tmp_path)


@pytest.mark.parametrize(("above", "is_reused"), [("", True), ("Englisch\tDeutsch", False)])
def test_the_first_releases_cache_is_reused_unless_it_may_hold_a_header(tmp_path, above, is_reused):
    path = table(tmp_path, above)
    first_key = repr(({"train": [sha256_of(path)]}, ["validation", "test"], ("en", "de")))
    key = Corpus(DataConfig(path=str(path))).content_key
    assert (key == hashlib.sha256(first_key.encode()).hexdigest()) == is_reused
