"""A finished plot. It is apart from the drawing, so that laying a report out does not load Matplotlib."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    svg: bytes
    narrow_svg: bytes | None = None
    """The same plot for a phone. Only a plot that takes the page's full width needs one."""
