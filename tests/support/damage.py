"""Hypothesis strategies that make a good file bad in the ways in which real ones go bad, and a few worse."""

import copy
import re

from hypothesis import strategies as st

_WORD = re.compile(rb"[\w.]+")
_ODD_WORDS = [b"", b"0", b"-1", b"1e999", b"nan", b"9" * 30, b"0.5", b"1,5", b"N/A", b"\xff", b"\0", b'"', b"\n"]
_ODD_VALUES = [None, True, 0, -1, 7, 0.5, 1e300, 10**30, "", "x", "../x", [], [None], {}, {"x": 1}]


@st.composite
def damaged(draw, content):
    content = content.encode() if isinstance(content, str) else content
    for _ in range(draw(st.integers(1, 3))):
        dice = draw(st.randoms(use_true_random=True))
        at, lines, words = dice.randint(0, len(content)), content.splitlines(True), [*_WORD.finditer(content)]
        kind = dice.choice(["cut", "gap", "bytes", "line", "line", "word", "word", "word", "word"])
        if kind == "word" and words:
            word = dice.choice(words)
            content = content[: word.start()] + dice.choice(_ODD_WORDS) + content[word.end() :]
        elif kind == "line" and lines:
            line = lines.pop(dice.randrange(len(lines)))
            for _ in range(dice.randrange(3)):
                lines.insert(dice.randint(0, len(lines)), line)
            content = b"".join(lines)
        else:
            rest = {"cut": b"", "gap": content[at + dice.randint(1, 40) :]}
            content = content[:at] + rest.get(kind, dice.randbytes(2) + content[at + 2 :])
    return content


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def edited(draw, document):
    """Still valid JSON, with one value replaced or missing."""
    dice, document = draw(st.randoms(use_true_random=True)), copy.deepcopy(document)
    holder, key = dice.choice([*_places(document)])
    if dice.random() < 0.15:
        del holder[key]
    else:
        holder[key] = dice.choice(_ODD_VALUES)
    return document
