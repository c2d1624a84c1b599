import gzip
import re
import shlex
import shutil
from pathlib import Path

import pytest

from hvbench.config.run import DataConfig
from hvbench.data.corpus import Corpus
from hvbench.rundir.manifest import DataFacts
from tests.support.toy_data import write_cifar

SVM = ("--preset", "delicious")


def write(folder, names):
    """Each file gets one example of its own, in the form that its name suggests."""
    for number, name in enumerate(names):
        line = f"1 {number}:1"
        if re.search(r"(?<![a-z])(en|de|fr|cs)(?![a-z])", name):
            line = f"Sentence {number}."
        if ".tsv" in name:
            line = f"Sentence {number}.\tSatz {number}."
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(line + "\n")
    return folder


def both_sides(*stems):
    return [f"{stem}.{language}" for stem in stems for language in ("en", "de")]


def chosen(cli, folder, *options):
    """The first file of the training, the validation and the test split."""
    splits = cli.json("data", "stats", folder, "--set=data.hold_out=false", *options)["splits"]
    return [split and str(Path(split["files"][0]["path"]).relative_to(folder)) for split in splits.values()]


def advice_in(message):
    return shlex.split(message[message.index("--set") :])


@pytest.mark.parametrize(
    ("splits", "others"),
    [
        (["tags.train", None, "tags.test"], []),
        (["tags.train.svm", "tags.valid.svm", "tags.test.svm"], []),
        (["train.svm", None, "train.svm.test"], []),
        (["a9a", None, "a9a.t"], ["README", "convert.py"]),
        (["news20.scale", None, "news20.t.scale"], []),
        (["train.txt", "vali.txt", "test.txt"], []),
        (["trainval.svm", None, "test.svm"], []),
        (["train.log", None, "test.log"], []),
        (["trn_X.txt", "eval_X.txt", "tst_X.txt"], []),
        (["myTrainSet.txt", "myDevSet.txt", "myTestSet.txt"], []),
        (["TRAINING.DAT", None, "TESTING.DAT"], []),
        (["mnisttrain.txt", None, "mnisttest.txt"], []),
        (["contest_train.svm", None, "contest_test.svm"], []),
        (["dev_corpus_train.svm", None, "dev_corpus_test.svm"], []),
        (["train_test_split_train.svm", None, "train_test_split_test.svm"], []),
        (["train_test_split.svm", None, None], []),
        (["license_plates_train.svm", None, "license_plates_test.svm"], ["LICENSE"]),
        (["latest.svm", None, None], []),
        (["train.svm", None, None], ["contest.svm", "latest.svm", "pretrain.svm", "retrained.svm", "interval.svm"]),
        (["train.svm", None, "test.svm"], ["train.bak", "train.svm~", "train.svm.orig", "test.old", "._train.svm"]),
        (["train.svm", None, "test.svm"], ["#train.svm#", "~$train.svm", "train.zip", "test.svm.bz2", "test.md"]),
        (["train/part.svm", "val/part.svm", "test/part.svm"], ["README.md", "scripts/run.txt"]),
    ],
)
def test_whole_words_of_a_name_choose_its_split(tmp_path, cli, splits, others):
    write(tmp_path, [*filter(None, splits), *others])
    assert chosen(cli, tmp_path, *SVM) == splits


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (both_sides("train", "newstest2013", "newstest2014"), ["train.en", "newstest2013.en", "newstest2014.en"]),
        (both_sides("corpus", "newsdev2016", "test2016"), ["corpus.en", "newsdev2016.en", "test2016.en"]),
        (both_sides("train.de-en", "tst2013.de-en"), ["train.de-en.en", None, "tst2013.de-en.en"]),
        (both_sides("train", "dev", "devtest"), ["train.en", "dev.en", "devtest.en"]),
        ([*both_sides("train"), "train.en.bak", "test.tsv", "train_log.txt"], ["train.en", None, "test.tsv"]),
        (both_sides("train/text", "dev/text"), ["train/text.en", "dev/text.en", None]),
        (["pairs.train.tsv", "pairs.test.tsv"], ["pairs.train.tsv", None, "pairs.test.tsv"]),
        (
            ["data_en_train.txt", "data_de_train.txt", "data_en_validation.txt", "data_de_validation.txt"],
            ["data_en_train.txt", "data_en_validation.txt", None],
        ),
    ],
)
def test_the_same_words_choose_among_texts(tmp_path, cli, names, splits):
    assert chosen(cli, write(tmp_path, names)) == splits


