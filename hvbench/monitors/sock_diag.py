"""The state of TCP connections, from the kernel's socket diagnostics (sock_diag(7), Linux 4.10 and newer).

It asks for single sockets, which costs far less than `ss` or a netlink library that lists them all.
"""

import dataclasses
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_ONE = 0x1  # NLM_F_REQUEST
_ALL = 0x301  # NLM_F_REQUEST | NLM_F_DUMP
_INET_DIAG_INFO = 2
_ESTABLISHED = 1 << 1
_HEADER = struct.Struct("=IH10x")  # nlmsghdr: length, type
_REQUEST = struct.Struct("=IHH8xBBBxI48s")  # nlmsghdr, inet_diag_req_v2
_SOCKET = struct.Struct("=B3x48s8xI4xI")  # inet_diag_msg: family, id, wqueue, inode
_ATTRIBUTE = struct.Struct("=HH")
# tcp_info: rtt, total_retrans, bytes_acked, min_rtt, data_segs_out, delivery_rate, busy_time, rwnd_limited
_TCP_INFO = struct.Struct("=68xI28xI16xQ20xI4xIQQQ")
_DSACK_DUPS = struct.Struct("=216xI")  # Since Linux 4.19.
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"


@dataclass(frozen=True)
class Connection:
    family: int
    key: bytes
    queued_bytes: int
    """Written by the program, and not yet acknowledged by the other end."""
    inode: int
    recent_round_trip_us: int
    retransmissions: int
    sent_bytes: int
    round_trip_us: int
    """The least of the last minutes."""
    packets: int
    delivery_bytes_per_s: int
    busy_us: int
    receiver_limited_us: int
    needless_retransmissions: int | None = None

    @property
    def source(self) -> bytes:
        return self._address(4)

    @property
    def destination(self) -> bytes:
        return self._address(20)

    def _address(self, offset: int) -> bytes:
        length = 4 if self.family == socket.AF_INET else 16
        return self.key[offset : offset + length].removeprefix(_MAPPED_IPV4)


class SocketDiagnostics:
    def __init__(self) -> None:
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)
        self._kernel.settimeout(1.0)

    def established(self) -> list[Connection]:
        """All open connections. This walks the kernel's whole table, which takes a millisecond even when empty."""
        return [*self._ask(_ALL, socket.AF_INET, b""), *self._ask(_ALL, socket.AF_INET6, b"")]

    def read_again(self, connection: Connection) -> Connection:
        """The connection as it is now, or with its last known counts if it has closed."""
        for found in self._ask(_ONE, connection.family, connection.key):
            return found
        return dataclasses.replace(connection, queued_bytes=0)

    def _ask(self, how_many: int, family: int, key: bytes) -> Iterator[Connection]:
        wanted = (family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _ESTABLISHED, key)
        self._kernel.send(_REQUEST.pack(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, how_many, *wanted))
        while reply := memoryview(self._kernel.recv(1 << 15)):
            while reply:
                length, kind = _HEADER.unpack_from(reply)
                if kind != _SOCK_DIAG_BY_FAMILY:  # The end of the list, or no such connection.
                    return
                yield from _parse(reply[_HEADER.size : length])
                reply = reply[_aligned(length) :]
            if how_many == _ONE:
                return


def _parse(message: memoryview) -> Iterator[Connection]:
    offset = _SOCKET.size
    while offset < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, offset)
        if kind == _INET_DIAG_INFO:
            info = message[offset + _ATTRIBUTE.size : offset + length]
            newer = _DSACK_DUPS.unpack_from(info) if len(info) >= _DSACK_DUPS.size else ()
            yield Connection(*_SOCKET.unpack_from(message), *_TCP_INFO.unpack_from(info), *newer)
        offset += _aligned(length)


def _aligned(length: int) -> int:
    return (length + 3) & ~3
