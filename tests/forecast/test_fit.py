"""What the fit makes of few and of many points, and of several kinds of source."""

import statistics

import pytest

from benchmarks.clusters import scaling
from tests.importers.logs import BY_FORMAT
from tests.support.made_up_points import GRADIENT_BYTES, measured_rows, true_step_s, write_table
from tests.support.made_up_run import write_launch
from tests.support.made_up_sweep import made_up_sweep

SMALL_SIZES = [(hosts, hosts * per_host) for hosts in (1, 2, 3, 4) for per_host in (1, 4)]
KNOWN = {"link": "10gbit", "gradient_bytes": GRADIENT_BYTES}


@pytest.fixture
def predict(cli, tmp_path):
    return lambda rows, *flags: cli.json("predict", write_table(tmp_path / "points.csv", rows), *flags)


def width(point):
    return point["high_s"] / point["low_s"]


def holds(point, step_s):
    return point["low_s"] <= step_s <= point["high_s"]


def test_larger_sizes_and_other_batches_are_predicted_from_small_noisy_ones(predict):
    points = predict(measured_rows(SMALL_SIZES, (16, 64), noise=0.02), "--hosts", "8,16", "--batch", "16,32,128")[
        "points"
    ]
    for point in points:
        step_s = true_step_s(point["hosts"], point["ranks"], point["batch"])
        assert point["step_s"] == pytest.approx(step_s, rel=0.15)
        assert holds(point, step_s)
        assert width(point) < 1.8


def test_each_point_more_narrows_a_range_that_holds_the_truth(predict):
    sizes = [(1, 4), (2, 8), (4, 16)]
    points = [predict(measured_rows(sizes[:count]), "--hosts", 8) for count in (1, 2, 3)]
    assert all(holds(point, true_step_s(8, 32)) for point in points)
    assert width(points[0]) > 2 > width(points[1]) > width(points[2])
    assert any("One step time" in text for text in points[0]["assumptions"])
    assert any("Only two hosts" in text for text in points[1]["assumptions"])


def test_the_measurement_that_is_advised_does_narrow_the_range(predict):
    rows = measured_rows([(1, 1), (1, 4)])
    before = predict(rows, "--hosts", 16)
    advised = before["next_measurement"]
    assert 1 < advised["hosts"] < 16
    after = predict(rows + measured_rows([(advised["hosts"], advised["ranks"])]), "--hosts", 16)
    assert advised["narrowing"] > 0.5
    assert width(after) < width(before) ** 0.5


def test_for_another_batch_the_advice_is_to_try_it_on_what_is_at_hand(predict):
    advised = predict(measured_rows(SMALL_SIZES), "--hosts", 4, "--batch", 256)["next_measurement"]
    assert (advised["batch"], advised["at_hand"]) == (256, None)


def test_the_answer_depends_neither_on_the_rows_order_nor_on_the_other_choices(predict):
    rows = measured_rows(SMALL_SIZES, noise=0.03)
    assert predict(rows, "--hosts", "8,5")["points"][0] == predict(rows[::-1], "--hosts", "8")["points"][0]


def test_a_faster_link_is_predicted_from_the_measured_one(predict):
    point = predict(measured_rows(SMALL_SIZES, **KNOWN), "--link", "25gbit")
    assert holds(point, true_step_s(4, 16, link="25gbit"))
    assert point["step_s"] == pytest.approx(true_step_s(4, 16, link="25gbit"), rel=0.2)


def test_another_link_is_called_a_guess_if_the_measured_one_is_not_known(predict):
    point = predict(measured_rows(SMALL_SIZES), "--link", "25gbit")
    assert any("rate of the measured link is not known" in text for text in point["assumptions"])


def test_each_transport_has_constants_of_its_own(predict):
    fast = {"link": "100gbit", "gradient_bytes": GRADIENT_BYTES}
    steps_s = {"tcp": 0.9, "rdma": 0.42}
    rows = measured_rows([(1, 1), (1, 4)])
    rows += [{"hosts": 4, "ranks": 16, **fast, "transport": name, "step_s": steps_s[name]} for name in steps_s]
    tcp, rdma = predict(rows, "--hosts", 4, "--transport", "tcp,rdma")["points"]
    assert (tcp["step_s"], rdma["step_s"]) == pytest.approx((0.9, 0.42), rel=0.05)


def test_a_transport_that_was_not_measured_keeps_the_size_and_link_of_the_one_that_was(predict):
    rows = measured_rows([(1, 4)]) + measured_rows([(2, 8)], **KNOWN, transport="rdma")
    point = predict(rows, "--transport", "tcp")
    assert (point["hosts"], point["link_bits_per_s"], point["transport"]) == (2, 10e9, "tcp")
    assert any("transport that was not measured" in text for text in point["assumptions"])


def test_a_run_whose_hosts_are_not_known_can_only_stand_alone(cli, tmp_path):
    run = write_launch(tmp_path / "a", sampled=False, facts=lambda launch: setattr(launch, "hosts_known", False))
    assert cli.json("predict", run, "--accumulation", 2)["step_s"] == pytest.approx(2.1)
    assert "--hosts" in cli.error("predict", run, write_launch(tmp_path / "b", sampled=False))


def test_a_point_in_milliseconds_is_named_and_does_not_spoil_the_others(predict):
    rows = measured_rows(SMALL_SIZES, (16, 32, 64), noise=0.02)
    rows[20]["step_s"] *= 1000
    document = predict(rows, "--hosts", 8, "--batch", 32)
    assert [misfit["line"] for misfit in document["misfits"]] == [22]
    assert document["step_s"] == pytest.approx(true_step_s(8, 32), rel=0.13)
    assert "line 22" in document["assumptions"][0]


