"""The events of a Chrome trace, one at a time. The array need not be closed, as after a kill."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

import ijson

from hvbench.errors import UserError
from hvbench.importers.source import Source

_START = re.compile(r'(\[\s*)?\{\s*"')


def events(source: Source) -> Iterator[dict[str, Any]]:
    """The events of a trace, which is an array of them or an object that has such an array as `traceEvents`."""
    is_object = '"traceEvents"' in source.opening
    parsed = ijson.sendable_list()
    parser = ijson.items_coro(parsed, "traceEvents.item" if is_object else "item", use_float=True)
    count = 0
    try:
        for text in _json_text(source, is_object):
            parser.send(text.encode())
            count += len(parsed)
            yield from (event for event in parsed if isinstance(event, dict))
            parsed.clear()
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UserError(
            f"{source.path} is not JSON after {count + len(parsed):,} events ({cause}). Cut the file off there."
        ) from None
    finally:
        # The parser objects to an array that was never closed, but has delivered every whole event by then.
        with contextlib.suppress(ijson.JSONError):
            parser.close()


def _json_text(source: Source, is_object: bool) -> Iterator[str]:
    """The file from its first object to its last closing brace, without what a terminal or a kill left around that."""
    chunks = source.chunks()
    first = next(chunks, "")
    start = _START.search(first)
    if start is None:
        return
    if not is_object and not start[1]:
        yield "["  # The end of a timeline, as `tail` gives it.
    held_back = ""
    for chunk in itertools.chain([first[start.start() :]], chunks):
        end = chunk.rfind("}") + 1
        if end == 0:
            held_back += chunk
        else:
            yield held_back + chunk[:end]
            held_back = chunk[end:]
