"""How the speed benchmark keeps, judges and shows its results."""

import pytest

from benchmarks.speed.__main__ import PARTS, main, run_part
from benchmarks.speed.page import page_text
from benchmarks.speed.part import Findings, Options, Part
from benchmarks.speed.parts import hosts
from benchmarks.speed.parts.to_target import Contender, entrants, outcomes_of
from benchmarks.speed.store import Store, current_commit
from benchmarks.speed.target_runs import Arrival
from benchmarks.speed.targets import Estimate, at_least, at_most, ratio_of
from hvbench.errors import UserError

OPTIONS = Options(multi30k=None, mnist=None, steps=2, seeds=3, power_sgd_rank=4, every_steps=10)


def test_a_target_is_met_only_by_its_whole_interval():
    ratio = ratio_of([2.0, 2.2, 4.84], [1.0, 1.0, 2.0])
    assert f"{ratio}" == "2.20 (1.74 to 2.79)"
    assert [at_least(ratio, least).met for least in (1.7, 2.0, 2.3)] == ["yes", "not shown", "**no**"]
    assert [at_most(ratio, most).met for most in (2.8, 2.3, 2.0)] == ["yes", "not shown", "**no**"]


def test_a_part_goes_on_where_it_was_and_the_page_says_what_has_not_run(tmp_path):
    ratios = [Estimate(3, 2.5, 3.5)]

    def measure(store, _):
        first = store.kept("first", Estimate, ratios.pop)
        second = store.kept("second", Estimate, ratios.pop)
        return Findings("## Its section", {"Fast": at_least(first, 2), "Faster": at_least(second, 2)})

    part = Part("made-up", ("Fast", "Faster"), measure, lambda options: f"{options.steps} steps")
    with pytest.raises(IndexError):
        run_part(part, tmp_path, OPTIONS, again=False)
    assert "| Fast | not measured |  |" in page_text(tmp_path, [part])

    ratios.append(Estimate(1, 0.5, 1.5))
    assert not run_part(part, tmp_path, OPTIONS, again=False).meets_its_targets
    page = page_text(tmp_path, [part, *PARTS])
    assert "| Fast | 3.00 (2.50 to 3.50) | yes |\n| Faster | 1.00 (0.50 to 1.50) | **no** |" in page
    assert f"| 2 steps | {current_commit()} |" in page
    assert page.count("not measured") == sum(len(other.targets) + 1 for other in PARTS)


def test_measurements_under_other_conditions_are_not_mixed(tmp_path):
    store = Store(tmp_path)
    store.claim("real data", again=False)
    store.kept("speed", float, lambda: 1.0)
    with pytest.raises(UserError, match="holds measurements of real data"):
        store.claim("synthetic data", again=False)
    store.claim("synthetic data", again=True)
    assert store.kept("speed", float, lambda: 2.0) == 2.0


def test_again_deletes_no_folder_of_somebody_elses(tmp_path):
    (tmp_path / "train-images").touch()
    with pytest.raises(UserError, match="not this benchmark's"):
        Store(tmp_path).claim("real data", again=True)
    assert (tmp_path / "train-images").exists()


def test_a_part_that_was_asked_for_says_what_it_lacks(tmp_path):
    with pytest.raises(UserError, match="Give --multi30k"):
        main(tmp_path, ["to-target"], OPTIONS, again=False)


def test_after_the_first_seed_ddp_goes_on_with_the_hook_that_reached_the_target_soonest():
    exact = Contender(True, "exact", {}, [Arrival(True, 300, 500)])
    slow = Contender(False, "fp16", {}, [Arrival(True, 300, 400)])
    fast = Contender(False, "PowerSGD", {}, [Arrival(True, 300, 300)])
    never_there = Contender(False, "post-local SGD", {}, [Arrival(False, 600, 100)])
    contenders = [exact, slow, fast, never_there]
    assert entrants(contenders, seed=1) == contenders
    assert entrants(contenders, seed=2) == [fast, exact]


def test_the_time_to_target_is_held_against_the_best_hook_and_a_miss_is_never_a_win():
    def contender(is_ours, exchange, times_s, bleus=(), has_reached=True):
        return Contender(is_ours, exchange, {}, [Arrival(has_reached, 300, time_s) for time_s in times_s], list(bleus))

    outcomes = outcomes_of(
        [
            contender(True, "exact", [300, 310, 290], [30, 31, 32]),
            contender(True, "PowerSGD", [100, 104, 97], [29.9, 30.8, 31.7]),
            contender(True, "local steps", [50, 50, 50], [20, 21, 22.5], has_reached=False),
            contender(False, "fp16", [400, 400, 400]),
            contender(False, "post-local SGD", [90, 105, 120]),
        ]
    )
    assert [outcome.met for outcome in outcomes.values()] == ["yes", "not shown", "yes", "**no**", "**no**", "**no**"]
    assert "against post-local SGD" in list(outcomes.values())[1].measured


def test_the_study_of_hosts_is_a_valid_sweep(cli):
    commands = cli.text("sweep", hosts.SWEEP, "--dry-run")
    assert "exchange.factors=false" in commands
    assert "a:1,b:1,c:1,d:1" in commands
