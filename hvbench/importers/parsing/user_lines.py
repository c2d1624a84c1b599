"""Finding the user's own line in a stack that was recorded on another machine."""

import re
from collections.abc import Iterable

from hvbench.probe.sites import FRAMEWORKS
from hvbench.rundir.manifest import Location

# PyTorch's profiler cuts a library's path down to its package, as in torch/nn/modules/module.py.
_LIBRARY = re.compile(rf"(site|dist)-packages/|/lib/python\d|^<|^({'|'.join(sorted(FRAMEWORKS))})/|/torch/")


def users_frames(frames: Iterable[Location]) -> list[Location]:
    return [frame for frame in frames if frame.file.endswith(".py") and not _LIBRARY.search(frame.file)]
