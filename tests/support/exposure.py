"""What others can see of a launch: the addresses that it listens on, and its command lines."""

import contextlib
import time
from dataclasses import dataclass, field

import psutil

from tests.support.launch import is_gone


@dataclass
class Exposure:
    addresses: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)

    def look(self, root):
        with contextlib.suppress(psutil.Error):
            for process in [root, *root.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    self.words.update(process.cmdline())
                    sockets = process.net_connections("tcp")
                    self.addresses.update(socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN)


def exposure_of(root, until=lambda: False, timeout_s=600):
    """Of the whole process tree, until the condition holds or the root has ended."""
    exposure = Exposure()
    deadline_s = time.monotonic() + timeout_s
    while not is_gone(root):
        assert time.monotonic() < deadline_s, "it never happened"
        is_last_look = until()
        exposure.look(root)
        if is_last_look:
            break
        time.sleep(0.2)
    return exposure
