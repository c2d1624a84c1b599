"""Lists, tables of choices, times and costs, and the report."""

import json

import pytest

from tests.support.made_up_points import GRADIENT_BYTES, measured_rows, true_step_s, write_table
from tests.support.made_up_run import write_launch

SIZES = [(1, 1), (1, 4), (2, 8), (4, 16)]
HOSTILE = "<img src=x onerror=alert(1)>$a$|\x1b[31m"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = measured_rows(SIZES, link="10gbit", transport="tcp", gradient_bytes=GRADIENT_BYTES)
    return write_table(tmp_path_factory.mktemp("points") / "points.csv", rows)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_launch(tmp_path_factory.mktemp("run"), exchange_s=1.315, exchange_cpu_s=0.125, queue_bytes=900_000)


def sizes_of(document):
    return [(point["hosts"], point["ranks"]) for point in document["points"]]


def test_a_list_is_answered_in_its_order_and_fills_hosts_as_the_largest_point_does(cli, table):
    document = cli.json("predict", table, "--ranks", "32,2", "--ranks", 8)
    assert sizes_of(document) == [(8, 32), (1, 2), (2, 8)]
    assert [point["extrapolation"] for point in document["points"]] == [True, False, False]
    assert {(point["batch"], point["time_s"], point["cost"]) for point in document["points"]} == {(32, None, None)}


def test_lists_are_combined_without_the_sizes_that_cannot_be(cli, table):
    document = cli.json("predict", table, "--hosts", "1,4", "--ranks", "2,4")
    assert sizes_of(document) == [(1, 2), (1, 4), (4, 4)]
    assert any("more hosts than ranks" in text for text in document["assumptions"])


def test_without_a_choice_the_measured_setups_are_answered(cli, table):
    document = cli.json("predict", table)
    assert sizes_of(document) == SIZES
    assert [point["step_s"] for point in document["points"]] == pytest.approx(
        [true_step_s(*s) for s in SIZES], rel=0.05
    )


def test_one_choice_has_its_keys_at_the_top_too(cli, table):
    document = cli.json("predict", table, "--hosts", 8)
    assert document.items() >= document["points"][0].items()
    assert document["work_s"] + document["exchange_s"] == pytest.approx(document["step_s"])
    assert document["speedup"] == pytest.approx(2 * true_step_s(4, 16) / document["step_s"], rel=1e-4)
    assert document["scaling_efficiency"] == pytest.approx(true_step_s(1, 1) / document["step_s"], rel=0.03)


def test_a_list_for_a_run_gives_what_each_value_gives_alone(cli, run):
    points = cli.json("predict", run, "--ranks", "2,8", "--link", "1gbit,10gbit")["points"]
    assert points[3] == cli.json("predict", run, "--ranks", 8, "--link", "10gbit")["points"][0]
    assert points[2]["step_s"] == pytest.approx(1 + 1.315 * 1.75 / 1.5, rel=0.01)


