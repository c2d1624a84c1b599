"""Finding the tensors in the record of a pickle, by how PyTorch pickles tensors, modules and optimizers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hvbench.checkpoints.pytorch.views import Content, Found, Mark, Storage, View, bits_of, require_counts
from hvbench.inert_pickle import Call, Name, Reference

_MOST_LEVELS = 100
_LONGEST_KEY = 500
# Those of all names together. A million tensors have fewer, and a pickle can make any number from a few bytes.
_MOST_NAME_CHARACTERS = 100_000_000
_MOST_VALUES = 3_000_000
_LARGEST_NUMBER = 1 << 62
_STORAGE_TYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "UntypedStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
    "QInt8Storage": "qint8",
    "QUInt8Storage": "quint8",
    "QInt32Storage": "qint32",
    "QUInt4x2Storage": "quint4x2",
    "QUInt2x4Storage": "quint2x4",
}
_TENSOR_MAKERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
_PARAMETER_MAKERS = ("_rebuild_parameter", "_rebuild_parameter_with_state")
_SUBCLASS_MAKERS = ("_rebuild_from_type", "_rebuild_from_type_v2")
_MODULE_PARTS: dict[str, Mark | None] = {"_parameters": "parameter", "_buffers": "buffer", "_modules": None}

Keys = tuple[str, ...]


@dataclass(frozen=True)
class StorageFacts:
    key: str
    dtype: str
    size_bytes: int


def storage_facts(reference: Any) -> StorageFacts | None:
    """What a reference says of its storage. None for anything else, such as the source of a module's class."""
    match reference:
        case Reference(id=("storage", Name(name=kind), str(key), _, count, *_)):
            if kind not in _STORAGE_TYPES:
                raise ValueError(f"the type {kind[:40]} is unknown")
            require_counts([count])
            dtype = _STORAGE_TYPES[kind]
            return StorageFacts(key, dtype, count * max(8, bits_of(dtype)) // 8)
    return None


class TensorSearch:
    """Adds the tensors and the counters to `content`. `storage_of` gives the storage with a key."""

    def __init__(self, content: Content, storage_of: Callable[[str], Storage]) -> None:
        self._content = content
        self._storage_of = storage_of
        self._searched: set[int] = set()
        self._characters = 0
        self._values = 0

    def search(self, root: Any, keys: Keys) -> None:
        self._visit(root, keys, None, level=0)

    def _visit(self, value: Any, keys: Keys, mark: Mark | None, level: int) -> None:
        self._values += 1
        if level > _MOST_LEVELS or self._values > _MOST_VALUES:
            raise ValueError("its objects are nested too deeply, or are too many")
        match value:
            case int() if not isinstance(value, bool) and 0 <= value < _LARGEST_NUMBER and mark in (None, "optimizer"):
                if keys and not keys[-1].isdecimal():
                    self._count_name(keys)
                    self._content.numbers[keys] = value
            case Call(function=Name(name=maker)) if maker in _TENSOR_MAKERS:
                self._add(keys, self._view(maker, value.arguments), mark)
                if maker == "_rebuild_qtensor":
                    self._visit(value.arguments[4], (*keys, "quantizer"), "buffer", level + 1)
            case Call(function=Name(name=maker), arguments=(data, *_)) if maker in _PARAMETER_MAKERS:
                self._visit(data, keys, mark or "parameter", level + 1)
            case Call(function=Name(name=maker), arguments=(function, _, tuple(arguments), state)) if (
                maker in _SUBCLASS_MAKERS
            ):
                self._visit(Call(function, arguments) if _makes_tensor(function) else state, keys, mark, level + 1)
            case Reference():
                facts = storage_facts(value)
                if facts:
                    storage = self._storage_of(facts.key)
                    self._add(keys, View(storage, "uint8", 8, 0, (storage.size_bytes,), (1,)), "attribute")
            # A pickle may hold one object in many places, and even inside itself.
            case Call() | dict() | list() | tuple() if id(value) not in self._searched:
                self._searched.add(id(value))
                for more_keys, child, child_mark in _children(value, mark):
                    self._visit(child, (*keys, *more_keys), child_mark, level + 1)

    def _view(self, maker: str, arguments: tuple) -> View:
        reference, offset, shape, strides = arguments[:4]
        facts = storage_facts(reference)
        if facts is None:
            raise ValueError("a tensor has no storage")
        dtype = facts.dtype
        if maker == "_rebuild_tensor_v3":  # Newer types have no kind of storage of their own.
            if not isinstance(arguments[6], Name):
                raise ValueError("a tensor has no type")
            dtype = arguments[6].name
        require_counts(shape)
        require_counts(strides)
        return View(self._storage_of(facts.key), dtype, bits_of(dtype), offset, tuple(shape), tuple(strides))

    def _add(self, keys: Keys, view: View, mark: Mark | None) -> None:
        self._count_name(keys)
        self._values += 10  # A tensor costs that much more to keep than a number does to pass.
        self._content.found.append(Found(keys, view, mark))

    def _count_name(self, keys: Keys) -> None:
        self._characters += sum(map(len, keys)) + 8 * len(keys)
        if self._characters > _MOST_NAME_CHARACTERS:
            raise ValueError("its names are too long")


def _makes_tensor(function: Any) -> bool:
    """A tensor of a subclass that only wraps others, as a sharded or a quantised one does, has them in its state."""
    return isinstance(function, Name) and function.name in _TENSOR_MAKERS


def _children(value: Call | dict | list | tuple, mark: Mark | None) -> Iterator[tuple[Keys, Any, Mark | None]]:
    """Each thing inside, with what it adds to the name, and its mark."""
    if isinstance(value, Call):
        yield from _children_of_object(value, mark)
    elif isinstance(value, dict):
        if "param_groups" in value:
            # A pickled optimizer lists the model's own parameters, where a state dict has their numbers.
            mark = "optimizer"
        yield from _named(value.items(), mark)
    else:
        yield from _named(enumerate(value), mark)


def _children_of_object(value: Call, mark: Mark | None) -> Iterator[tuple[Keys, Any, Mark | None]]:
    yield (), value.items, mark
    yield (), value.elements, mark
    match value:
        # Python 2 pickled an ordered dict as a list of pairs.
        case Call(function=Name(name="OrderedDict"), arguments=(list(pairs),)):
            yield from _named(pairs, mark)
        case _:
            yield (), value.arguments, mark
    state = value.state
    if not isinstance(state, dict) or "_modules" not in state:
        yield (), state, mark
        return
    # A module's tensors get the names that its state dict gives them.
    for part, part_mark in _MODULE_PARTS.items():
        yield (), state.get(part), part_mark
    attributes = [(key, child) for key, child in state.items() if key not in _MODULE_PARTS]
    yield from _named(attributes, "attribute")


def _named(pairs: Iterable[Any], mark: Mark | None) -> Iterator[tuple[Keys, Any, Mark | None]]:
    for place, (key, child) in enumerate(pairs):
        if isinstance(key, str):
            name = key[:_LONGEST_KEY]
        elif isinstance(key, int | float) and abs(key) < _LARGEST_NUMBER:
            name = str(key)
        else:  # A pickled optimizer has its state by parameter.
            name = str(place)
        yield (name,), child, mark
