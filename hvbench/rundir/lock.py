"""Rank 0 locks the run directory while it trains. The kernel drops the lock when it dies, however it dies."""

import fcntl
import time
from typing import IO

from hvbench.errors import UserError
from hvbench.rundir.layout import RunDirectory

# A reader holds the lock for an instant, to see whether it is free.
_TRIES = 20
_PAUSE_S = 0.05


def take_lock(run: RunDirectory) -> IO[bytes]:
    """Locks the run until the returned file is closed."""
    file = run.lock.open("ab")
    for _ in range(_TRIES):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_PAUSE_S)
        except OSError:
            return file  # Some cluster file systems are mounted without locks.
        else:
            return file
    file.close()
    raise UserError(f"Another job is training in {run.path}. Choose another --run-dir, or end it with `hvbench stop`.")


def is_locked(run: RunDirectory) -> bool | None:
    """Whether a job holds the run's lock. None where the file system cannot tell."""
    try:
        with run.lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except OSError:
        return None
    return False
