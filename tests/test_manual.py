"""The manual's links lead somewhere, and its example shows what hvbench prints today.

After a change to the report's text, renew the example and the README's excerpts of it:

    HVBENCH_RENEW_PINS=1 .venv/bin/pytest tests/test_manual.py
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
EXAMPLE = Path("reports/slow-link")
MONITORED_EXAMPLE = Path("reports/slow-line")
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS, *sorted((ROOT / "reports").rglob("*.md"))]
IS_RENEWING = bool(os.environ.get("HVBENCH_RENEW_PINS"))

FENCED_CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
TRANSCRIPT = re.compile(r"^```console\n\$ hvbench (?P<arguments>[^\n]+)\n.*?^```", re.DOTALL | re.MULTILINE)
# The README shows a report up to the end of its picture: the title, the verdict, the remedy and the bars.
PARAGRAPHS_SHOWN = 4


def prose_of(page):
    return FENCED_CODE.sub("", page.read_text())


def anchors_of(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = HEADING.findall(prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links_of(page):
    """Each link that stays in the repository, as its file and its anchor. The anchor may be empty."""
    for link in LINK.findall(prose_of(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            file = (page.parent / path).resolve() if path else page
            yield file, anchor


def broken_links_of(page):
    broken = []
    for file, anchor in relative_links_of(page):
        if not file.exists() or (anchor and anchor not in anchors_of(file)):
            broken.append((file.name, anchor))
    return broken


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## The `run`'s end\n\n[1](#the-runs-end) [2](b.md) [3](a.md#start)\n\n```sh\n# start\n```\n")
    assert broken_links_of(page) == [("b.md", ""), ("a.md", "start")]


@pytest.fixture
def example(tmp_path, monkeypatch):
    """A copy of the examples' records, at the same relative paths as in a clone."""
    for run in (EXAMPLE, MONITORED_EXAMPLE):
        shutil.copytree(ROOT / run, tmp_path / run, ignore=shutil.ignore_patterns("report*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    return EXAMPLE


def test_the_examples_report_is_todays(cli, example):
    cli.text("report", example)
    stored = ROOT / example
    if IS_RENEWING:
        shutil.copy(example / "report.md", stored)
        shutil.rmtree(stored / "report-plots", ignore_errors=True)
        shutil.copytree(example / "report-plots", stored / "report-plots", ignore=shutil.ignore_patterns(".receipts"))
    # The other plots are Matplotlib's, whose bytes change with its version.
    for name in ("report.md", "report-plots/rank-phases.svg"):
        assert (stored / name).read_text() == (example / name).read_text()


def test_the_readme_shows_what_the_commands_print(cli, example, no_plots):
    def transcript(match):
        printed = cli.text(*shlex.split(match["arguments"]))
        shown = "\n\n".join(printed.strip().split("\n\n")[:PARAGRAPHS_SHOWN])
        return f"```console\n$ hvbench {match['arguments']}\n{shown}\n```"

    current, transcripts = TRANSCRIPT.subn(transcript, README.read_text())
    assert transcripts > 0
    if IS_RENEWING:
        README.write_text(current)
    assert README.read_text() == current


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_leads_somewhere(page):
    assert broken_links_of(page) == []


def test_the_readme_links_every_page_of_the_manual():
    linked = {file for file, _ in relative_links_of(README)}
    assert [page.name for page in DOCS if page.resolve() not in linked] == []
