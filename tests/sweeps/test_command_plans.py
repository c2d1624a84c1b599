"""From a sweep's file with a user's command to its points and command lines, and what is refused."""

import json
import shlex

import pytest

from hvbench.config.sweep import changed, read_sweep, sweep_config
from hvbench.sweeps.command_text import labels_of
from hvbench.sweeps.points import points_of
from hvbench.sweeps.slurm_partitions import Node, Partitions, with_devices_decided
from tests.support.sweeps import plan, write_commands

SECRET = "hf_hunter2hunter2"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines_of(cli, file, *options):
    """The launcher's options and the user's line, for each run in the order of its title."""
    items = sorted(cli.json("sweep", file, "--dry-run", *options), key=lambda item: item["title"])
    return [shlex.split(item["text"].partition("hvbench.launch.user_command")[2]) for item in items]


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ("python train.py --strategy deepspeed --launcher srun", "per_rank"),
        ("python -m train --strategy deepspeed", "per_rank"),
        ("python train.py --rank {rank} --world-size {ranks}", "per_rank"),
        ("torchrun train.py -n 5", "per_host"),
        ("source v/bin/activate && python -m torch.distributed.run --nproc_per_node={ranks_per_host} a.py", "per_host"),
        ("sh -c '/opt/bin/horovodrun -np {ranks} -H {hosts} python train.py'", "once"),
        ("srun -N {host_count} torchrun --nproc-per-node {ranks_per_host} train.py", "once"),
        ("mpirun -n 4 python train.py", "once"),
    ],
)
def test_a_command_with_a_launcher_is_not_started_for_each_rank(cli, tmp_path, command, start):
    (words,) = lines_of(cli, write_commands(tmp_path / "s.json", {"command": command, "ranks": 4}), "-H", "a:2,b:2")
    assert words[:2] == ["--hosts=a:2,b:2", f"--start={start}"]


def test_the_axes_reach_the_command_through_its_placeholders(cli, tmp_path):
    matrix = {"command": "t.sh -b {batch} -s {steps} --lr {lr} {{epoch}}", "vary": {"lr": 0.5}, "batch": 10, "steps": 9}
    file = write_commands(tmp_path / "s.json", matrix | {"ranks": 4, "scaling": ["strong", "strong_steps"]})
    assert sorted(words[-1] for words in lines_of(cli, file)) == [
        "t.sh -b 10 -s 3 --lr 0.5 {{epoch}}",
        "t.sh -b 3 -s 9 --lr 0.5 {{epoch}}",
    ]


def test_a_dry_run_keeps_the_command_one_word_and_names_its_limit_and_folder(cli, tmp_path):
    command = """python t.py --note '$(touch pwned); "x"' --key "$API_KEY" # `é`"""
    (tmp_path / "my job").mkdir()
    file = write_commands(tmp_path / "my job/s.json", {"command": command, "steps": 7}, environment={"API_KEY": SECRET})
    (item,) = cli.json("sweep", file, "--dry-run")
    assert shlex.split(item["text"])[-3:] == [f"--folder={tmp_path / 'my job'}", "--", command]
    assert item["title"] == "s, 1 rank, t.py, repeat 1. The sweep stops it after 7 steps."
    assert SECRET not in item["text"]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ({"workload": "deep-mnist"}, "Give each its own [[matrix]]"),
        ({"exchange": "vanilla"}, "exchange is for hvbench's own workloads"),
        ({"engine": "ddp"}, "list several commands"),
        ({"settings": {"threads": 1}}, "threads is for hvbench's own workloads"),
        ({"batch": 8}, "has no {batch}"),
        ({"vary": {"lr": [1, 2]}}, "has no {lr}"),
        ({"vary": {"ranks": [1, 2]}}, "hvbench fills in {ranks} itself"),
        ({"scaling": "strong_steps"}, "the matrix needs steps"),
        ({"duration_s": 0}, "duration_s"),
        ({"start": "twice"}, "per_host"),
        ({"command": "a.py {lr}", "vary": {"lr": "1; touch pwned"}}, "may hold only letters"),
        ({"command": "a.py {batch}"}, "the matrix needs batch"),
        ({"command": "a.py {nranks}"}, "Did you mean ranks?"),
        ({"command": "a.py --gpus {ranks}"}, 'start = "once"'),
        ({"command": "torchrun a.py {rank}"}, "no value for {rank}"),
        ({"command": "torchrun --nproc-per-node 2 a.py"}, "would start 2 ranks where a point needs 1"),
        ({"command": "torchrun --nproc-per-node={ranks} a.py"}, "would start 4 ranks on a host where a point needs 2"),
        ({"command": "horovodrun -np 1 python a.py"}, "would start 1 rank where a point needs 2"),
        ({"command": "srun python a.py"}, "Nothing tells srun to start 2 ranks"),
        ({"command": ["python", "a.py"]}, "write a command as one text"),
        ({"command": [["python", "a.py"]]}, "write a command as one text"),
        ({"command": []}, "command"),
        ({"command": " "}, "not empty"),
        ({"command": "# a.py"}, "only a comment"),
        ({"command": "a.py\nb.py"}, "one line"),
        ({"command": "a.py -b\xa064"}, "no-break spaces"),
        ({"command": "a.py 'b"}, "quote that is not closed"),
        ({"command": "a.py " * 3000}, "10,000 letters"),
    ],
    ids=str,
)
def test_what_makes_no_sense_with_a_command_is_refused(cli, tmp_path, matrix, message):
    file = write_commands(tmp_path / "s.json", {"command": "python a.py", "ranks": [1, 2, 4]} | matrix)
    assert message in cli.error("sweep", file, "-H", "a:2,b:2")
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("option", "message"),
    [("--data=d", "--data is for"), ("--profile", "--profile is for"), ("--set=controller=mpi", "mpirun -np {ranks}")],
)
def test_an_option_that_makes_no_sense_with_a_command_is_refused(cli, tmp_path, option, message):
    assert message in cli.error("sweep", write_commands(tmp_path / "s.json", {"command": "./a.py"}), option)