def test_the_rows_of_a_table_carry_their_own_figures_and_options_fill_the_rest(cli, table, tmp_path):
    rows = [
        {"name": "fast", "hosts": 4, "ranks": 16, "link": "100gbit", "transport": "rdma", "price_per_host_hour": 9},
        {"name": "plain", "hosts": 4},
        {"name": "half", "ranks": 16, "gradient_bytes": GRADIENT_BYTES // 2},
        {"name": "large", "ranks": 16, "batch": 128},
    ]
    asked = write_table(tmp_path / "asked.csv", rows)
    fast, plain, half, large = cli.json("predict", table, "--at", asked, "--steps", 3600, "--price", 2)["points"]
    assert [point["name"] for point in (fast, plain, half, large)] == ["fast", "plain", "half", "large"]
    assert fast["step_s"] < half["step_s"] < plain["step_s"] < large["step_s"]
    assert (fast["cost"], plain["cost"]) == pytest.approx((4 * 9 * fast["step_s"], 4 * 2 * plain["step_s"]))
    links = [point["link_bits_per_s"] for point in cli.json("predict", table, "--at", asked, "--link", "1g")["points"]]
    assert links == [100e9, 1e9, 1e9, 1e9]


def test_time_and_cost_follow_from_the_examples_and_the_beaten_choice_has_no_mark(cli, table):
    document = cli.json("predict", table, "--hosts", "1,2,4", "--examples", "1.28M", "--price", 3)
    one, two, four = document["points"]
    assert (four["steps"], four["time_s"]) == pytest.approx((2500, 2500 * four["step_s"]))
    assert four["cost"] == pytest.approx(4 * 3 * four["time_s"] / 3600)
    assert four["cost_low"] < four["cost"] < four["cost_high"]
    assert one["cost"] < two["cost"]
    assert [point["unbeaten"] for point in document["points"]] == [True, two["time_s"] < one["time_s"], True]
    assert any("larger global batch may need more examples" in text for text in document["assumptions"])


def test_of_equal_sizes_only_the_cheaper_is_marked_and_one_without_a_price_is_not_judged(cli, table, tmp_path):
    rows = [{"hosts": 2, "price_per_host_hour": price} for price in (5, 4, "", 4)]
    points = cli.json("predict", table, "--at", write_table(tmp_path / "a.csv", rows), "--steps", "10k")["points"]
    assert [point["unbeaten"] for point in points] == [False, True, None, True]
    assert (points[2]["cost"], points[2]["time_s"]) == (None, pytest.approx(10_000 * points[2]["step_s"]))


def test_the_price_of_the_measured_hosts_holds_for_choices_like_them(cli, tmp_path):
    rows = measured_rows(SIZES, link="10gbit", price_per_host_hour=2) + measured_rows(
        SIZES[2:], link="25gbit", price_per_host_hour=3
    )
    flags = ("--hosts", 8, "--link", "10gbit,25gbit,40gbit", "--steps", 10)
    points = cli.json("predict", write_table(tmp_path / "a.csv", rows), *flags)["points"]
    assert [point["price_per_host_hour"] for point in points] == [2, 3, None]


def test_the_time_to_finish_counts_a_runs_saves(cli, tmp_path):
    document = cli.json("predict", write_launch(tmp_path, pause_every=10), "--examples", 200_000)
    assert document["pause_s"] > 0.2
    assert document["time_s"] == pytest.approx(1000 * (document["step_s"] + document["pause_s"]))


def test_the_report_has_the_curves_and_keeps_names_as_text(cli, table, tmp_path):
    rows = [{"name": HOSTILE, "hosts": hosts, "price_per_host_hour": 1} for hosts in (1, 2, 8)]
    command = (
        "predict",
        table,
        "--at",
        write_table(tmp_path / "a.csv", rows),
        "--examples",
        "1M",
        "-o",
        tmp_path / "o",
    )
    printed = cli.text(*command)
    assert "The cheapest is" in printed
    assert "\x1b" not in printed
    assert {file.name for file in tmp_path.glob("o/*/*.svg")} == {"step.svg", "speed.svg", "time-and-cost.svg"}
    assert "<img src=x" not in (tmp_path / "o/report.html").read_text()
    assert len(json.loads((tmp_path / "o/report.json").read_text())["points"]) == 3
    (tmp_path / "o/report.md").write_text("my notes")
    assert "--force" in cli.error(*command)


def test_a_report_never_goes_into_a_run_or_over_a_file(cli, table, run):
    assert "report of its own" in cli.error("predict", table, "-o", run)
    assert "is not a folder" in cli.error("predict", table, "-o", table, "--force")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ranks", "2,x"], "not a whole number"),
        (["--ranks", "0"], "from 1 to 1,024"),
        (["--batch", "1,024"], "Write 1024"),
        (["--hosts", ","], "needs a value"),
        (["--transport", "udp"], "neither tcp nor rdma"),
        (["--hosts", 4, "--ranks", "1,2"], "needs a rank"),
        (["--steps", 5, "--examples", 5], "not both"),
        (["--steps", "many"], "not a count"),
        (["--price", 3], "needs --steps"),
        (["--price", "nan", "--steps", 1], "not the price of an hour"),
        (["--at", "a.csv", "--ranks", 2], "cannot go with"),
        (["--at", "nowhere.csv"], "does not exist"),
        (["--without", "input"], "single run"),
        (["--only", "engine=ddp"], "names no KEY"),
        (["--ranks", ",".join(["1"] * 101), "--batch", ",".join(["1"] * 100)], "limit is 10,000"),
    ],
)
def test_mistakes(cli, table, flags, message):
    assert message in cli.error("predict", table, *flags)
