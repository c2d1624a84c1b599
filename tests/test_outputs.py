"""What hvbench may replace, and what it must leave alone."""

import ast
import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

import hvbench
from hvbench.cli.report import report_after_work
from hvbench.errors import UserError
from hvbench.outputs.user_files import Output, Purpose
from hvbench.reports.report_files import ReportFolder
from tests.support.made_up_run import write_launch
from tests.support.sweeps import plan, write_sweep

NOTES = Purpose("a note")
MINE = "my own work\n"
STORED_RUN = Path(__file__).parent / "stored/format-1"
# Reports of release 0.1.0. Each file keeps its first and its last lines, which are all that is read of it.
OLD_REPORTS = Path(__file__).parent / "reports/written-by-0.1.0"


@pytest.fixture
def run(tmp_path, no_plots):
    """A run whose report has only the picture of its steps in report-plots."""
    return write_launch(tmp_path / "run", steps=12, sampled=False)


def mine(path):
    path.write_text(MINE)
    return path


def on_another_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HVBENCH_CACHE", str(tmp_path / "other-cache"))


def test_its_own_file_is_replaced_with_its_mode_and_nothing_is_left_beside_it(tmp_path):
    Output(tmp_path / "a", NOTES).write("one")
    (tmp_path / "a").chmod(0o600)
    Output(tmp_path / "a", NOTES).write("two")
    assert [(file.read_text(), file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [("two", 0o600)]


def test_an_edited_file_is_kept(tmp_path):
    Output(tmp_path / "a", NOTES).write("one")
    with pytest.raises(UserError, match="has changed since"):
        Output(mine(tmp_path / "a"), NOTES)


def test_a_file_of_another_purpose_is_kept(tmp_path):
    Output(tmp_path / "a", NOTES).write("one")
    with pytest.raises(UserError, match="is not a poem"):
        Output(tmp_path / "a", Purpose("a poem"))


def test_an_empty_file_from_mktemp_is_taken(tmp_path):
    (tmp_path / "a").touch()
    Output(tmp_path / "a", NOTES).write("one")
    assert (tmp_path / "a").read_text() == "one"


@pytest.mark.parametrize("spelling", ["in/a", "in/../in/a", "hard", "soft", "linked-folder/a"])
@pytest.mark.parametrize("source", ["in/a", "in", "soft"])
def test_an_input_is_never_replaced(tmp_path, spelling, source):
    (tmp_path / "in").mkdir()
    (tmp_path / "hard").hardlink_to(mine(tmp_path / "in/a"))
    (tmp_path / "soft").symlink_to("in/a")
    (tmp_path / "linked-folder").symlink_to("in")
    with pytest.raises(UserError, match="is an input"):
        Output(tmp_path / spelling, NOTES, inputs=[tmp_path / source], force=True)


def test_its_own_output_is_kept_once_it_is_the_input(tmp_path):
    Output(tmp_path / "a", NOTES).write("one")
    with pytest.raises(UserError, match="is an input"):
        Output(tmp_path / "a", NOTES, inputs=[tmp_path / "a"])


@pytest.mark.parametrize("target", ["there", "missing"])
def test_a_link_is_refused_and_force_replaces_only_the_link(tmp_path, target):
    mine(tmp_path / "there")
    (tmp_path / "link").symlink_to(target)
    with pytest.raises(UserError, match="symbolic link"):
        Output(tmp_path / "link", NOTES)
    Output(tmp_path / "link", NOTES, force=True).write("one")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"there": MINE, "link": "one"}


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "is a folder"), ("file/a", "is not a folder"), ("new/a", "No such file or directory")]
)
def test_a_place_that_cannot_take_a_file_is_refused_at_once(tmp_path, name, cause):
    mine(tmp_path / "file")
    with pytest.raises(UserError, match=cause):
        Output(tmp_path / name, NOTES, force=True)


def test_a_failure_leaves_the_old_content(tmp_path):
    Output(tmp_path / "a", NOTES).write("one")
    with pytest.raises(KeyboardInterrupt), Output(tmp_path / "a", NOTES).writing() as partial:
        partial.write_text("tw")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["one"]


def test_a_file_that_appears_during_the_work_is_kept_and_so_is_the_result(tmp_path):
    output = Output(tmp_path / "a", NOTES)
    mine(tmp_path / "a")
    with pytest.raises(UserError, match="The new content is in"):
        output.write("one")
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == [MINE, "one"]


def test_a_named_pipe_gets_the_content(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        Output(tmp_path / "pipe", NOTES).write("one")
        assert reader.read() == "one"


def test_a_descriptor_that_the_shell_opened_for_appending_is_appended_to(tmp_path):
    with mine(tmp_path / "log").open("a") as log:
        Output(Path(f"/dev/fd/{log.fileno()}"), NOTES).write("one")
    assert (tmp_path / "log").read_text() == MINE + "one"


@pytest.mark.parametrize(
    "name", ["run.json", "launch-0/launch.json", "launch-0/host-0/steps-rank-0.csv", "stop", "sweep.json"]
)
def test_a_trace_never_replaces_the_records_of_this_run_or_another(cli, run, tmp_path, name):
    other = shutil.copytree(run, tmp_path / "other")
    for folder in (run, other):
        assert "--force" not in cli.error("trace", run, "-o", folder / name, "--force")


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_a_trace_replaces_a_copy_of_a_trace_but_not_another_profilers(cli, run, tmp_path, monkeypatch, name):
    cli.text("trace", run, "-o", tmp_path / name)
    on_another_machine(monkeypatch, tmp_path)
    assert cli("trace", run, "-o", tmp_path / name, "--steps", "1-2").status == 0
    content = json.dumps({"displayTimeUnit": "ms", "traceEvents": []}).encode()
    (tmp_path / f"torch-{name}").write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert "is not a trace" in cli.error("trace", run, "-o", tmp_path / f"torch-{name}")


@pytest.mark.parametrize("name", ["rate.png", "rate.svg", "rate.pdf"])
def test_a_schedules_plot_replaces_only_its_like(cli, tmp_path, monkeypatch, name):
    command = ("schedule", "deep-mnist", "--plot", mine(tmp_path / name))
    assert "--force" in cli.error(*command)
    cli.text(*command, "--force")
    on_another_machine(monkeypatch, tmp_path)
    assert cli(*command).status == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("in.txt", "is an input"),
        ("run/vocabulary.model", "is an input"),
        ("run/checkpoints/step-14.index", "is an input"),
        ("notes.txt", "is not a translation"),
    ],
)
def test_translate_refuses_before_it_loads_the_model(cli, tmp_path, name, cause):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    mine(tmp_path / "notes.txt")
    assert cause in cli.error("translate", run, "--input", mine(tmp_path / "in.txt"), "--output", tmp_path / name)


