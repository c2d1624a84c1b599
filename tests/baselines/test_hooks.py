"""DDP's hooks and its validations, and what the baselines refuse."""

import sys

import pytest

from benchmarks.speed.programs import Peer, Workload, run_to_end
from benchmarks.speed.target_runs import arrival_of
from hvbench.baselines import why_no_baseline
from hvbench.baselines.validation import require_validation
from hvbench.config.load import load_config
from hvbench.errors import UserError
from hvbench.launch.commands import horovodrun, launch_environment
from hvbench.launch.loopback import loopback_variables
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import needs_torch, run
from tests.support.toy_data import MICRO_TRANSFORMER

POWER_SGD = {"exchange.compression": "power_sgd", "exchange.power_sgd_rank": 2}
LOCAL_STEPS = {"exchange.every_steps": 4}


@pytest.mark.parametrize(
    ("engine", "settings", "named"),
    [
        ("multi_worker", {"exchange.compression": "fp16"}, "multi_worker has no exchange.compression=fp16"),
        ("plain_horovod", POWER_SGD, "plain_horovod has no exchange.compression=power_sgd"),
        ("plain_horovod", LOCAL_STEPS, "plain_horovod takes no local steps"),
        ("ddp", LOCAL_STEPS | {"exchange.compression": "fp16"}, "local steps have no exchange.compression=fp16"),
    ],
)
def test_a_baseline_names_the_exchange_that_it_lacks(engine, settings, named):
    assert why_no_baseline(load_config("deep-mnist"), engine) is None
    assert named in why_no_baseline(load_config("deep-mnist", settings), engine)


def test_ranks_with_different_weights_are_not_validated():
    require_validation(load_config("deep-mnist", LOCAL_STEPS | {"eval.every_steps": 8}), "ddp")
    with pytest.raises(UserError, match="a multiple of exchange"):
        require_validation(load_config("deep-mnist", LOCAL_STEPS | {"eval.every_steps": 10}), "ddp")


_WHAT_THE_HOOKS_DO = """
import torch
from hvbench.baselines import torch_ddp
from hvbench.baselines.task import open_dataset, steps_of
from hvbench.config.load import load_config

networks = []
build = torch_ddp.build
torch_ddp.build = lambda config: networks.append(build(config)) or networks[-1]
group = torch_ddp._join_ranks(torch_ddp._claim_device(load_config("deep-mnist", {"threads": 1})))
torch_ddp._join_ranks = lambda device: group

def trained(settings):
    config = load_config("deep-mnist", {"steps": 8, "threads": 1, "precision": "float32", "batch.size": 8} | settings)
    trainer = torch_ddp.start(config)
    largest = max(networks[-1].parameters(), key=torch.numel)
    gradients = []
    torch.optim.Adam.zero_grad = lambda self: gradients.append(largest.grad[:64].clone()) or networks[-1].zero_grad()
    for step in steps_of(config, open_dataset(config).splits["train"], group.rank, 2, False):
        trainer.take_step(step)
        sums = group.all_gather([weights.sum().item() for weights in networks[-1].parameters()])
        yield sums[0] == sums[1], int(torch.linalg.matrix_rank(gradients[-1]))

power_sgd = list(trained({"exchange.compression": "power_sgd", "exchange.power_sgd_rank": 2}))
assert all(same for same, _ in power_sgd), power_sgd
assert [rank <= 2 for _, rank in power_sgd] == [False] * 2 + [True] * 6, power_sgd
local_steps = [same for same, _ in trained({"exchange.every_steps": 4})]
assert local_steps == [True] * 4 + [False] * 3 + [True], local_steps
print("Both hooks work")
"""


@needs_torch
@pytest.mark.launch
def test_power_sgd_lowers_the_gradients_rank_and_local_steps_meet_at_each_multiple(tmp_path):
    script = tmp_path / "hooks.py"
    script.write_text(_WHAT_THE_HOOKS_DO)
    launcher = horovodrun(["--gloo", "-np", "2"], [])[: -len([sys.executable, "-P", "-m"])]
    environment = launch_environment()
    result = run(*launcher, sys.executable, script, env=environment | loopback_variables(environment))
    assert result.stdout.count("Both hooks work") == 2


@needs_torch
@pytest.mark.launch
def test_ddp_ends_at_the_first_validation_that_meets_the_target(tmp_path):
    settings = MICRO_TRANSFORMER | {
        "batch.size": 40,
        "schedule.warmup_steps": 10,
        "schedule.learning_rate": 0.3,
        "optimizer.clip_norm": None,
        "steps": 200,
        "eval.every_steps": 4,
        "target.metric": "cross_entropy",
        "target.validation": 4.0,
    }
    workload = Workload("transformer-tiny", settings | LOCAL_STEPS)
    run_to_end(workload.validated_peer(tmp_path / "run", Peer("ddp"), None), tmp_path / "log")
    records = read_run(tmp_path / "run")
    assert (records.last.status, records.last.exchanges_every_steps) == ("complete", 4)
    scores = records[tables.EVALUATIONS]
    assert set(scores["examples"]) == {256}
    assert (scores["cross_entropy"] <= 4.0).tolist() == [False] * (len(scores) - 1) + [True]

    arrival = arrival_of(tmp_path / "run", workload)
    assert (arrival.has_reached, arrival.steps) == (True, 4 * len(scores))
    steps = records[tables.STEPS].query("rank == 0")
    assert arrival.training_s == pytest.approx(steps["step_s"].iloc[10:].sum())
    # No validation is inside a step.
    for validation in scores.itertuples():
        middle_s = validation.time_s + validation.duration_s / 2
        assert not ((steps["time_s"] < middle_s) & (middle_s < steps["time_s"] + steps["step_s"])).any()
    assert not arrival_of(tmp_path / "run", workload.changed({"target.validation": 0.1})).has_reached
