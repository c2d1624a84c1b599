"""Sentences as HTML or Markdown: our commands and flags are set as code, and everything else stays text."""

import re
from collections.abc import Iterator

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


def html_with_code(text: str) -> Markup:
    parts = (Markup("<code>{}</code>").format(part) if is_code else part for part, is_code in _parts(text))
    return Markup().join(parts)


def markdown_with_code(text: str) -> Markdown:
    """Not for a table's cell, which a bar ends even inside code."""
    parts = (_code_span(part) if is_code else _escaped(part) for part, is_code in _parts(_one_line(text)))
    return Markdown("".join(parts))


def markdown_text(value: object) -> str:
    return value if isinstance(value, Markdown) else _escaped(_one_line(value))


def _parts(text: str) -> Iterator[tuple[str, bool]]:
    """Each stretch of the text, and whether it is code."""
    position = 0
    for match in _CODE.finditer(text):
        yield text[position : match.start()], False
        yield match["quoted"] or match["flag"], True
        position = match.end()
    yield text[position:], False


def _one_line(value: object) -> str:
    return printable(" ".join(str(value).split()))


def _escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def _code_span(code: str) -> str:
    """Nothing can be escaped inside a span, so its fence is longer than any row of backticks in the code."""
    longest = max((len(row) for row in re.findall("`+", code)), default=0)
    fence = "`" * (longest + 1)
    padding = " " if longest else ""
    return f"{fence}{padding}{code}{padding}{fence}"
