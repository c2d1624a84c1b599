"""The events of a Chrome trace, one at a time. The array need not be closed, as after a kill."""

import contextlib
import itertools
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from hvbench.errors import UserError
from hvbench.importers.source import Source

_START_IN_OBJECT = re.compile(r'"traceEvents"\s*:\s*\[')
# A bare array may also begin at any event, as `tail` gives it.
_START_IN_ARRAY = re.compile(r'(?=\{\s*")')
_BETWEEN_EVENTS = re.compile(r"[\s,]*")
# PyTorch prints the bandwidth of a copy that took no time in this way.
_NOT_A_NUMBER = re.compile(r'": -?(?:inf|nan)(?=\s*[,}])')
_MAX_EVENT_CHARACTERS = 50_000_000
# This is three times as fast as a streaming parser. PyTorch leaves control characters in names as they are.
_DECODER = json.JSONDecoder(strict=False)


class Trace:
    """An array of events, or an object that has such an array as `traceEvents`."""

    def __init__(self, source: Source, fact_keys: Collection[str] = ()) -> None:
        self._source = source
        self._fact_keys = fact_keys
        self._unread = ""
        self._count = 0
        self.facts: dict[str, Any] = {}
        """The values of `fact_keys`, which may stand before or after the events."""
        self.is_cut_off = True
        """Known once the events have been read."""

    def events(self) -> Iterator[dict[str, Any]]:
        chunks = self._source.chunks()
        first = next(chunks, "")
        start = _START_IN_OBJECT.search(first) or _START_IN_ARRAY.search(first)
        if start is None:
            return
        self._take_facts(first[: start.end()])
        for chunk in itertools.chain([first[start.end() :]], chunks):
            self._take_facts(chunk)
            if self.is_cut_off:
                yield from self._events_in(self._unread + _NOT_A_NUMBER.sub('": null', chunk))

    def _events_in(self, text: str) -> Iterator[dict[str, Any]]:
        """The whole events in a text. The start of another is kept for the next text."""
        place = 0
        while between := _BETWEEN_EVENTS.match(text, place):
            place = between.end()
            if text.startswith("]", place):
                self.is_cut_off = False
                return
            try:
                event, place = _DECODER.raw_decode(text, place)
            except json.JSONDecodeError as error:
                is_before_other_events = text.find('"ph"', error.pos + 1) >= 0
                if is_before_other_events or len(text) - place > _MAX_EVENT_CHARACTERS:
                    raise self._not_json(error.msg) from None
                self._unread = text[place:]
                return
            except (ValueError, RecursionError):
                raise self._not_json("a value is too large") from None
            self._count += 1
            if isinstance(event, dict):
                yield event

    def _not_json(self, cause: str) -> UserError:
        return UserError(f"{self._source.path} is not JSON after {self._count:,} events ({cause}). Cut it off there.")

    def _take_facts(self, text: str) -> None:
        for key in self._fact_keys:
            match = None if key in self.facts else re.search(rf'"{key}"\s*:\s*', text)
            if match:
                with contextlib.suppress(ValueError, RecursionError):
                    self.facts[key], _ = _DECODER.raw_decode(text, match.end())