@pytest.mark.parametrize(
    ("names", "rivals", "splits"),
    [
        (["train.svm", "train (1).svm"], "train (1).svm, train.svm", ["train.svm", None, None]),
        (["train.svm", "train copy.svm"], "train copy.svm, train.svm", ["train.svm", None, None]),
        (["train.svm", "train.libsvm"], "train.libsvm, train.svm", ["train.svm", None, None]),
        (["train.00", "train.01"], "train.00, train.01", ["train.00", None, None]),
        (["a", "b", "val", "eval", "test1", "test 2"], "test 2, test1", ["a", "val", "test1"]),
        (["train", "trainval", "test"], "train, trainval", ["train", None, "test"]),
        (["train_val", "val"], "train_val may or may not", ["train_val", "val", None]),
        (["train.svm", "train.log"], "train.log, train.svm", ["train.log", None, None]),
        (["train.bak", "data.svm"], "only train.bak, a backup", ["train.bak", None, None]),
        (both_sides("train", "train_latest", "val"), "train, train_latest", ["train.en", "val.en", None]),
        ([*both_sides("train"), "train.tsv"], "train, train.tsv", ["train.en", None, None]),
        (["vocab.en.txt", "vocab.de.txt", "pairs.tsv"], "pairs.tsv, vocab.en.txt", ["pairs.tsv", None, None]),
    ],
)
def test_rivals_are_named_and_the_advice_works(tmp_path, cli, names, rivals, splits):
    options = () if splits[0].endswith((".en", ".tsv")) else SVM
    message = cli.error("data", "stats", write(tmp_path, names), *options)
    assert rivals in message
    assert chosen(cli, tmp_path, *options, *advice_in(message)) == splits


@pytest.mark.parametrize(
    ("names", "options", "by_products"),
    [
        (["train.svm", "test.svm"], SVM, ["train.log", "test.out", "eval_results.txt", "train.svm.model"]),
        (["train.tsv", "test.tsv"], (), ["train_log.txt", "eval_results.txt"]),
        (both_sides("train", "test"), (), ["test.hyp.de"]),
    ],
)
def test_logs_and_results_beside_the_data_are_no_splits(tmp_path, cli, names, options, by_products):
    before = chosen(cli, write(tmp_path, names), *options)
    for name in by_products:
        (tmp_path / name).write_text("12:30:01 loss = 0.5\n7\n")
    assert chosen(cli, tmp_path, *options) == before


def test_a_click_log_is_told_from_a_programs_log(tmp_path, cli):
    (tmp_path / "train.log").write_text("\t".join(["1", *["5"] * 13, *["68fd1e64"] * 26]) + "\n")
    (tmp_path / "test.out").write_text("auc = 0.8\n")
    assert chosen(cli, tmp_path, "--preset", "criteo-dlrm") == ["train.log", None, None]


@pytest.mark.parametrize(("good", "bad"), [(["train.svm"], "val.svm"), ([], "train.log"), (["train.log"], "test.log")])
def test_a_split_in_the_wrong_format_is_not_passed_over(tmp_path, cli, good, bad):
    (write(tmp_path, good) / bad).write_text("1;0.5;0.25\n")
    assert f"{bad}, line 1" in cli.error("data", "stats", tmp_path, *SVM)


def test_a_setting_without_the_ending_must_fit_one_file(tmp_path, cli):
    write(tmp_path, ["a.svm", "a.bak", "b.svm", "b.txt"])
    assert chosen(cli, tmp_path, *SVM, "--set=data.train=a") == ["a.svm", None, None]
    assert "b.svm, b.txt" in cli.error("data", "stats", tmp_path, *SVM, "--set=data.train=b")


def test_files_in_no_split_are_listed(tmp_path, cli):
    write(tmp_path, ["train.svm", "train.bak", "contest.svm"])
    assert "In no split: contest.svm, train.bak" in cli.text("data", "stats", tmp_path, *SVM)


def test_sides_in_other_languages_are_not_offered_as_splits(tmp_path, cli):
    write(tmp_path, ["data_fr_train.txt", "data_cs_train.txt"])
    assert "data.source_language" in cli.error("data", "stats", tmp_path)
    languages = ["--set=data.source_language=fr", "--set=data.target_language=cs"]
    assert chosen(cli, tmp_path, *languages) == ["data_fr_train.txt", None, None]


