"""Sentences as HTML or Markdown: our commands and flags are set as code, and everything else stays text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from hvbench.terminal import printable

# A backtick in the middle of a word is part of a user's name for something.
_CODE = re.compile(
    r"(?<![^\s(])`(?P<quoted>[^\s`].{0,4000}?)`(?![^\s.,;:?!)])"
    r"|(?<![^\s(])(?P<flag>--(?:set|mode|data|checkpoint|steps) [\w.=]*\w|--resume|--benchmark)(?![\w`/-])"
)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


class Markdown(str):
    """Text that is already escaped."""


class _Stretch(NamedTuple):
    text: str
    is_code: bool


def html_with_code(text: str) -> Markup:
    html = Markup()
    for stretch in _stretches(text):
        html += Markup("<code>{}</code>").format(stretch.text) if stretch.is_code else stretch.text
    return html


def markdown_with_code(text: str) -> Markdown:
    """A sentence as Markdown. It does not suit a table's cell, which a bar ends even inside code."""
    markdown = ""
    for stretch in _stretches(_one_line(text)):
        markdown += _code_span(stretch.text) if stretch.is_code else _escaped(stretch.text)
    return Markdown(markdown)


def markdown_code_block(command: str, language: str = "sh") -> Markdown:
    fence = "`" * max(3, _most_backticks_in_a_row(command) + 1)
    return Markdown(f"{fence}{language}\n{printable(command)}\n{fence}")


def markdown_text(value: object) -> str:
    return value if isinstance(value, Markdown) else _escaped(_one_line(value))


def with_spaces_in_code_as(character: str, text: str) -> str:
    """The text with another character for each space inside a command, so that wrapping leaves commands whole."""
    return _CODE.sub(lambda match: match[0].replace(" ", character), text)


def _stretches(text: str) -> Iterator[_Stretch]:
    position = 0
    for match in _CODE.finditer(text):
        yield _Stretch(text[position : match.start()], is_code=False)
        yield _Stretch(match["quoted"] or match["flag"], is_code=True)
        position = match.end()
    yield _Stretch(text[position:], is_code=False)


def _one_line(value: object) -> str:
    return printable(" ".join(str(value).split()))


def _escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def _most_backticks_in_a_row(code: str) -> int:
    """Nothing can be escaped inside code, so its fence must be longer than this."""
    return max((len(row) for row in re.findall("`+", code)), default=0)


def _code_span(code: str) -> str:
    backticks = _most_backticks_in_a_row(code)
    fence = "`" * (backticks + 1)
    padding = " " if backticks else ""
    return f"{fence}{padding}{code}{padding}{fence}"
