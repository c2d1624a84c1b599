"""From a sweep's file to its points, commands and scripts."""

import json
import shlex
import subprocess

import pytest

from hvbench.config.sweep import changed, read_sweep, sweep_config
from hvbench.rundir.manifest import write_manifest
from hvbench.rundir.sweep import SweepDirectory, SweepManifest
from hvbench.sweeps.points import points_of
from hvbench.sweeps.secret_file import keep_secret_values
from tests.support.sweeps import plan, write_sweep


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def points(source, hosts=None, on_slurm=False, **overrides):
    return points_of(sweep_config(changed(read_sweep(str(source)), overrides)), hosts, on_slurm)


@pytest.mark.parametrize(
    ("scaling", "batch", "steps", "work"), [("weak", 8, 12, 384), ("strong", 2, 12, 96), ("strong_steps", 8, 3, 96)]
)
def test_each_kind_of_scaling_divides_its_own_thing(tmp_path, scaling, batch, steps, work):
    (point,) = points(write_sweep(tmp_path / "s.json", {"ranks": 4, "scaling": scaling}))
    assert (point.settings["batch.size"], point.settings["steps"], point.work) == (batch, steps, work)


def test_an_axis_that_cannot_matter_makes_no_further_points(tmp_path):
    axes = {"ranks": [1, 2], "exchange": ["vanilla", "compressed"], "engine": ["horovod", "ddp"]}
    found = points(write_sweep(tmp_path / "s.json", axes | {"link": ["1gbit", "none"]}), "a:2,b:2")
    assert [(p.ranks, p.engine, p.exchange, p.link_bits_per_s) for p in found] == [
        (1, "horovod", None, None),
        (1, "ddp", None, None),
        (2, "horovod", "vanilla", None),
        (2, "horovod", "compressed", None),
        (2, "ddp", None, None),
    ]
    assert found[3].settings["exchange.compression"] == "fp16"


@pytest.mark.parametrize(
    ("placement", "slots"),
    [
        ({}, [[2], [3], [4, 1], []]),
        ({"spread": True}, [[1, 1], [2, 1], [3, 2], []]),
        ({"ranks_per_host": 2}, [[2], [2, 1], [], []]),
    ],
)
def test_ranks_are_placed_or_the_point_says_what_it_lacks(tmp_path, placement, slots):
    found = points(write_sweep(tmp_path / "s.json", {"ranks": [2, 3, 5, 7]} | placement), "a:4,b:2")
    assert [point.slots for point in found] == slots
    assert "It needs" in found[-1].obstacle


def test_a_number_in_quotes_is_the_same_point(tmp_path):
    assert len(points(write_sweep(tmp_path / "s.json", {"vary": {"threads": [1, "1"]}}))) == 1


def test_repeats_are_interleaved_in_changing_order(tmp_path):
    _, manifest = plan(write_sweep(tmp_path / "s.json", {"ranks": [1, 2, 3, 4, 5]}, repeats=3), tmp_path / "sweep")
    rounds = [manifest.runs[start : start + 5] for start in (0, 5, 10)]
    assert [{run.repeat for run in runs} for runs in rounds] == [{1}, {2}, {3}]
    orders = {tuple(run.point.ranks for run in runs) for runs in rounds}
    assert len(orders) == 3
    assert all(sorted(order) == [1, 2, 3, 4, 5] for order in orders)


def test_the_wait_free_preset_is_the_study_of_192_batches():
    scaling = [point for point in points("wait-free", on_slurm=True) if point.study == "scaling"]
    assert {(p.engine, p.exchange) for p in scaling if p.ranks == 12} == {
        ("horovod", "vanilla"),
        ("horovod", "wait_free"),
        ("ddp", None),
    }
    assert {p.ranks: p.settings["steps"] for p in scaling} == {1: 192, 2: 96, 4: 48, 6: 32, 8: 24, 10: 20, 12: 16}
    assert {point.work for point in scaling} == {192 * 64}
    assert scaling[-1].slots == [2] * 6


def test_the_suite_tests_each_host_and_each_partition():
    assert [p.first_host for p in points("hardware-suite", "a,b,c") if p.study == "cpu"] == [0, 1, 2]
    found = points("hardware-suite", on_slurm=True, partition="RM,GPU")
    assert {(p.partition, p.device) for p in found} == {(a, b) for a in ("RM", "GPU") for b in ("cpu", "gpu")}


def test_a_dry_run_writes_nothing_and_its_commands_keep_text_whole(cli, tmp_path):
    folder, text = tmp_path / "a 'b' $c", "x; `y`"
    file = write_sweep(tmp_path / "s.json", {"ranks": 2}, environment={"NCCL_ALGO": text})
    (item,) = cli.json("sweep", file, "--dry-run", "--run-dir", folder)
    words = shlex.split(item["text"])
    assert words[:2] == ["env", f"NCCL_ALGO={text}"]
    assert words[words.index("--run-dir") + 1].startswith(f"{folder}/")
    assert list(tmp_path.iterdir()) == [file]


