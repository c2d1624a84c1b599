"""What a module in `formats` declares about its format."""

from collections.abc import Callable
from dataclasses import dataclass

from hvbench.importers.capture import Capture
from hvbench.importers.options import Options
from hvbench.importers.source import Source


@dataclass(frozen=True, kw_only=True)
class Format:
    kind: str
    """The name that users see beside an imported file, such as `nmon`."""
    description: str
    """Words that complete "This file is not ...", such as "an nmon file"."""
    recognises: Callable[[Source], bool]
    """Whether a file has this format, judged by `source.opening` or `source.head` alone."""
    read: Callable[[Source, Options], Capture]
    """Takes what the file holds. It raises NothingUsable if the file has the format but no readings."""
    is_whole_file: bool = False
    """Whether a tool writes the whole file. Other formats are a terminal's output, and one paste can hold several."""
    includes: tuple[str, ...] = ()
    """The kinds whose lines this format's reader takes too, so that their own readers are not called."""
    is_meant_by_options: Callable[[Source, Options], bool] | None = None
    """Whether the user's options say that a file has this format. It is asked only if no format recognises the file."""
