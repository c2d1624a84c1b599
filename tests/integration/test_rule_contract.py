"""What every update rule must do, in the real loop."""

import pytest

from hvbench.optim.rules import RULES
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import sets
from tests.support.toy_data import NO_RACE

RATES = {"sgd": 0.5, "heavy_ball": 0.2, "nesterov": 0.2, "lamb": 0.05, "muon": 0.05, "schedule_free_adamw": 0.03}
RATES["shampoo"] = 0.001  # Faster, the loss would reach rounding error, which its unit-norm gradient blows up.
SHAMPOO = {"optimizer.block_size": 64, "optimizer.graft_steps": 5, "optimizer.root_every_steps": 4}
STEPS = 40


@pytest.fixture(scope="module")
def runs(toy_digits, tmp_path_factory, one_rank, two_ranks):
    def arguments(rule, ranks, steps=STEPS):
        own = {"optimizer.name": rule, "schedule.learning_rate": RATES.get(rule, 0.01), "batch.size": 32 // ranks}
        shared = {"model.hidden": 24, "precision": "float32", "eval.every_steps": 7, "monitor.enabled": "false"}
        settings = sets(own, shared, NO_RACE, SHAMPOO if rule == "shampoo" else {})
        return ["mnist-mlp", "--data", toy_digits, "--steps", steps, *settings]

    folder = tmp_path_factory.mktemp("rules")
    one_rank.train_all(folder, [(f"{rule}-alone", arguments(rule, 1)) for rule in RULES])
    on_two = [(f"{rule}-whole", arguments(rule, 2)) for rule in RULES]
    on_two += [(f"{rule}-resumed", arguments(rule, 2, steps=18)) for rule in RULES]
    on_two += [(f"{rule}-resumed", ["mnist-mlp", "--resume", "--steps", STEPS]) for rule in RULES]
    two_ranks.train_all(folder, on_two)
    return folder


@pytest.mark.parametrize("rule", RULES)
class TestEveryRule:
    def test_it_learns(self, runs, rule):
        scores = read_run(runs / f"{rule}-alone")[tables.EVALUATIONS].query("split == 'validation'")
        assert scores["loss"].iloc[-1] < 0.7 * scores["loss"].iloc[0]
        assert scores["accuracy"].iloc[-1] > 0.9

    def test_its_state_survives_save_and_resume(self, runs, rule, cli):
        assert read_run(runs / f"{rule}-resumed").last.start_step == 18
        assert cli.json("checkpoint", "diff", runs / f"{rule}-whole", runs / f"{rule}-resumed", "--all")["identical"]

    def test_two_ranks_equal_one(self, runs, rule, cli):
        difference = cli.json("checkpoint", "diff", runs / f"{rule}-alone", runs / f"{rule}-whole")
        assert difference["max_abs_difference"] < 1e-3
        alone, shared = (
            read_run(runs / f"{rule}-{name}")[tables.STEPS].query("rank == 0") for name in ("alone", "whole")
        )
        assert shared["global_loss"].tolist() == pytest.approx(alone["global_loss"].tolist(), rel=1e-4)


def test_sam_accounts_for_both_of_its_gradients(runs):
    sam, adamw = (read_run(runs / f"{rule}-whole")[tables.STEPS].iloc[-1] for rule in ("sam", "adamw"))
    assert [sam[key] / adamw[key] for key in ("exchanged_bytes", "flops", "examples")] == [2, 2, 1]


def test_schedule_frees_checkpoint_holds_the_weights_that_were_evaluated(runs, one_rank):
    path = runs / "schedule_free_adamw-alone"
    recorded = read_run(path)[tables.EVALUATIONS].query("split == 'validation'")["loss"].iloc[-1]
    assert one_rank.json("evaluate", path)["validation"]["loss"] == pytest.approx(recorded)
