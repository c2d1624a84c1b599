"""The baselines train the same models on the same examples."""

import itertools
import re
import sys

import numpy as np
import psutil
import pytest

from benchmarks.speed.programs import Peer, Workload
from benchmarks.speed.turns import Program, Running, race, warmed_up
from hvbench.baselines import keras_models
from hvbench.baselines.loop import precision_for
from hvbench.baselines.task import open_dataset, steps_of
from hvbench.config.load import assignments, load_config
from hvbench.data.vocabulary import PAD
from hvbench.launch.commands import local_launch, python_module
from hvbench.recording.rank_group import Device, SingleRank
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from hvbench.training.auto_settings import choose
from tests.support.exposure import exposure_of
from tests.support.launch import needs_torch, run, started
from tests.support.toy_data import MICRO_TRANSFORMER

SETTINGS = MICRO_TRANSFORMER | {
    "batch.size": 80,
    "schedule.warmup_steps": 10,
    "schedule.learning_rate": 0.3,
    "optimizer.clip_norm": None,
    "steps": 30,
}


@pytest.mark.parametrize(
    ("preset", "parameters"), [("transformer-tiny", 2_343_424), ("deep-mnist", 3_274_634), ("small-cnn", 448_437)]
)
def test_the_keras_models_have_hvbenchs_parameters(preset, parameters):
    assert keras_models.build(load_config(preset), "float32")[0].count_params() == parameters


@needs_torch
def test_the_torch_models_have_hvbenchs_parameters():
    program = """
from hvbench.baselines.torch_models import build
from hvbench.config.load import load_config
for preset in ("deep-mnist", "small-cnn"):
    print(sum(weights.numel() for weights in build(load_config(preset)).parameters()))
"""
    assert run(sys.executable, "-c", program).stdout.split() == ["3274634", "448437"]


@pytest.mark.parametrize("capabilities", [[(6, 0)], [(7, 0)], [(7, 5)], [(8, 0)], [(9, 0)], [(7, 0), (8, 0)]])
def test_auto_is_one_precision_for_hvbench_and_its_peers(capabilities):
    config = load_config("deep-mnist", {"precision": "auto"})
    devices = [Device("gpu", 1, compute_capability=capability) for capability in capabilities]
    peers = SingleRank(devices[0])
    peers.devices = devices
    assert precision_for(config, peers) == choose(config, devices).precision


@pytest.mark.parametrize("our_batches", [False, True])
def test_every_step_has_hvbenchs_tokens(our_batches):
    workload = Workload("transformer-tiny", SETTINGS)
    config = load_config(workload.preset, SETTINGS)
    ranks = (steps_of(config, open_dataset(config).splits["train"], rank, 2, our_batches) for rank in (0, 1))
    for number, shares in enumerate(itertools.islice(zip(*ranks, strict=True), 3)):
        labels = [arrays[-1] for share in shares for arrays in share.passes]
        assert sum((own != PAD).sum() for own in labels) == workload.work_in_step(number)
        assert len(labels) == (4 if our_batches else 2)


def output_of_a_job_on_loopback(command, environment, log_path):
    with log_path.open("w") as log, started(*command, env=environment, output=log) as job:
        exposure = exposure_of(job)
        assert job.wait() == 0, log_path.read_text()
    assert exposure.addresses == {"127.0.0.1"}
    return log_path.read_bytes()


def assert_learns(losses):
    assert len(losses) == 30
    assert losses[0] == pytest.approx(np.log(128), abs=1.5)
    assert losses[-1] < losses[0] - 0.5


@pytest.mark.parametrize(
    "peer",
    [
        Peer("plain_horovod", settings={"exchange.compression": "fp16"}),
        pytest.param(Peer("ddp", "bfloat16", ("--our-batches",), {"exchange.compression": "fp16"}), marks=needs_torch),
        pytest.param(
            Peer("ddp", flags=("--our-batches", "--compile-loss")), marks=[needs_torch, pytest.mark.exhaustive]
        ),
    ],
    ids=lambda peer: peer.name,
)
@pytest.mark.launch
def test_a_peers_script_learns_and_monitor_records_its_steps(tmp_path, peer):
    program = Workload("transformer-tiny", SETTINGS).peer(peer)
    monitored = python_module("hvbench", "monitor", "--run-dir", tmp_path / "run", "--", *program.command)
    output = output_of_a_job_on_loopback(monitored, program.environment, tmp_path / "log")
    assert_learns([float(line.split()[-1]) for line in output.splitlines() if re.match(program.step_line, line)])
    recorded = read_run(tmp_path / "run")
    assert (recorded.last.source, recorded.last.status) == ("monitor", "complete")
    assert recorded[tables.STEPS]["examples"].sum() == 30 * 2 * 80


@pytest.mark.launch
def test_a_peer_in_a_sweep_learns_and_records_what_monitor_cannot_see(tmp_path):
    # Under float16 the first steps overflow, and all ranks must skip them together.
    settings = SETTINGS | {"precision": "float16", "loss_scale.initial": 2**22}
    arguments = [
        "multi_worker",
        "transformer-tiny",
        "--run-dir",
        tmp_path / "run",
        "--our-batches",
        *assignments(settings),
    ]
    output_of_a_job_on_loopback(*local_launch(2, ["hvbench.baselines", *arguments]), tmp_path / "log")
    recorded = read_run(tmp_path / "run")
    launch = recorded.last
    assert (launch.status, launch.engine, launch.precision) == ("complete", "multi_worker", "float16")
    assert launch.data.synthetic
    steps = recorded[tables.STEPS]
    assert steps["wait_s"].isna().all()
    assert steps["target_tokens"].sum() == sum(map(Workload("transformer-tiny", settings).work_in_step, range(30)))
    assert_learns(steps.loc[steps["rank"] == 0, "global_loss"].to_numpy())


@pytest.mark.parametrize("whole_steps", [False, True])
def test_a_race_counts_each_programs_work_and_runs_one_at_a_time(tmp_path, whole_steps):
    def program(name, work):
        script = '(while sleep 0.02; do echo >> "$1"; echo "$1" >> "$2"; done) & wait'
        command = ["sh", "-c", script, "sh", tmp_path / name, tmp_path / "order"]
        return warmed_up(Program(name, command, None, tmp_path / name, lambda _: work), tmp_path / f"{name}.log", 2)

    with program("first", 1e6) as first, program("second", 1.0) as second:
        result = race(first, second, steps=30, seconds=0, whole_steps=whole_steps, turn_s=0.3)
    assert result.low < result.ratio < result.high
    assert np.log10(result.ratio) == pytest.approx(6, abs=1)
    order = (tmp_path / "order").read_text().splitlines()
    assert len(list(itertools.groupby(order))) < len(order) / 2


def test_only_whole_lines_of_steps_count(tmp_path):
    output = tmp_path / "output"
    with started("sleep", 60) as process:
        running = Running(Program("sleeper", [], {}, None, lambda _: 1, rb"step \d"), process, output)
        output.write_text("Starting\nstep 1\nA warning in step 2\nst")
        assert running.steps_done() == 1
        with output.open("a") as file:
            file.write("ep 2\n")
        assert running.steps_done() == 2


def test_a_full_memory_stops_the_benchmark_and_its_program(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.speed.turns._SPARE_BYTES", psutil.virtual_memory().total + 1)
    before = psutil.Process().children()
    program = Program("sleeper", ["sleep", "60"], None, tmp_path / "steps", lambda _: 1)
    with pytest.raises(SystemExit, match="nearly full while sleeper ran"), warmed_up(program, tmp_path / "log", 1):
        pass
    assert psutil.Process().children() == before
