"""Reading a pickle without importing or running anything that it names."""

import io
import pickle
import pickletools
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar, NoReturn

MAX_PICKLE_BYTES = 100_000_000
# A tensor takes about 30, and each can make an object of 300 bytes.
MAX_INSTRUCTIONS = 3_000_000

_PLAIN_OPCODES = """PROTO FRAME STOP MARK NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT BINUNICODE
    SHORT_BINUNICODE EMPTY_LIST APPEND APPENDS EMPTY_DICT SETITEM SETITEMS EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3
    BINPUT LONG_BINPUT MEMOIZE BINGET LONG_BINGET"""
_OBJECT_OPCODES = """GLOBAL STACK_GLOBAL REDUCE NEWOBJ NEWOBJ_EX BUILD BINPERSID POP POP_MARK INT LONG LONG4 BINBYTES
    SHORT_BINBYTES BINBYTES8 BYTEARRAY8 BINUNICODE8 BINSTRING SHORT_BINSTRING EMPTY_SET ADDITEMS FROZENSET"""
_DAMAGE = (pickle.UnpicklingError, EOFError, struct.error, ValueError, LookupError, TypeError, AttributeError)
_LARGEST_KEY = 1 << 60

Dispatch = dict[int, Callable[[Any], None]]


class NotPlain(Exception):
    """The pickle names a class or a function, or holds something else that is not read."""


class TooLarge(ValueError):
    """The pickle is beyond `MAX_PICKLE_BYTES` or `MAX_INSTRUCTIONS`."""


@dataclass(frozen=True, eq=False, slots=True)
class Name:
    """A class or a function that the pickle names."""

    module: str
    name: str


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """An object that the pickle would make, as the record of how."""

    function: Any
    arguments: tuple
    state: Any = None
    items: dict = field(default_factory=dict)
    """What it holds, if it is a kind of dict."""
    elements: list = field(default_factory=list)
    """What it holds, if it is a kind of list."""

    def extend(self, elements: list) -> None:
        self.elements += elements


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Reference:
    """Something that is stored outside the pickle, under a persistent id."""

    id: Any


def _refuse(unpickler: object) -> NoReturn:
    raise NotPlain


def _dispatch(opcode_names: str, methods: dict[str, Any]) -> Dispatch:
    """Refuses all but these opcodes. Each gets its method in `methods`, or else the standard one."""
    dispatch: Dispatch = dict.fromkeys(pickle._Unpickler.dispatch, _refuse)
    for opcode in pickletools.opcodes:
        if opcode.name in opcode_names.split():
            standard = pickle._Unpickler.dispatch[ord(opcode.code)]
            dispatch[ord(opcode.code)] = methods.get(f"load_{opcode.name.lower()}", standard)
    return dispatch


def _as_key(key: Any) -> Any:
    """Hashing nested tuples, or many huge numbers that collide, takes as long as the writer likes. They get no name."""
    if isinstance(key, tuple) or (isinstance(key, int) and abs(key) > _LARGEST_KEY):
        return object()
    return key


# The unpickler in C lets no opcode be taken away, and one damaged index makes it fill gigabytes.
class _PlainUnpickler(pickle._Unpickler):
    stack: list
    pop_mark: Callable[[], list]

    def load_setitem(self) -> None:
        value = self.stack.pop()
        self._set_items([self.stack.pop(), value])

    def load_setitems(self) -> None:
        self._set_items(self.pop_mark())

    def _set_items(self, keys_and_values: list) -> None:
        target = self.stack[-1]
        items = target.items if isinstance(target, Call) else target
        for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            items[_as_key(key)] = value

    dispatch: ClassVar[Dispatch] = _dispatch(_PLAIN_OPCODES, locals())


class _RecordingUnpickler(_PlainUnpickler):
    """Takes down each name and each call, in place of looking it up and making it. Sets become lists."""

    read: Callable[[int], bytes]
    references: list[Reference]

    def find_class(self, module: str, name: str) -> Name:
        return Name(module, name)

    def persistent_load(self, pid: Any) -> Reference:
        self.references.append(Reference(pid))
        return self.references[-1]

    def load_reduce(self) -> None:
        arguments = self.stack.pop()
        if not isinstance(arguments, tuple):
            raise ValueError
        self.stack[-1] = Call(self.stack[-1], arguments)

    def load_newobj_ex(self) -> None:
        self.stack.pop()  # The keyword arguments.
        self.load_reduce()

    def load_build(self) -> None:
        state = self.stack.pop()
        self.stack[-1].state = state

    def load_append(self) -> None:
        value = self.stack.pop()
        self.stack[-1].extend([value])

    def load_additems(self) -> None:
        values = self.pop_mark()
        self.stack[-1].extend(values)

    def load_empty_set(self) -> None:
        self.stack.append([])

    def load_frozenset(self) -> None:
        values = self.pop_mark()
        self.stack.append(values)

    def load_bytearray8(self) -> None:
        # The standard method makes room for the length that the pickle claims, before it reads.
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(self.read(length))

    load_newobj = load_reduce
    dispatch = _dispatch(f"{_PLAIN_OPCODES} {_OBJECT_OPCODES}", vars(_PlainUnpickler) | locals())


class _LimitedDispatch:
    """A dispatch table that serves only so many instructions."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch
        self._instructions_left = MAX_INSTRUCTIONS

    def __getitem__(self, opcode: int) -> Callable[[Any], None]:
        self._instructions_left -= 1
        if self._instructions_left < 0:
            raise TooLarge
        return self._dispatch[opcode]


class _LimitedFile:
    """A file that serves only so many bytes, whatever lengths the pickle claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._bytes_left = MAX_PICKLE_BYTES

    def read(self, count: int) -> bytes:
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise TooLarge
        return self._file.read(count)

    def readline(self) -> bytes:
        line = self._file.readline(self._bytes_left)
        self._bytes_left -= len(line)
        return line


def plain_data(content: bytes) -> Any:
    """The numbers, texts, lists and dicts in a pickle. Raises NotPlain, or ValueError if it is damaged or cut off."""
    return _loaded(_PlainUnpickler(io.BytesIO(content)))


def recorded_data(file: IO[bytes], references: list[Reference] | None = None) -> Any:
    """The next pickle in a file, with a `Name`, `Call` or `Reference` for all that is not plain.

    It raises as `plain_data` does. Every reference is also added to `references`.
    """
    # Python 2 wrote its texts as bytes.
    unpickler: Any = _RecordingUnpickler(_LimitedFile(file), encoding="utf-8", errors="replace")
    unpickler.references = [] if references is None else references
    unpickler.dispatch = _LimitedDispatch(_RecordingUnpickler.dispatch)
    return _loaded(unpickler)


def _loaded(unpickler: _PlainUnpickler) -> Any:
    try:
        return unpickler.load()
    except TooLarge:
        raise
    except _DAMAGE as error:
        raise ValueError from error
