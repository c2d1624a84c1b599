"""The events of a Chrome trace, one at a time. The array need not be closed, as after a kill."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hvbench.errors import UserError
from hvbench.importers.source import Source

_MAX_EVENT_CHARACTERS = 100_000
_START = re.compile(r"\[\s*(?=\{)")
_BETWEEN = re.compile(r"[\s,]*")


def events(source: Source) -> Iterator[dict[str, Any]]:
    decode, text, count = json.JSONDecoder().raw_decode, "", 0
    for chunk in source.chunks():
        if not text and not count:
            chunk = chunk[start.end() :] if (start := _START.search(chunk)) else chunk.lstrip("\ufeff")
        text, position = text + chunk, 0
        while True:
            position = gap.end() if (gap := _BETWEEN.match(text, position)) else position
            if text.startswith("]", position):
                return
            try:
                event, position = decode(text, position)
            except (ValueError, RecursionError):
                break
            count += 1
            if isinstance(event, dict):
                yield event
        text = text[position:]
        if len(text) > _MAX_EVENT_CHARACTERS:
            break
    if text.count('"ph"') > 1 or len(text) > _MAX_EVENT_CHARACTERS:
        raise UserError(f"{source.path} is not JSON after {count:,} events, at {text[:60]!r}. Cut the file off there.")
