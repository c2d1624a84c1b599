"""Python's garbage collector, for commands that load large libraries and end within seconds."""

import atexit
import gc

# With Python's 700, searching the libraries' objects for cycles while they load takes half a second.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def collect_garbage_seldom() -> None:
    """Makes collections rare, and spares the process those at its exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
