import pytest
from markdown_it import MarkdownIt

from hvbench.reports.markup import html_with_code, markdown_with_code
from tests.support.made_up_run import write_launch


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Run `hvbench predict runs/a_b --link 10gbit`.", ["hvbench predict runs/a_b --link 10gbit"]),
        ("Use --set batch.size=8, then --resume.", ["--set batch.size=8", "--resume"]),
        ("Host a`b is slow. Run `hvbench stop x`.", ["hvbench stop x"]),
        ("Run `hvbench stop 'a`<b>*x*``c'`.", ["hvbench stop 'a`<b>*x*``c'"]),
        ("Run `ls \\` now <img src=x> [a](b) ``", ["ls \\"]),
        ("Host a`<b>`c and `", []),
    ],
)
def test_commands_are_code_and_all_else_stays_text(text, code):
    tokens = MarkdownIt().parseInline(markdown_with_code(text))[0].children
    assert [token.content for token in tokens if token.type != "text"] == code
    assert "".join(token.content for token in tokens).replace("`", "") == text.replace("`", "")
    assert html_with_code(text).count("<") == 2 * len(code)


def test_a_report_in_markdown_has_its_commands_as_code(cli, tmp_path, no_plots):
    write_launch(tmp_path, steps=12, sampled=False, facts=lambda launch: launch.notes.append("Run `hvbench doctor`."))
    cli.text("report", tmp_path)
    assert "> Run `hvbench doctor`.\n" in (tmp_path / "report.md").read_text()
