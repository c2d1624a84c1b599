"""The temporary folder that a host records into when it cannot see the run directory."""

import contextlib
import fcntl
from pathlib import Path

_LOCK_NAME = ".writers"


class SpoolWriter:
    """A rank's claim on the spool, which keeps the agent sending. The kernel drops it when the rank dies."""

    def __init__(self, spool: Path) -> None:
        self._lock = (spool / _LOCK_NAME).open("a+b")
        with contextlib.suppress(OSError):  # Some file systems are mounted without locks.
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # A forked child would hold it beyond the close.
        self._lock.close()


def has_writers(spool: Path) -> bool | None:
    """Whether a rank may still add to the spool. None where the file system cannot tell."""
    try:
        with (spool / _LOCK_NAME).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