@pytest.mark.exhaustive
def test_thousands_of_points(predict):
    sizes = [(hosts, hosts * per_host) for hosts in range(1, 31) for per_host in (1, 2, 4, 8)]
    document = predict(measured_rows(sizes, range(8, 208, 5), noise=0.03), "--hosts", 32, "--batch", 50)
    assert document["measured_points"] == 4800
    assert document["step_s"] == pytest.approx(true_step_s(32, 256, 50), rel=0.06)


def test_runs_and_a_table_are_fitted_together(cli, tmp_path):
    alone = write_launch(tmp_path / "alone", hosts=["a"], compute_s=(1.0,), exchange_s=0.0)
    capped = write_launch(tmp_path / "capped", exchange_s=1.315, exchange_cpu_s=0.125, queue_bytes=900_000)
    fitted = cli.json("predict", alone, capped, "--link", "1gbit,500mbit,100gbit")
    by_itself = cli.json("predict", capped, "--link", "1gbit,500mbit,100gbit")
    assert [p["step_s"] for p in fitted["points"]] == pytest.approx(
        [p["step_s"] for p in by_itself["points"]], rel=0.05
    )

    table = write_table(tmp_path / "more.csv", [{"hosts": 8, "ranks": 16, "link": "1gbit", "step_s": 3.4}])
    document = cli.json("predict", alone, capped, table, "--hosts", 8)
    assert (document["measured_points"], document["batch"]) == (3, 50)
    assert document["step_s"] == pytest.approx(3.4, rel=0.08)


def test_runs_of_different_jobs_are_refused_until_one_is_chosen(cli, tmp_path):
    small = write_launch(tmp_path / "small", sampled=False, facts=lambda launch: setattr(launch, "parameters", 7))
    large = write_launch(tmp_path / "large", sampled=False, compute_s=(3.0,) * 4)
    assert "--only parameters=7" in cli.error("predict", small, large)
    assert cli.json("predict", small, large, "--only", "parameters=7")["step_s"] == pytest.approx(1.1, rel=0.03)


def test_a_sweep_is_a_source_and_its_curve_is_the_same_fit(cli, tmp_path):
    exchange_s = {1: 0.0, 2: 0.1, 4: 0.15, 8: 0.3}
    sweep = made_up_sweep(tmp_path / "sweep", {"ranks": [1, 2, 4, 8]}, lambda point: exchange_s[point.ranks])
    document = cli.json("predict", sweep, "--ranks", "1,2,4,8,16")
    *measured, larger = (point["step_s"] for point in document["points"])
    assert document["measured_points"] == 12
    assert measured == pytest.approx([1 + seconds for seconds in exchange_s.values()], rel=0.03)
    assert 1.3 < larger < 1.6
    curve = cli.json("report", sweep)["studies"][0]["series"][0]["prediction"]["fitted"]
    for end, key in (("low", "low_s"), ("likely", "step_s"), ("high", "high_s")):
        steps_s = [point[end]["run_time_s"] / 100 for point in curve]
        assert steps_s == pytest.approx([point[key] for point in document["points"]], rel=1e-3)


def imported(cli, folder, *options):
    folder.mkdir()
    (folder / "job.log").write_text(BY_FORMAT["openseq2seq"])
    job = ("--ranks", 8, "--hosts", 2, "--parameters", "100M", "--link", "10gbit", "--step-time", 0.9)
    cli.text("import", folder / "job.log", "--run-dir", folder / "run", *job, *options)
    return folder / "run"


def test_an_import_without_phases_is_a_source_and_its_step_on_one_host_is_a_second_point(cli, tmp_path):
    choice = ("--link", "100gbit", "--transport", "rdma")
    alone = cli.json("predict", imported(cli, tmp_path / "a"), *choice)
    with_baseline = cli.json("predict", imported(cli, tmp_path / "b", "--baseline-step-time", 0.4), *choice)
    assert (alone["measured_points"], with_baseline["measured_points"]) == (1, 2)
    assert with_baseline["step_s"] == pytest.approx(0.41, rel=0.08)
    assert holds(alone, 0.41)
    assert width(with_baseline) < width(alone)


def test_a_table_without_batches_cannot_count_examples_unless_the_choices_give_the_batch(cli, tmp_path):
    table = write_table(tmp_path / "a.csv", [{"hosts": 1, "ranks": 2, "step_s": 0.5}])
    assert "needs the batch" in cli.error("predict", table, "--examples", 100)
    assert "is not known" in cli.error("predict", table, "--batch", "8,16")
    assert cli.json("predict", table, "--examples", 160, "--batch", 8)["time_s"] == pytest.approx(5, rel=0.02)


def test_a_point_without_a_batch_among_several_batches_is_refused(cli, tmp_path):
    rows = [*measured_rows([(1, 1)], (8, 16)), {"hosts": 1, "ranks": 2, "step_s": 1}]
    assert "line 4 has no batch" in cli.error("predict", write_table(tmp_path / "a.csv", rows))


def test_the_published_tables_meet_their_targets(shared, tmp_path):
    checks = [scaling.check(path, tmp_path) for path in sorted((shared / "samples/scaling").glob("*.csv"))]
    of_t4 = [check for check in checks if check.name.startswith("t4")]
    assert (len(of_t4), len(checks)) == (3, 5)
    assert statistics.fmean(check.median_error for check in of_t4) <= 0.1
    assert all(check.held_share >= 0.8 and check.median_width < 1.5 for check in of_t4)
    assert all(check.median_error <= 0.1 for check in checks if check not in of_t4)
