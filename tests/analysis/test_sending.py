"""Factors, PowerSGD and local steps in reports and predictions, on runs whose right answers are known."""

import contextlib
import shlex

import pytest

from hvbench.analysis.model.sending import RuledOut, Sending
from hvbench.config.load import flatten, load_config, parse_assignments
from hvbench.errors import UserError
from hvbench.rundir.manifest import HostFacts, Launch, ProgramFacts
from hvbench.rundir.matrices import Matrix
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import report_of, write_launch

# Four ranks with 50 examples each, 1 s of work, and 100 MB of gradients, of which one matrix has 96 MB.
MATRIX = Matrix(name="dense", rows=6000, columns=4000, factor_bytes=40_000)
FACTOR_BYTES = 4e6 + 200 * 40_000 / 2
POWER_SGD_BYTES = 4e6 + 4 * 16 * 10_000
# On 1 Gbit/s, 100 MB take 1.315 s with their copying.
S_PER_BYTE = 1.315 / 100e6


def capped(size_bytes=100e6, **settings):
    """A run whose link is full, and that exchanges this many bytes."""
    return {
        "exchange_s": S_PER_BYTE * size_bytes,
        "exchange_cpu_s": 0.125 * size_bytes / 100e6,
        "link_bits_per_s": 1e9,
        "exchanged_bytes": int(size_bytes),
        "sent_bytes_per_step": int(1.5 * size_bytes),
    } | settings


def launched(config=(), as_factors=False, matrices=True, **facts):
    def edit(launch):
        launch.matrices = [MATRIX.model_copy(update={"as_factors": as_factors})] if matrices else []
        launch.config.update(config)
        for name, value in facts.items():
            setattr(launch, name, value)

    return edit


def users_program(parallelism, **facts):
    program = ProgramFacts(framework="pytorch", parallelism=parallelism)
    return launched(matrices=False, source="monitor", program=program, **facts)