def test_a_test_file_is_not_trained_on(tmp_path, cli):
    write(tmp_path, ["tags.test"])
    assert "no training split" in cli.error("data", "stats", tmp_path, *SVM)
    write(tmp_path, ["tags.train"])
    message = cli.error("data", "stats", tmp_path / "tags.test", *SVM)
    assert "holds it out from tags.train" in message
    assert cli("data", "stats", tmp_path / "tags.test", *SVM, *advice_in(message)).status == 0


def test_a_test_file_that_is_named_by_a_setting_is_not_trained_on(tmp_path, cli):
    write(tmp_path, ["a.svm", "b.svm"])
    assert chosen(cli, tmp_path, *SVM, "--set=data.test_file=a.svm") == ["b.svm", None, "a.svm"]


def test_names_decide_the_splits_that_no_setting_gives(tmp_path, cli):
    write(tmp_path, ["a.svm", "test.svm"])
    assert chosen(cli, tmp_path, *SVM, "--set=data.train_file=a.svm") == ["a.svm", None, "test.svm"]


def test_one_file_is_not_two_splits(tmp_path, cli):
    write(tmp_path, ["train.svm"])
    twice = ["--set=data.train=train", "--set=data.test=train.svm"]
    assert "the same file" in cli.error("data", "stats", tmp_path, *SVM, *twice)
    (tmp_path / "test.svm").symlink_to("train.svm")
    assert "the same file" in cli.error("data", "stats", tmp_path, *SVM)


def test_a_link_to_nothing_is_not_a_missing_split(tmp_path, cli):
    (write(tmp_path, ["train.svm"]) / "test.svm").symlink_to("unmounted/test.svm")
    assert "test.svm" in cli.error("data", "stats", tmp_path, *SVM)


def test_a_packed_twin_must_have_the_same_content(tmp_path, cli):
    plain = write(tmp_path, ["train.svm"]) / "train.svm"
    (tmp_path / "train.svm.gz").write_bytes(gzip.compress(plain.read_bytes()))
    assert chosen(cli, tmp_path, *SVM) == ["train.svm", None, None]
    plain.write_text("2 0:1\n")
    assert f"{plain} and {plain}.gz" in cli.error("data", "stats", tmp_path, *SVM)


def test_two_spellings_of_an_idx_file_must_have_the_same_content(toy_digits, tmp_path, cli):
    folder = shutil.copytree(toy_digits, tmp_path / "digits")
    shutil.copy(folder / "train-labels-idx1-ubyte", folder / "train-labels.idx1-ubyte")
    assert chosen(cli, folder) == ["train-images-idx3-ubyte", None, "t10k-images-idx3-ubyte"]
    shutil.copy(folder / "t10k-labels-idx1-ubyte", folder / "train-labels.idx1-ubyte")
    assert "contents differ" in cli.error("data", "stats", folder)


def test_cifar_has_the_same_rules(tmp_path, cli):
    shutil.copy(write_cifar(tmp_path) / "test_batch.bin", tmp_path / "test_batch (1).bin")
    message = cli.error("data", "stats", tmp_path)
    assert "test_batch (1).bin, test_batch.bin" in message
    assert chosen(cli, tmp_path, *advice_in(message)) == ["data_batch_1.bin", None, "test_batch.bin"]


def test_a_resumed_run_keeps_to_its_files(tmp_path):
    config = DataConfig(path=str(write(tmp_path, both_sides("train"))))
    before = Corpus(config)
    facts = DataFacts(kind="text", path=config.path, fingerprint="", splits=before.facts())
    write(tmp_path, both_sides("eval", "tst2012", "tst2013", "train_latest"))
    assert Corpus(config, resumed=facts).content_key == before.content_key


@pytest.mark.parametrize(
    ("first_line", "first_pair_then"),
    [("Deutsch\tEnglisch", ("Deutsch", "Englisch")), ("de\ten", ("A dog.", "Ein Hund."))],
)
def test_a_run_of_the_first_release_keeps_the_pairs_that_it_had(tmp_path, first_line, first_pair_then):
    (tmp_path / "pairs.tsv").write_text(f"{first_line}\nEin Hund.\tA dog.\n")
    config = DataConfig(path=str(tmp_path / "pairs.tsv"), hold_out=False)
    today = Corpus(config)
    stored = DataFacts(kind="text", path=config.path, fingerprint="", splits=today.facts())
    assert next(today.pairs(""))[1] == ("A dog.", "Ein Hund.")
    assert next(Corpus(config, resumed=stored).pairs(""))[1] == first_pair_then
