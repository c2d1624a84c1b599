import gzip

import pytest

from hvbench.config.run import DataConfig
from hvbench.data.corpus import Corpus

PAIRS = [("A dog.", "Ein Hund."), ('He said "no".', "Er sagte „nein“."), ("Good-bye", "Tschüß")]
ENGLISH, GERMAN = ("".join(f"{pair[side]}\n" for pair in PAIRS).encode() for side in (0, 1))
TABLE = "".join(f"{source}\t{target}\n" for source, target in PAIRS).encode()


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def pairs_in(path, **settings):
    return [pair for _, pair in Corpus(DataConfig(path=str(path), hold_out=False, **settings)).pairs("")]


@pytest.mark.parametrize(
    "files",
    [
        {"train.en": ENGLISH, "train.de": GERMAN},
        {"train.en": b"\xef\xbb\xbf" + ENGLISH.replace(b"\n", b"\r\n"), "train.de": GERMAN.rstrip()},
        {"train.en": ENGLISH + b"\n \n", "train.de.gz": gzip.compress(GERMAN)},
        {"corpus.en": b"\nlonely\n" + ENGLISH, "corpus.de": b"allein\n\n" + GERMAN, "README.txt": b"about"},
        {"pairs.tsv": TABLE},
        {"deu.txt.gz": gzip.compress(TABLE.replace(b"\n", b"\tCC-BY 2.0 (France)\r\n")), "_about.txt": b"about"},
        {"pairs.tsv": b"\xef\xbb\xbfEnglish\tGerman\n\n" + TABLE.replace(b'He said "no".', b'"He said ""no""."')},
        {"pairs.tsv": "".join(f"{target}\t{source}\n" for source, target in [("en", "de"), *PAIRS]).encode()},
        {"pairs.tsv": b'"' + TABLE.replace(b'"', b'""').replace(b"\t", b'"\t"').replace(b"\n", b'"\n"')[:-1]},
    ],
    ids=[
        "clean",
        "windows",
        "blank end and gzip",
        "empty sides",
        "table",
        "tatoeba",
        "spreadsheet",
        "swapped",
        "quoted",
    ],
)
def test_files_as_people_save_them_give_the_same_pairs(tmp_path, files):
    assert pairs_in(write(tmp_path, files)) == PAIRS


def test_quoted_speech_keeps_its_quotes(tmp_path):
    assert pairs_in(write(tmp_path, {"pairs.tsv": b'"Go!"\t"Geh!"\n' + TABLE})) == [('"Go!"', '"Geh!"'), *PAIRS]


def test_only_a_newline_ends_a_sentence(tmp_path):
    odd = "one\rtwo\u2028three\x0c\x85four"
    write(tmp_path, {"train.en": f"{odd}\nnext\n".encode(), "train.de": b"eins\nweiter\n"})
    assert pairs_in(tmp_path) == [(odd, "eins"), ("next", "weiter")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.en": ENGLISH + b"more\nand more\n", "train.de": GERMAN}, "has 5 lines but"),
        ({"train.en": ENGLISH, "train.de": GERMAN + b"\nmehr\n"}, "train.de has 5."),
        ({"train.en": ENGLISH, "train.de": GERMAN.decode().encode("cp1252")}, "line 2, is not UTF-8"),
        ({"train.en": ENGLISH.decode().encode("utf-16-le"), "train.de": GERMAN}, "line 1, is not UTF-8"),
        ({"train.en": ENGLISH.replace(b"\n", b"\r"), "train.de": GERMAN.replace(b"\n", b"\r")}, "carriage returns"),
        ({"train.en": ENGLISH, "train.de.gz": gzip.compress(GERMAN)[:-12]}, "cut short"),
        ({"train.en": ENGLISH, "train.fr": GERMAN}, "train.de is missing"),
        ({"train.src": ENGLISH, "train.tgt": GERMAN}, "data.source_language"),
        ({"train.en": b"", "train.de": b""}, "no sentence pairs"),
        ({"a.tsv": TABLE, "b.tsv": TABLE}, "--set data.train=a"),
        ({"a.tsv": TABLE + b"one,two\n"}, "line 4, has no tab"),
        ({"a.tsv": b"1\tA dog.\t2\tEin Hund.\n"}, "4 columns"),
        ({"a.tsv": b"x" * 2_000_000}, "longer than"),
    ],
    ids=range(13),
)
def test_a_fault_is_named(tmp_path, cli, files, message):
    assert message in cli.error("data", "stats", write(tmp_path, files))


def test_other_languages_and_named_splits(tmp_path):
    write(tmp_path, {"x.fr": ENGLISH, "x.cs": GERMAN, "y.fr": b"a\n", "y.cs": b"b\n"})
    assert pairs_in(tmp_path, source_language="fr", target_language="cs", train="x") == PAIRS


def test_a_held_out_source_is_never_trained_on(tmp_path):
    table = "".join(f"sentence {number // 2}\tSatz {number}\n" for number in range(2000))
    sources = {"train": set(), "validation": set(), "test": set()}
    for split, (source, _) in Corpus(DataConfig(path=str(write(tmp_path, {"all.tsv": table.encode()})))).pairs(""):
        sources[split].add(source)
    assert sum(map(len, sources.values())) == len(set.union(*sources.values())) == 1000
    assert 25 < len(sources["validation"]) < 75
    assert 25 < len(sources["test"]) < 75


def test_stats_give_sizes_and_lengths(tmp_path, cli):
    write(tmp_path, {"train.en": ENGLISH + b"x\n", "train.de": GERMAN + b"\n", "dev.en": b"a b\n", "dev.de": b"c\n"})
    splits = cli.json("data", "stats", tmp_path)["splits"]
    assert [splits["train"][key] for key in ("examples", "bytes", "skipped")] == [3, len(ENGLISH + GERMAN), 1]
    assert splits["train"]["source_words"] == {"total": 6, "mean": 2, "median": 2, "p95": 3, "max": 3}
    assert (splits["validation"]["examples"], splits["test"]) == (1, None)
    assert "1 pair left out" in cli.text("data", "stats", tmp_path)


def test_stats_of_real_corpora(shared, cli):
    multi30k = cli.json("data", "stats", shared / "data/multi30k")["splits"]
    assert [split["examples"] for split in multi30k.values()] == [29_000, 1014, 1000]
    assert multi30k["train"]["bytes"] == sum(file["bytes"] for file in multi30k["train"]["files"])
    tatoeba = cli.json("data", "stats", shared / "data/tatoeba-en-de")["splits"]
    assert sum(split["examples"] for split in tatoeba.values()) == 169_197
