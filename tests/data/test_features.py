import gzip
import re
import shlex
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hvbench.config.load import load_config
from hvbench.data.feature_files import FeatureFormat
from hvbench.data.features import open_features
from hvbench.errors import UserError
from tests.support.bolt_files import write_bolt_files

SVM, CSV = FeatureFormat("svm", 1000, 20), FeatureFormat("csv", 3, 20)
CLICK, RAW = (FeatureFormat("click", 2, 2, categorical_features=2, hexadecimal_ids=raw) for raw in (False, True))


def read(folder, layout, text):
    (folder / "data.txt").write_bytes(text.encode())
    return [tuple(map(list, example)) for example in layout.read(folder / "data.txt")]


@pytest.mark.parametrize(
    "text",
    [
        "3,17 5:0.5 902:1.0\n 7:2\n4\n",
        "3 1000 20\n3,17 5:0.5 902:1.0\n7:2\n4 \n",
        "\ufeff3 1000 20\r\n\r\n3, 17,3\t5:5e-1  902:1 # a remark\r\n\t7:2\r\n4.0",
    ],
)
def test_svm(tmp_path, text, capsys):
    assert read(tmp_path, SVM, text) == [([3, 17], [5, 902], [0.5, 1]), ([], [7], [2]), ([4], [], [])]
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("delimiter", "text"),
    [(",", "7,0.1,,0.3\n\n"), (",", '"7"," 0.1","",.3'), (";", "7;0,1;;0,3\r\n"), ("\t", "7\t0.1\t\t0.3")],
)
def test_csv(tmp_path, delimiter, text):
    assert read(tmp_path, FeatureFormat("csv", 3, 20, delimiter), text) == [([7], [], [0.1, 0, 0.3])]


@pytest.mark.parametrize(
    ("layout", "text"), [(CLICK, "1\t\t-2\t16\t\n"), (CLICK, "1 0 -2 4294967312 0"), (RAW, "1\t\t-2\t00000010\t\r\n")]
)
def test_click_logs(tmp_path, layout, text):
    assert read(tmp_path, layout, text) == [([1], [16, 0], [0, -2])]


@pytest.mark.parametrize(
    ("layout", "line", "message"),
    [
        (SVM, "3 5:1 1000:1", "it has index 1,000, but input_dim is 1,000"),
        (SVM, "20 5:1", "it has the label 20, but the last layer has 0 to 19"),
        (SVM, "-1 5:1", "it has the label -1"),
        (SVM, "3 4 5:1", "'4' is not index:value"),
        (SVM, "3 5:1:2", "'5:1:2' is not index:value"),
        (SVM, "3 5:", "'5:' is not index:value"),
        (SVM, "3 5:0,5", "'0,5' is not a finite number"),
        (SVM, "3 5:nan", "'nan' is not a finite number"),
        (SVM, "3 5:1e39", "'1e39' is not a finite number"),
        (CSV, "7,1,2", "it has 3 fields, not a label and 3 values"),
        (CSV, "#N/A,1,2,3", "'#N/A' is not a label"),
        (SVM, "3 5:#DIV/0! 6:1", "'#DIV/0!' is not a finite number"),
        (CSV, "7", "it has 1 fields"),
        (CSV, ",1,2,3", "it has no label"),
        (CSV, "7;1;2;3", "Its separator seems to be ';'"),
        (CSV, "a,b,c,label", "If the line is a header, remove it"),
        (CLICK, "1\t2\t3\t4", "it has 4 fields, not a label, 2 dense and 2 categorical"),
        (CLICK, "1\t2\t3\t4\t68fd1e64", "'68fd1e64' is not a decimal id"),
    ],
)
def test_a_bad_line_is_named_with_its_file_and_number(tmp_path, layout, line, message):
    with pytest.raises(UserError, match=rf"data\.txt, line 3: .*{re.escape(message)}"):
        read(tmp_path, layout, f"\n\n{line}\n")


@given(st.sampled_from([SVM, CSV, CLICK, RAW]), st.text('0123456789,:. \t\r\n-e"#a', max_size=30))
def test_any_text_is_read_or_refused(tmp_path_factory, layout, text):
    try:
        examples = read(tmp_path_factory.getbasetemp(), layout, text)
    except UserError as error:
        assert "data.txt" in str(error)
    else:
        assert all(np.isfinite(values).all() and all(0 <= own < 20 for own in labels) for labels, _, values in examples)


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        (CSV, "label,a,b,c\n1,0,2,0\n,,,\n"),
        (CSV, '"Y","0","1","2"\n  # a remark\n1,0,2,0\n'),
        (CLICK, "label\tI1\tI2\tC1\tC2\n1\t0\t2\t3\t4\n"),
        (CSV, "label,a,b,c,\n1,0,2,0,\n"),
        (CLICK, '"click"\t"a"\t"b"\t"c"\t"d"\t\n"1"\t""\t"2"\t"3"\t"4"\t\n'),
        (CLICK, "Label,I1,I2,C1,C2\n1,,2,3,4\n"),
    ],
)
def test_a_header_that_begins_with_the_label_is_no_example(tmp_path, layout, text):
    assert [(labels, values[:2]) for labels, _, values in read(tmp_path, layout, text)] == [([1], [0, 2])]


