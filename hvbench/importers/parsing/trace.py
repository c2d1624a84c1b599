"""The events of a Chrome trace, one at a time. The array need not be closed, as after a kill."""

import contextlib
import itertools
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import ijson

from hvbench.errors import UserError
from hvbench.importers.source import Source

_START = re.compile(r'(\[\s*)?\{\s*"')
# PyTorch prints the bandwidth of a copy that took no time in this way.
_NOT_A_NUMBER = re.compile(r'": -?(?:inf|nan)(?=\s*[,}])')
_PIECE_CHARACTERS = 1 << 16


class Trace:
    """An array of events, or an object that has such an array as `traceEvents`."""

    def __init__(self, source: Source, fact_keys: Collection[str] = ()) -> None:
        self._source = source
        self._is_object = '"traceEvents"' in source.opening
        self._fact_keys = fact_keys
        self.facts: dict[str, Any] = {}
        """The values of `fact_keys`, which may stand before or after the events."""
        self.is_cut_off = False
        """Known once the events have been read."""

    def events(self) -> Iterator[dict[str, Any]]:
        parsed = ijson.sendable_list()
        parser = ijson.items_coro(parsed, "traceEvents.item" if self._is_object else "item", use_float=True)
        count = 0
        try:
            for text in self._json_text():
                self._take_facts(text)
                text = _NOT_A_NUMBER.sub('": null', text)
                # Events that are soon freed stay in the processor's cache, and out of the garbage collector's way.
                for start in range(0, len(text), _PIECE_CHARACTERS):
                    parser.send(text[start : start + _PIECE_CHARACTERS].encode())
                    count += len(parsed)
                    yield from (event for event in parsed if isinstance(event, dict))
                    parsed.clear()
        except ijson.JSONError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise UserError(
                f"{self._source.path} is not JSON after {count + len(parsed):,} events ({cause}). "
                "Cut the file off there."
            ) from None
        finally:
            try:
                parser.close()
            except ijson.JSONError:  # It has delivered every whole event by then.
                self.is_cut_off = True

    def _take_facts(self, text: str) -> None:
        for key in self._fact_keys:
            match = None if key in self.facts else re.search(rf'"{key}"\s*:\s*', text)
            if match:
                with contextlib.suppress(ValueError, RecursionError):
                    self.facts[key], _ = json.JSONDecoder().raw_decode(text, match.end())

    def _json_text(self) -> Iterator[str]:
        """The file from its first object to its last closing bracket, without what a terminal or a kill left around."""
        chunks = self._source.chunks()
        first = next(chunks, "")
        start = _START.search(first)
        if start is None:
            return
        if not self._is_object and not start[1]:
            yield "["  # The end of a timeline, as `tail` gives it.
        held_back = ""
        for chunk in itertools.chain([first[start.start() :]], chunks):
            end = chunk.rfind("}") + 1
            if end == 0:
                held_back += chunk
            else:
                yield held_back + chunk[:end]
                held_back = chunk[end:]
        if not self._is_object and held_back.strip() == "]":
            yield held_back
