"""Reading a pickle of plain data, without running anything that it names."""

import io
import pickle
import pickletools
import struct
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

_PLAIN_OPCODES = """PROTO FRAME STOP MARK NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT BINUNICODE
    SHORT_BINUNICODE EMPTY_LIST APPEND APPENDS EMPTY_DICT SETITEM SETITEMS EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3
    BINPUT LONG_BINPUT MEMOIZE BINGET LONG_BINGET"""
_DAMAGE = (pickle.UnpicklingError, EOFError, struct.error, ValueError, LookupError, TypeError, AttributeError)


class NotPlain(Exception):
    """The pickle names a class or a function, or holds something else that plain data has no need of."""


def _refuse(unpickler: object) -> NoReturn:
    raise NotPlain


def _plain_dispatch() -> dict[int, Callable[[Any], None]]:
    dispatch: dict[int, Callable[[Any], None]] = dict.fromkeys(pickle._Unpickler.dispatch, _refuse)
    for opcode in pickletools.opcodes:
        if opcode.name in _PLAIN_OPCODES.split():
            dispatch[ord(opcode.code)] = pickle._Unpickler.dispatch[ord(opcode.code)]
    return dispatch


# The unpickler in C lets no opcode be taken away, and one damaged index makes it fill gigabytes.
class _PlainUnpickler(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = _plain_dispatch()


def plain_data(content: bytes) -> Any:
    """The numbers, texts, lists and dicts in a pickle. Raises NotPlain, or ValueError if it is damaged or cut off."""
    try:
        return _PlainUnpickler(io.BytesIO(content)).load()
    except _DAMAGE as error:
        raise ValueError from error
