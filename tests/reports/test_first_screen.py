"""The report opens with the verdict, its cost, the best remedy and a picture of each rank's step."""

import json
import shlex
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from hvbench.analysis.measures.timing import Phases, RankTime
from hvbench.reports.outline import Headline, Outline, Remedy
from hvbench.reports.run.outline import run_outline
from hvbench.reports.run.step_picture import step_picture
from hvbench.reports.text import print_report
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.reader import read_run
from hvbench.rundir.scorings import Scoring, append_scorings
from tests.support.made_up_run import EPOCH_S, worded_report_of, write_launch

HOSTILE = "<img src=x onerror=alert(1)>|[x](y) $\\frac$ [red]\x1b[2J"
WAITING_GPU = {"utilization_pct": 100, "power_w": 43.0, "memory_used_bytes": 15 * 10**9}
FULL_LINK = {"gpu": WAITING_GPU, "compute_s": (0.4,) * 4, "exchange_s": 1.3, "link_bits_per_s": 1e9}
SLOW_INPUT = {"input_s": (0.0, 0.0, 0.6, 0.0)}


def outline_of(path, **settings):
    return run_outline(worded_report_of(read_run(write_launch(path, **settings))))


def seconds_by_part(chart, bar):
    return {part.label: round(seconds, 6) for part, seconds in zip(chart.parts, bar.lengths_s, strict=True)}


def picture_of(compute_s, ranks_at_fault):
    """Of ranks that compute for these times, eight on a host, and then exchange for 0.1 s."""
    step_s = max(compute_s) + 0.1
    ranks = [
        RankTime(rank, f"node-{rank // 8}", "gpu", 1, Phases(0.0, seconds, step_s - seconds, 0.0, 0.0))
        for rank, seconds in enumerate(compute_s)
    ]
    return step_picture(ranks, step_s=step_s, exchange_s=0.1, ranks_at_fault=ranks_at_fault)


def test_the_picture_tells_the_exchange_from_the_wait_for_the_rank_at_fault(tmp_path):
    chart = outline_of(tmp_path, **SLOW_INPUT).picture
    assert [bar.is_at_fault for bar in chart.bars] == [False, False, True, False]
    waiting, slow = (seconds_by_part(chart, bar) for bar in chart.bars[1:3])
    assert waiting == {"input": 0, "compute": 1.0, "waiting for a slower rank": 0.6, "exchange": 0.1}
    assert slow == {"input": 0.6, "compute": 1.0, "waiting for a slower rank": 0, "exchange": 0.1}


@pytest.mark.parametrize(
    ("ranks", "slow", "bars_at_fault"),
    [
        (1, [0], []),
        (8, [7], [("rank 7", "node-0")]),
        (9, [], []),
        (1024, [517, 900], [("rank 517", "node-64"), ("rank 900", "node-112")]),
        (1024, list(range(8, 16)), [("8 ranks", "node-1")]),
        (1024, list(range(1023)), [("1,023 ranks", "128 hosts")]),
    ],
)
def test_the_picture_has_few_bars_that_cover_every_rank_and_mark_those_at_fault(ranks, slow, bars_at_fault):
    chart = picture_of([2.0 if rank in slow else 1.0 for rank in range(ranks)], slow)
    assert len(chart.bars) <= 8
    assert [(bar.label, bar.note) for bar in chart.bars if bar.is_at_fault] == bars_at_fault
    first_words = [bar.label.split()[0].replace(",", "") for bar in chart.bars]
    assert sum(1 if word == "rank" else int(word) for word in first_words) == ranks


def test_among_many_ranks_the_slowest_shows_although_none_is_at_fault():
    chart = picture_of([1.05 if rank == 77 else 1.0 for rank in range(100)], [])
    assert (chart.bars[0].label, chart.bars[0].note) == ("rank 77", "slowest")


def test_time_that_no_phase_holds_is_not_drawn_as_any_phase():
    chart = step_picture(
        [RankTime(0, "a", "cpu", 1, Phases(input_s=0.2))], step_s=1, exchange_s=None, ranks_at_fault=[]
    )
    assert seconds_by_part(chart, chart.bars[0]) == {"input": 0.2, "not timed apart": 0.8}
    assert step_picture([RankTime(0, "a", "cpu", 1, Phases())], step_s=1, exchange_s=None, ranks_at_fault=[]) is None


