"""Files under /proc that are read at every sample. Through psutil they would double the agent's cost."""

import os
import weakref

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_CHUNK_BYTES = 1 << 16


class KernelFile:
    """A file that stays open, so that a process's file never comes to describe a later one with the same id."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def start(self) -> bytes:
        """The beginning of the file: at least its first page."""
        return os.pread(self._descriptor, _CHUNK_BYTES, 0)

    def whole(self) -> bytes:
        content = b""
        while more := os.pread(self._descriptor, _CHUNK_BYTES, len(content)):
            content += more
        return content
