import json
import shutil

import pytest

from hvbench.config.load import shipped_folder
from hvbench.config.submission import submission_file


@pytest.fixture
def own(tmp_path, cli):
    cli.text("submission", "new", folder := tmp_path / "external_tuning/own", "--like", "mnist_adam")
    return folder


def faults(cli, path):
    outcome = cli("submission", "check", path, "--json")
    found = json.loads(outcome.out)["faults"]
    assert outcome.status == bool(found)
    return found


def test_the_shipped_ones_and_a_copy_pass_and_no_copy_overwrites(cli, own):
    assert "No faults in 4 submissions" in cli.text("submission", "check", shipped_folder("submissions"))
    assert [faults(cli, path) for path in (own / "submission.py", own, own.parent, own.parent.parent)] == [[]] * 4
    assert "exists" in cli.error("submission", "new", own)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("def data_selection(", "def select(", "lacks def data_selection(workload, input_queue,"),
        ("    batch,\n", "    batches,\n", "update_params lacks the parameter batch"),
        ("(workload_name)", "(workload_name, more)", "get_batch_size needs more"),
        ("workload, model_params, model_state", "model_params, workload, model_state", "in this order"),
        ("    train_state=None,\n", "    /,\n", "update_params lacks the parameter workload"),
        ("return 1024", "return 1024)", "is not valid Python"),
        ("hyperparameters.epsilon", "hyperparameters.eps", "reads hyperparameters.eps, and the search space lacks it"),
    ],
)
def test_each_fault_is_named(cli, own, old, new, fault):
    file = own / "submission.py"
    file.write_text(file.read_text().replace(old, new))
    assert fault in faults(cli, own)[0]
    assert str(file) in cli("submission", "check", own).out


def test_missing_files_and_all_other_faults_come_in_one_go(cli, own, tmp_path):
    shutil.copytree(own, own.with_name("spaceless"), ignore=shutil.ignore_patterns("*.json"))
    (tmp_path / "self_tuning/empty").mkdir(parents=True)
    shutil.copytree(own, tmp_path / "self_tuning/needy")
    (own / "tuning_search_space.json").write_text('{"a": {"min": 1}, "b": {"feasible_points": []}}')
    found = "\n".join(faults(cli, tmp_path))
    for part in (
        "a must be",
        "b needs",
        "spaceless/tuning_search_space.json is missing",
        "empty/submission.py is missing",
    ):
        assert part in found
    assert "reads hyperparameters.learning_rate, and there is no search space" in found


def test_no_code_is_run_and_a_windows_file_passes(cli, tmp_path):
    text = f"open({str(tmp_path / 'ran')!r}, 'w')\n" + submission_file("template").read_text()
    (file := tmp_path / "mine.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert faults(cli, file) == []
    assert not (tmp_path / "ran").exists()