RUNS = {
    "whole": capped(facts=launched({"exchange.factors": False})),
    "factors": capped(FACTOR_BYTES, facts=launched(as_factors=True)),
    "alone": {"hosts": ["a"], "compute_s": (1.0,), "exchange_s": 0.0, "exchanged_bytes": 0, "facts": launched()},
    "power_sgd": capped(POWER_SGD_BYTES, facts=launched(power_sgd_rank=16)),
    # Each exchange takes 13 s, which is far longer than the steps between two of them.
    "local": capped(
        exchange_s=12.79,
        link_bits_per_s=10e9,
        queue_bytes=900_000,
        compute_s=(0.1,) * 4,
        every_steps=50,
        steps=437,
        meeting_s=0.002,
        facts=launched({"exchange.factors": False}),
    ),
    "muon": capped(FACTOR_BYTES + 48e6, facts=launched({"optimizer.name": "muon"}, as_factors=True)),
    "sam": capped(2 * FACTOR_BYTES, facts=launched({"optimizer.name": "sam"}, as_factors=True)),
    "ddp": capped(facts=users_program("ddp")),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {name: write_launch(tmp_path_factory.mktemp(name), **settings) for name, settings in RUNS.items()}


def remedies_of(path):
    return report_of(read_run(path))["bottleneck"]["remedies"]


@pytest.mark.parametrize(
    ("run", "flags", "size_bytes"),
    [
        ("whole", [], 100e6),
        ("whole", ["--factors"], FACTOR_BYTES),
        ("whole", ["--compression", "power_sgd"], POWER_SGD_BYTES),
        ("whole", ["--power-sgd-rank", 64], 4e6 + 4 * 64 * 10_000),
        ("whole", ["--every-steps", 10], 10e6),
        ("factors", [], FACTOR_BYTES),
        ("factors", ["--no-factors"], 100e6),
        ("factors", ["--accumulation", 3, "--batch", 25], 4e6 + 300 * 40_000 / 2),
        ("factors", ["--batch", 25], 4e6 + 100 * 40_000 / 2),
        ("factors", ["--batch", 200], 100e6),
        ("alone", ["--ranks", 4, "--hosts", 2, "--link", "1gbit"], FACTOR_BYTES),
        ("power_sgd", [], POWER_SGD_BYTES),
        ("power_sgd", ["--compression", "none"], FACTOR_BYTES),
        ("power_sgd", ["--compression", "none", "--no-factors"], 100e6),
        ("muon", ["--no-factors"], 148e6),
        ("muon", ["--compression", "power_sgd"], POWER_SGD_BYTES),
        ("sam", ["--no-factors"], 200e6),
        ("sam", ["--every-steps", 10], 10e6),
        ("ddp", ["--compression", "power_sgd"], 5e6),
    ],
)
def test_the_exchange_is_that_of_the_bytes_that_would_be_sent(cli, runs, run, flags, size_bytes):
    predicted = cli.json("predict", runs[run], *flags)
    assert predicted["exchanged_bytes"] == pytest.approx(size_bytes)
    assert predicted["exchange_s"] == pytest.approx(S_PER_BYTE * size_bytes, rel=0.05)
    assert predicted["low_s"] < predicted["step_s"] < predicted["high_s"]
    assert predicted["gradient_bytes"] == (200e6 if run == "sam" else 100e6)


def test_float16_halves_all_but_the_factors(cli, runs):
    predicted = cli.json("predict", runs["factors"], "--compression", "fp16", "--batch", 25)
    assert predicted["exchanged_bytes"] == pytest.approx(2e6 + 100 * 40_000 / 2)


def test_float16_halves_the_moves_of_local_steps_and_costs_a_tenth_of_its_conversions(cli, runs):
    every_step = cli.json("predict", runs["whole"], "--compression", "fp16")
    local = cli.json("predict", runs["whole"], "--compression", "fp16", "--every-steps", 10)
    assert local["exchanged_bytes"] == pytest.approx(5e6)
    assert local["exchange_s"] == pytest.approx(every_step["exchange_s"] / 10, rel=0.05)


def test_factors_give_way_to_whole_matrices_as_the_ranks_grow(cli, runs):
    few, many = cli.json("predict", runs["factors"], "--ranks", "6,64")["points"]
    assert (few["exchanged_bytes"], many["exchanged_bytes"]) == pytest.approx((4e6 + 300 * 20_000, 100e6))
    assert many["exchange_s"] == pytest.approx(1.315 * (63 / 64) / (3 / 4), rel=0.05)


def test_the_arithmetic_of_a_way_is_added_and_taken_away(cli, runs):
    assert cli.json("predict", runs["whole"], "--compression", "power_sgd")["work_s"] > 1.05
    assert cli.json("predict", runs["power_sgd"], "--compression", "none", "--no-factors")["work_s"] < 0.95


def test_a_fit_to_several_runs_follows_the_way_of_sending(cli, runs):
    sources = (runs["whole"], runs["alone"])
    whole = cli.json("predict", *sources, "--ranks", 4)
    local = cli.json("predict", *sources, "--ranks", 4, "--every-steps", 10)
    assert whole["step_s"] == pytest.approx(2.315, rel=0.05)
    assert local["low_s"] < 1.14 < local["high_s"] < 1.5
    assert "changes the mathematics" in " ".join(local["assumptions"])


def test_local_steps_are_judged_by_whole_rounds(runs):
    report = report_of(read_run(runs["local"]))
    assert report["step_time"]["mean_s"] == pytest.approx(0.102 + 12.79 / 50)
    assert report["network"]["gradient_bytes"] == pytest.approx(2e6)
    assert report["network"]["exchange_bytes_per_s"] == pytest.approx(150e6 / 12.79, rel=0.02)
    assert report["network"]["reconciliation"] == "matches"
    assert (report["bottleneck"]["cause"], report["bottleneck"]["reason"]) == ("link", "rate")
    assert "100 MB of weights every 50 steps" in report["bottleneck"]["evidence"]
    assert report["slowdowns"] == report["alerts"] == report["bottleneck"]["others"] == []


@pytest.mark.parametrize(("every_steps", "step_s"), [(1, 0.1 + 12.79), (200, 0.102 + 12.79 / 200)])
def test_the_meetings_of_local_steps_do_not_grow_with_the_bytes(cli, runs, every_steps, step_s):
    assert cli.json("predict", runs["local"], "--every-steps", every_steps)["step_s"] == pytest.approx(step_s, rel=0.02)


def test_a_full_link_is_found_when_the_meetings_take_as_long_as_the_exchanges(tmp_path):
    settings = capped(compute_s=(0.02,) * 4, every_steps=50, steps=300, meeting_s=0.025)
    report = report_of(read_run(write_launch(tmp_path, **settings)))
    assert (report["bottleneck"]["cause"], report["bottleneck"]["reason"]) == ("link", "rate")


@pytest.mark.parametrize(("latency_s", "is_full"), [(0.005, True), (0.2, False)])
def test_small_messages_fill_a_link_although_their_queue_has_pauses(tmp_path, latency_s, is_full):
    facts = launched(as_factors=True, allreduce_latency_s=latency_s)
    settings = capped(FACTOR_BYTES, exchange_s=0.7, link_bits_per_s=10e9, queue_bytes=300_000, queued_share=0.55)
    report = report_of(read_run(write_launch(tmp_path, **settings, facts=facts)))
    assert (report["bottleneck"]["cause"] == "link") is is_full


def test_far_more_bytes_on_a_link_that_was_not_filled_get_a_range_that_allows_for_a_cap(cli, tmp_path):
    settings = capped(FACTOR_BYTES, link_bits_per_s=100e9, exchange_cpu_s=0.1, facts=launched(as_factors=True))
    predicted = cli.json("predict", write_launch(tmp_path, **settings), "--no-factors")
    assert predicted["step_s"] < 1.5
    assert predicted["high_s"] > 2.315
    assert "Give --link" in " ".join(predicted["assumptions"])


def test_a_slowdown_among_local_steps_is_still_found(tmp_path):
    slow = (range(205, 255), {"compute_s": (0.2, 0.2, 1.0, 0.2)})
    settings = capped(compute_s=(0.2,) * 4, every_steps=10, steps=400, changed=slow)
    (slowdown,) = report_of(read_run(write_launch(tmp_path, **settings)))["slowdowns"]
    assert (slowdown["first_step"], slowdown["last_step"], slowdown["cause"]) == (205, 254, "straggler")


@pytest.mark.parametrize(("facts", "is_offered"), [(launched(), True), (users_program("ddp"), False)])
def test_local_steps_on_a_full_link_are_offered_fp16_where_they_have_it(tmp_path, facts, is_offered):
    settings = RUNS["local"] | {"facts": facts}
    remedies = remedies_of(write_launch(tmp_path, **settings))
    assert remedies
    halving = [remedy for remedy in remedies if "Halve the bytes" in remedy["change"]]
    assert len(halving) == is_offered
    for remedy in halving:
        assert "moves are rounded" in remedy["caveat"]
        assert remedy["speedup"] == pytest.approx((0.102 + 12.79 / 50) / (0.102 + 12.79 / 100), rel=0.05)


def test_too_few_local_steps_give_no_prediction(cli, tmp_path):
    run = write_launch(tmp_path, **capped(every_steps=100, meeting_s=0.002))
    assert report_of(read_run(run))["bottleneck"]["cause"] != "link"
    assert "whole round" in cli.error("predict", run, "--every-steps", 1)


def test_inexact_remedies_come_last_with_a_warning_and_a_command_that_train_takes(runs):
    remedies = remedies_of(runs["whole"])
    inexact = [remedy for remedy in remedies if "changes the mathematics" in remedy["caveat"]]
    assert inexact == remedies[-2:]
    assert inexact[0]["speedup"] > min(remedy["speedup"] for remedy in remedies[:-2])
    configs = []
    for remedy in remedies:
        words = shlex.split(remedy["command"])
        settings = parse_assignments([word.removeprefix("--set=") for word in words if word.startswith("--set=")])
        configs.append(load_config("deep-mnist", {"exchange.factors": False} | settings).exchange)
    assert any(config.factors for config in configs[:-2])
    assert {(config.compression, config.every_steps) for config in configs[-2:]} == {("power_sgd", 1), (None, 16)}


@pytest.mark.parametrize(
    ("facts", "power_sgd", "local_steps"),
    [
        (launched({"optimizer.name": "sam"}), False, True),
        (launched({"optimizer.name": "schedule_free_adamw"}), True, False),
        (launched({"optimizer.name": "submission"}), False, False),
        (launched({"model.name": "dlrm"}), False, False),
        (launched(engine="ddp"), False, False),
        (users_program("ddp"), True, True),
        (users_program("ddp", is_compressed=True), False, False),
        (users_program("fsdp"), False, False),
        (users_program("horovod"), False, False),
    ],
)
def test_a_way_is_offered_only_to_a_program_that_has_it(tmp_path, facts, power_sgd, local_steps):
    changes = " ".join(remedy["change"] for remedy in remedies_of(write_launch(tmp_path, **capped(facts=facts))))
    assert ("PowerSGD" in changes, "train by itself" in changes) == (power_sgd, local_steps)


@pytest.mark.parametrize("setting", [{"exchange.compression": "power_sgd"}, {"exchange.every_steps": 8}])
@pytest.mark.parametrize("rule", ["adam", "sam", "schedule_free_adamw", "muon", "shampoo"])
def test_the_model_rules_out_what_the_config_refuses(rule, setting):
    config = flatten(load_config("deep-mnist", {"optimizer.name": rule}).model_dump()) | setting
    launch = Launch(command=[], config=config, hosts=[HostFacts(name="a")], started_s=0.0)
    is_ruled_out = Sending.of(launch) in RuledOut.of(launch)
    with pytest.raises(UserError) if is_ruled_out else contextlib.nullcontext():
        load_config("deep-mnist", {"optimizer.name": rule} | setting)


def test_ddp_is_told_its_own_hooks_and_what_their_price_assumes(runs):
    by_hook = {
        hook: remedy
        for remedy in remedies_of(runs["ddp"])
        for hook in ("powerSGD_hook", "post_localSGD_hook")
        if hook in remedy["change"]
    }
    assert "5% of the bytes" in by_hook["powerSGD_hook"]["caveat"]
    assert "PeriodicModelAverager(period=16" in by_hook["post_localSGD_hook"]["change"]


def test_an_exchange_that_is_slow_on_a_link_with_room_gets_no_inexact_remedy(tmp_path):
    remedies = remedies_of(write_launch(tmp_path, exchange_s=1.3, queue_bytes=100, facts=launched()))
    assert remedies
    assert not any("mathematics" in remedy["caveat"] for remedy in remedies)


def test_ways_that_cannot_be_are_refused(cli, runs, tmp_path):
    assert "cannot go with" in cli.error("predict", runs["whole"], "--every-steps", 4, "--compression", "power_sgd")
    assert "uses DDP" in cli.error("predict", runs["ddp"], "--every-steps", 4, "--compression", "fp16")
    assert "cannot go with" in cli.error("predict", runs["whole"], "--power-sgd-rank", 4, "--compression", "none")
    sam = write_launch(tmp_path, facts=launched({"optimizer.name": "sam"}))
    assert "cannot use PowerSGD" in cli.error("predict", sam, "--compression", "power_sgd")
    assert "cannot use PowerSGD" in cli.error("predict", sam, runs["whole"], "--compression", "power_sgd")