def test_the_letters_of_a_header_are_no_hexadecimal_ids(tmp_path):
    (tmp_path / "log").write_text("label\tI1\tI2\tC1\tC2\n1\t0\t2\t3\t4\n")
    assert not CLICK.has_hexadecimal_ids(tmp_path / "log")


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"train": "9 500 983\n3 5:1\n"}, [], "has 1 example, but its header says 9, so it is cut short"),
        ({"train": "1 500 983\n3 5:1\n", "test": "1 500 20\n3 6:1\n"}, [], "different data sets"),
        ({"train": "1,0,1,1\n0,1,1,0\n"}, [], "not one index:value"),
        ({"train": "0,1,2,3,4\n1,0,0,1,1\n"}, ["--set=model.format=csv", "--set=model.input_dim=4"], "line 1, counts"),
    ],
)
def test_a_file_of_good_lines_that_cannot_be_meant_is_refused_also_when_cached(tmp_path, cli, files, settings, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for _ in range(2):
        assert message in cli.error("data", "stats", tmp_path, "--preset=delicious", *settings)


def test_a_point_that_may_part_thousands_is_not_read_as_a_decimal_point(tmp_path, cli):
    command = ["data", "stats", tmp_path, "--preset=delicious", "--set=model.format=csv", "--set=model.input_dim=2"]
    (tmp_path / "train").write_text("1;2;3\n1;0,5;1.382\n")
    message = cli.error(*command)
    command += shlex.split(message[message.index("--set") :].rstrip(".\n"))
    assert "line 2: 1.382 may mean 1382" in cli.error(*command)
    (tmp_path / "train").write_text("1;2;3\n1;0,5;1.3820\n")
    assert cli.json(*command)["splits"]["train"]["examples"] == 2


def test_a_header_may_count_examples_that_are_blank_lines(tmp_path, cli):
    (tmp_path / "train").write_text("3 500 983\n3 5:1\n \n4 6:1\n")
    train = cli.json("data", "stats", tmp_path, "--preset=delicious")["splits"]["train"]
    assert [train[key] for key in ("examples", "declared_features", "declared_labels")] == [2, 500, 983]


def opened(config, settings=None):
    config = load_config(str(config), settings)
    return open_features(config.model, config.data)


def test_batches_hold_the_files_examples(tmp_path):
    folder = write_bolt_files(tmp_path)
    examples = list(FeatureFormat("svm", 4000, 2000).read(folder / "toy/train.txt"))
    chosen = [639, 0, 300]
    batch = opened(folder / "sparse.txt").splits["train"].batch(np.array(chosen))
    for part, name in enumerate(("labels", "ids", "values")):
        assert batch[name].tolist() == pytest.approx([value for n in chosen for value in examples[n][part]])
        assert batch[f"{name}_lengths"].tolist() == [len(examples[n][part]) for n in chosen]


def test_raw_counts_become_logarithms_unless_told_otherwise(tmp_path):
    config, first = write_bolt_files(tmp_path) / "dlrm.txt", np.arange(5)
    logs, counts = (opened(config, {"data.log_counts": own}).splits["train"].batch(first) for own in (None, False))
    assert logs["values"] == pytest.approx(np.log1p(counts["values"]))
    assert counts["values"].max() > 10


def test_data_is_found_beside_the_config_under_data_and_under_bolts_prefixes(tmp_path):
    expected = opened(write_bolt_files(tmp_path) / "sparse.txt").facts.fingerprint
    (configs := tmp_path / "elsewhere/configs").mkdir(parents=True)
    config = shutil.copy(tmp_path / "sparse.txt", configs)
    with pytest.raises(UserError, match=r"There is no .*configs/toy/train\.txt.*--data"):
        opened(config)
    for folder in (tmp_path, tmp_path / "toy"):
        assert opened(config, {"data.path": str(folder)}).facts.fingerprint == expected
    with pytest.raises(UserError, match="Give --data the folder"):
        opened(tmp_path / "sparse.txt", {"data.path": str(tmp_path / "toy/test.txt")})
    with pytest.raises(UserError, match="There is no"):
        opened(config, {"data.path": str(tmp_path / "toy"), "data.test_file": "other/train.txt"})
    (configs.parent / "dataset_paths.toml").write_text('prefixes = ["/nowhere", ".."]')
    assert opened(config).facts.fingerprint == expected
    (tmp_path / "packed.gz").write_bytes(gzip.compress((tmp_path / "toy/train.txt").read_bytes()))
    assert opened(config, {"data.train_file": "packed.gz"}).facts.fingerprint == expected


@pytest.mark.parametrize(
    ("preset", "folder", "sizes"),
    [("delicious", "xmc-delicious", [12_920, None, 3185]), ("criteo-dlrm", "criteo", [7200, 409, 391])],
)
def test_real_data(cli, shared, preset, folder, sizes):
    splits = cli.json("data", "stats", shared / "data" / folder, "--preset", preset)["splits"]
    assert [split and split["examples"] for split in splits.values()] == sizes