@pytest.mark.usefixtures("no_plots")
def test_the_terminal_opens_with_the_verdict_and_a_command_that_runs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    path = write_launch(tmp_path / "my  run", **FULL_LINK)
    printed = cli.text("report", path)
    assert printed.splitlines()[2].startswith("Limited by the network link. That costs")
    remedies = cli.json("report", path)["bottleneck"]["remedies"]
    assert printed.index(remedies[0]["command"]) < printed.index("Where a step's time goes") < printed.index("?")
    assert printed.index("times as fast") < printed.index(remedies[0]["command"])

    tokens = MarkdownIt().parse((path / "report.md").read_text())
    commands = [remedy["command"] for remedy in remedies if remedy["command"]]
    assert [token.content.strip() for token in tokens if token.type == "fence"][: len(commands)] == commands
    predictions = [command for command in commands if command.startswith("hvbench predict")]
    assert cli(*shlex.split(predictions[0])[1:]).status == 0


def test_a_narrow_terminal_breaks_no_command(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    remedy = Remedy("Try `hvbench doctor -H a:2,b:2` or --set batch.size=8 first.", command="hvbench train  x --resume")
    print_report(Outline(title="a", status="complete", subtitle="", verdict=Headline("Slow", remedies=[remedy])))
    printed = capsys.readouterr().out
    assert "`hvbench doctor -H a:2,b:2`" in printed
    assert "--set batch.size=8" in printed
    assert "hvbench train  x --resume\n" in printed


def test_what_does_not_apply_is_left_out_and_what_is_missing_is_one_line(tmp_path):
    outline = outline_of(tmp_path, hosts=["a"], compute_s=(1.0,), sampled=False)
    shown = {answer.id for answer in outline.answers}
    assert {"duration", "step"} <= shown
    assert not shown & {"network", "correlation", "energy", "hardware"}
    assert "energy" in outline.unanswered
    assert "network" not in outline.unanswered


@pytest.mark.usefixtures("no_plots")
def test_the_scores_of_evaluate_show_in_every_form(cli, tmp_path):
    write_launch(tmp_path, steps=12, sampled=False)
    scored = {"checkpoint": "checkpoints/step-12", "is_runs_checkpoint": True, "step": 12, "split": "test"}
    scoring = Scoring(time_s=EPOCH_S, **scored, data="/other", is_runs_data=False, examples=70, accuracy=0.9871)
    append_scorings(RunDirectory(tmp_path), 0, [scoring])
    assert "accuracy 98.71%" in cli.text("report", tmp_path)
    for name in ("report.md", "report.html"):
        assert "accuracy 98.71%" in (tmp_path / name).read_text()


@pytest.mark.usefixtures("no_plots")
def test_the_picture_for_markdown_keeps_names_as_text_and_is_known_without_its_receipt(cli, tmp_path):
    cli.text("report", write_launch(tmp_path, hosts=("<b>&\x1b", "b"), sampled=False, **SLOW_INPUT))
    assert "(report-plots/rank-phases.svg)" in (tmp_path / "report.md").read_text()
    text = "".join(ElementTree.parse(tmp_path / "report-plots/rank-phases.svg").getroot().itertext())
    assert "rank 0 (<b>&" in text
    assert text.count("at fault") == 1
    (tmp_path / "report-plots/.receipts").unlink()
    assert "Warning" not in cli.text("report", tmp_path)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@pytest.mark.parametrize(
    "settings",
    [FULL_LINK, {"gpu": WAITING_GPU | {"power_w": 240.0}, "compute_s": (1.0,) * 7 + (1.8,)}],
    ids=["full link", "one of eight is slow"],
)
def test_the_page_works_offline_and_its_first_screen_holds_the_answer(cli, tmp_path, browser, settings):
    cli.text("report", write_launch(tmp_path, hosts=(HOSTILE, "b"), **settings))
    address = (tmp_path / "report.html").as_uri()
    page = browser.new_page(offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for width, height in ((1280, 720), (360, 740)):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for part in (".verdict h2", ".price", ".remedy .gain", ".remedy .command", ".picture"):
            box = page.locator(part).bounding_box()
            assert 0 < box["y"] + box["height"] <= height, (part, width)
            assert page.locator(part).evaluate("element => element.scrollWidth <= element.clientWidth"), (part, width)
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    page.click(".remedy .command")
    best = json.loads((tmp_path / "report.json").read_text())["bottleneck"]["remedies"][0]
    assert page.evaluate("getSelection().toString()").strip() == best["command"]
    assert "<img src=x onerror=alert(1)>" in page.inner_text(".subtitle")
    assert {url for url in requests if not url.startswith("data:")} == {address}