def test_a_script_asks_for_what_the_file_says_and_runs_none_of_its_text(cli, tmp_path):
    text = "a b'\"$(touch pwned)`touch pwned`"
    slurm = {"partition": "gpu", "account": text, "time": "2:00:00", "slots": 2, "gpu_type": "p100", "modules": [text]}
    variables = {"NOTE": f"{text}\ntouch pwned"}
    file = write_sweep(tmp_path / "s.json", {"ranks": 4, "device": "gpu"}, slurm=slurm, environment=variables)
    (item,) = cli.json("sweep", file, "--slurm", "--dry-run", "--run-dir", tmp_path / text)
    lines = item["text"].splitlines()
    asked = {"--partition=gpu", "--time=2:00:00", "--nodes=2", "--gres=gpu:p100:2", "--requeue"}
    assert {f"#SBATCH {option}" for option in asked} <= set(lines)

    (tmp_path / text / "slurm").mkdir(parents=True)
    keep_secret_values(SweepDirectory(tmp_path / text), variables)
    before_the_program = item["text"].rpartition("\nexec ")[0]
    script = f'module() {{ printf "%s|" "$@"; }}\n{before_the_program}\nprintf %s "$NOTE"'
    subprocess.run(["bash", "-c", script], check=True)
    assert next(tmp_path.rglob("*.log")).read_text() == f"load|{text}|{variables['NOTE']}"
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[matrix]\nworkload = "deep-mnist"\nrank = 2', "Did you mean ranks?"),
        ('[matrix]\nworkload = "deep-mnist"\nrepeats = 2', "belongs at the top of the file"),
        ('[matrix]\nworkload = "deep-mnist"\nranks = [0]', "ranks"),
        ('[matrix]\nworkload = "deep-mnist"\nlink = "fast"', "fast"),
        ('[matrix]\nworkload = "deep-mnits"', "deep-mnits"),
        ('[matrix]\nworkload = "deep-mnist"\nsettings.batch.sise = 3', "batch.size"),
        ('[matrix]\nworkload = "deep-mnist"\n[slurm]\naccount = "a\\nrm x"', "slurm.account"),
        ('[matrix]\nworkload = "deep-mnist"\n[slurm]\noptions = ["-q high"]', "one long option"),
        (
            '[matrix]\nworkload = "deep-mnist"\nbatch = 8\nvary.batch.size = [2, 4]',
            "vary.batch.size would be overruled",
        ),
        ('[matrix]\nworkload = "deep-mnist"\nsteps = 8\nvary.steps = [2, 4]', "vary.steps would be overruled"),
        ('[matrix]\nworkload = "deep-mnist"\nbatch = "1,024"', "between the thousands"),
        ('[environment]\nA = 1\nrepeats = 9\n[matrix]\nworkload = "deep-mnist"', "repeats stands under [environment]"),
        ('environment.A = nan\n[matrix]\nworkload = "deep-mnist"', "A must be a finite number"),
        ("[matrix]\nranks = 2", "needs its workload"),
        ("steps = 3", "is not a sweep"),
        (f'[matrix]\nworkload = "deep-mnist"\nranks = {[*range(1, 999)]}\nbatch = {[*range(1, 9999)]}', "10,000 runs"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_in_the_file_is_named_before_anything_runs(cli, tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    assert message in cli.error("sweep", "s.toml", "--slurm", "--dry-run")


@pytest.mark.parametrize(("assignment", "axis"), [("batch.size=4", "batch"), ("threads=3", "vary.threads")])
def test_a_set_that_an_axis_would_overrule_is_refused(cli, tmp_path, assignment, axis):
    file = write_sweep(tmp_path / "s.json", {"batch": [8, 16], "vary": {"threads": [1, 2]}})
    assert f"Use --set {axis}=" in cli.error("sweep", file, "--dry-run", "--set", assignment)


def test_a_resumed_sweep_may_grow_but_loses_no_result(cli, tmp_path):
    sweep, manifest = plan(write_sweep(tmp_path / "s.json", {"ranks": [1, 2]}), tmp_path / "sweep")
    sweep.set_state(next(run for run in manifest.runs if run.point.ranks == 2), status="complete", attempt=1)

    titles = {item["title"] for item in cli.json("sweep", sweep.path, "--dry-run", "--set", "ranks=2,4")}

    assert titles == {"small-cnn, 4 ranks, wait_free, repeat 1"}
    assert "1 finished run would no longer belong" in cli.error("sweep", sweep.path, "--set", "steps=99")
    assert "is not empty. Resume it" in cli.error("sweep", "s.json", "--run-dir", sweep.path)
    assert "is not running" in cli.error("stop", sweep.path)


def test_a_dry_run_shows_what_a_retry_would_do_and_tells_varied_points_apart(cli, tmp_path):
    sweep, manifest = plan(write_sweep(tmp_path / "s.json", {"vary": {"threads": [1, 2]}}), tmp_path / "sweep")
    for run in manifest.runs:
        sweep.set_state(run, status="failed" if run.point.varied["threads"] == 2 else "complete", attempt=1)
    assert cli.json("sweep", sweep.path, "--dry-run") == []
    (item,) = cli.json("sweep", sweep.path, "--dry-run", "--retry")
    assert item["title"] == "small-cnn, 1 rank, threads=2, repeat 1"
    assert "-attempt-2" in item["text"]


def test_a_sweep_of_a_later_format_is_refused(cli, tmp_path):
    manifest = SweepManifest(format_version=2, created_s=0, commands=[], definition={}, repeats=1, points=[])
    write_manifest(SweepDirectory(tmp_path).manifest, manifest)
    assert "Upgrade hvbench" in cli.error("report", tmp_path)
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 1}))
    assert "is damaged" in cli.error("report", tmp_path)