def test_beside_a_workload_each_matrix_takes_only_the_overrides_of_its_kind(cli, tmp_path):
    file = write_commands(tmp_path / "s.json", {"command": "./a.py"}, {"workload": "small-cnn", "name": "own"})
    config = sweep_config(changed(read_sweep(str(file)), {"threads": 1, "duration_s": 5, "ranks": 2}))
    of_command, of_workload = points_of(config, None, False)
    assert (of_command.ranks, of_command.settings, of_command.command.duration_s) == (2, {}, 5)
    assert (of_workload.ranks, of_workload.settings["threads"]) == (2, 1)
    assert "is for a matrix with a command" in cli.error("sweep", file, "--only=own", "--set=duration_s=5")


@pytest.mark.parametrize(
    "words",
    [
        f"--hub-token {SECRET}",
        f"--api_key={SECRET}",
        f"db.password={SECRET}",
        f"--data https://me:{SECRET}@host/data",
        f"--login {SECRET}",
        f"; WANDB_API_KEY={SECRET} python b.py",
    ],
)
def test_a_secret_in_a_command_is_refused_and_not_repeated(cli, tmp_path, words):
    file = write_commands(tmp_path / "s.json", {"command": f"python a.py {words}"}, environment={"HF_TOKEN": SECRET})
    error = cli.error("sweep", file)
    assert "--set environment.NAME=VALUE" in error
    assert "hunter2" not in error


def test_options_that_only_sound_like_secrets_pass(cli, tmp_path):
    words = "--max-tokens 4096 --eos-token '<|endoftext|>' --pad_token end_of_sentence --token $T -u s3://me:$P@host"
    assert lines_of(cli, write_commands(tmp_path / "s.json", {"command": f"python a.py {words}"}))


@pytest.mark.parametrize(
    ("commands", "labels"),
    [
        (["A=1 python src/train.py --batch 64"], ["train.py"]),
        (["torchrun -m pkg.train"], ["pkg.train"]),
        (["python t.py --batch 64 -v", "python t.py --batch 128 -v"], ["--batch 64", "--batch 128"]),
        (["python t.py", "python t.py --amp"], ["t.py", "--amp"]),
        (["python -u x/a.py", "python -u x/b.py"], ["a.py", "b.py"]),
        (["python x/t.py", "python y/t.py"], ["command 1", "command 2"]),
    ],
)
def test_a_command_is_named_by_what_sets_it_apart(commands, labels):
    assert list(labels_of(commands).values()) == labels


def test_a_resume_may_add_a_command_but_not_edit_the_script_of_a_finished_run(cli, tmp_path):
    (tmp_path / "a.py").write_text("print(1)")
    sweep, manifest = plan(write_commands(tmp_path / "s.json", {"command": "python a.py -x 1"}), tmp_path / "sweep")
    sweep.set_state(manifest.runs[0], status="complete", attempt=1)

    more = json.dumps(["python a.py -x 2", "python a.py -x 1"])
    assert [words[-1] for words in lines_of(cli, sweep.path, f"--set=command={more}")] == ["python a.py -x 2"]
    assert "would no longer belong" in cli.error("sweep", sweep.path, "--set=steps=5")
    (tmp_path / "a.py").write_text("print(2)")
    assert "A script in the command of a.py was edited" in cli.error("sweep", sweep.path)


def test_a_resume_keeps_the_values_of_the_placeholders(cli, tmp_path):
    file = write_commands(tmp_path / "s.json", {"command": "./a.py {lr}", "vary": {"lr": [1, 2]}})
    sweep, _ = plan(file, tmp_path / "sweep")
    assert [words[-1] for words in lines_of(cli, sweep.path)] == ["./a.py 1", "./a.py 2"]


def test_a_command_gets_the_gpus_of_its_partition_unless_its_device_is_the_cpu(cli, tmp_path):
    file = write_commands(tmp_path / "s.json", {"command": "./a.py", "device": ["auto", "cpu"]})
    sweep, manifest = plan(file, tmp_path / "sweep")
    partitions = Partitions({"gpu": [Node("gpu:4", 8, 64_000)]}, "gpu", sweep_config(manifest.definition).slurm)
    assert [point.needs_gpus for point in with_devices_decided(sweep, manifest, partitions).points] == [True, False]
    assert sorted("--hide-gpus" in words for words in lines_of(cli, file)) == [False, True]