def test_netbench_refuses_before_it_measures(cli, tmp_path):
    assert "is not a netbench result" in cli.error("netbench", "--output", mine(tmp_path / "net.json"))


def test_a_new_submission_joins_a_users_files_only_by_force(cli, tmp_path):
    mine(tmp_path / "submission.py")
    assert "exists" in cli.error("submission", "new", tmp_path)
    cli.text("submission", "new", tmp_path, "--force")
    assert "def update_params" in (tmp_path / "submission.py").read_text()


@pytest.mark.parametrize("name", ["report.md", "report.html", "report.json", "report-plots"])
def test_report_refuses_a_users_file_and_writes_nothing(cli, run, name):
    mine(run / name)
    assert name in cli.error("report", run)
    assert {file.name: file.read_text() for file in run.glob("report*")} == {name: MINE}
    cli.text("report", run, "--force")
    assert (run / "report-plots/rank-phases.svg").is_file()


def test_a_copied_report_is_replaced_unless_it_was_edited(cli, run, tmp_path, monkeypatch):
    cli.text("report", run)
    on_another_machine(monkeypatch, tmp_path)
    assert cli("report", shutil.copytree(run, tmp_path / "copy")).status == 0
    edited = shutil.copytree(run, tmp_path / "edited") / "report.md"
    edited.write_text(edited.read_text().replace("## Answers", "## What I make of it"))
    assert "has changed since" in cli.error("report", edited.parent)


@pytest.mark.parametrize("name", ["run", "sweep", "tuning"])
def test_reports_without_receipts_are_known_by_their_content(tmp_path, name):
    folder = shutil.copytree(OLD_REPORTS / name, tmp_path / name)
    names = [str(file.relative_to(folder)) for file in folder.rglob("*.*")]
    assert {"report.html", "report.json", "report.md"} < set(names)
    assert ReportFolder(folder).write(dict.fromkeys(names, "new")) == [folder / name for name in names]


def test_the_report_after_work_goes_around_a_users_files(run, tmp_path, capsys):
    mine(run / "report.md")
    (tmp_path / "elsewhere").mkdir()
    (run / "report-plots").symlink_to(tmp_path / "elsewhere")
    report_after_work(run, as_json=True)
    printed = capsys.readouterr()
    assert json.loads(printed.out) == json.loads((run / "report.json").read_text())
    assert "report.md exists" in printed.err
    assert (run / "report.md").read_text() == MINE
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.parametrize(("folder", "name"), [("all", "report.md"), ("all/sweep", "results.csv")])
def test_a_users_file_beside_sweeps_is_kept(cli, tmp_path, folder, name):
    plan(write_sweep(tmp_path / "s.json", {"ranks": [1]}), tmp_path / "all/sweep")
    mine(tmp_path / folder / name)
    assert name in cli.error("report", tmp_path / folder)
    (tmp_path / folder / name).unlink()
    assert [cli("report", tmp_path / folder).status for _ in range(2)] == [0, 0]


def test_a_folder_that_is_no_run_is_called_that(cli, tmp_path):
    mine(tmp_path / "report.md")
    assert "not a run directory" in cli.error("report", tmp_path, "--force")


# These write only inside a run, a sweep, the cache or a temporary folder. All else goes through Output.
WRITERS_OF_OUR_OWN_FOLDERS = (
    *("files.py", "outputs/", "rundir/", "recording/", "monitors/", "training/", "tracking/", "install/"),
    *("sweeps/", "lab/", "data/", "checkpoints/bundle.py", "host/activity.py", "launch/", "cli/stop.py"),
    *("watching/leadership.py", "doctor/gpu_check_job.py"),
)
WRITING_CALLS = {
    *("write_text", "write_bytes", "write_atomically", "write_manifest", "replacing"),
    *("savefig", "copyfile", "copytree", "copy2", "savez", "symlink_to", "touch"),
}


def _writes(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    if name == "open":
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        return any(getattr(argument, "value", None) in ("w", "wb", "wt", "a", "ab", "x") for argument in arguments)
    return name in WRITING_CALLS


def test_no_other_code_writes_files_by_other_means():
    package = Path(hvbench.__file__).parent
    found = set()
    for file in package.rglob("*.py"):
        name = str(file.relative_to(package))
        if not name.startswith(WRITERS_OF_OUR_OWN_FOLDERS):
            calls = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call))
            found |= {(name, ast.unparse(call.func)) for call in calls if _writes(call)}
    # These write into memory, or to the path that an Output gave them.
    assert found == {
        ("checkpoints/derive.py", "archive.open"),
        ("reports/drawing.py", "figure.savefig"),
        ("reports/schedule_plot.py", "figure.savefig"),
    }
