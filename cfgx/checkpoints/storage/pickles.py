"""Pickles as plain data. Nothing that a pickle names is imported or called."""

from __future__ import annotations

import pickle
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import IO, Any, ClassVar, Self

from ..spans import ITEM_SIZES
from ..state import LazyTensor


class Dtype(str):
    """Stands for `torch.float32`, and equals "float32"."""


class Size(tuple[int, ...]):
    """Stands for a `torch.Size`."""


class Record:
    """An object of a class that was not imported. An enum's value is `args[0]`."""

    name: ClassVar[str]
    """Its class or function, such as `argparse.Namespace`."""
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]
    """The entries of a subclass of dict."""
    elements: list[Any]
    """The entries of a subclass of list."""
    is_call: bool

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.state, self.items, self.elements, self.is_call = args, None, {}, [], False
        return self

    def __init__(self, *args: Any) -> None:
        self.is_call = True

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, elements: Iterable[Any]) -> None:
        self.elements.extend(elements)

    @property
    def fields(self) -> dict[str, Any]:
        """Its attributes."""
        return self.state if isinstance(self.state, dict) else {}

    def __repr__(self) -> str:
        return f"{self.name}{self.args}"


@cache
def named(name: str) -> type[Record]:
    """Stands for a class or function. Call it for a call, as in `named("package.Colour")(1)`."""
    return type(name, (Record,), {"name": name})


def instance(name: str, state: Any) -> Record:
    """Stands for an object with these attributes, whose `__init__` is not run."""
    record = Record.__new__(named(name))
    record.state = state
    return record


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in ITEM_SIZES:
            return Dtype(name)
        full = f"{'builtins' if module == '__builtin__' else module}.{name}"
        plain: dict[str, Any] = {
            "collections.OrderedDict": OrderedDict,
            "collections.defaultdict": lambda *_: {},
            "builtins.bytes": lambda: b"",
            "builtins.set": set,
            "builtins.frozenset": frozenset,
            "torch.Size": lambda sizes: Size(sizes),
            "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # bytes, in protocol 2
        }
        return plain.get(full) or named(full)


def load(file: IO[bytes]) -> Any:
    return Unpickler(file).load()


class StorageKey(tuple[Any, ...]):
    """What torch's unpickler resolves to a storage."""


def dumps(tree: Any, stand_in: Callable[[LazyTensor], Record] | None = None) -> bytes:
    """Protocol 2, which `weights_only` needs. The standard pickler would import each class that it names."""

    def each(values: Iterable[Any]) -> bytes:
        return pickle.MARK + b"".join(map(dump, values))

    def entries(mapping: Mapping[Any, Any]) -> bytes:
        return each(part for pair in mapping.items() for part in pair) + pickle.SETITEMS if mapping else b""

    def elements(values: list[Any]) -> bytes:
        return each(values) + pickle.APPENDS if values else b""

    def dump(value: Any) -> bytes:
        match value:
            case LazyTensor() if stand_in:
                return dump(stand_in(value))
            case Dtype():
                return _global(f"torch.{value}")
            case Size():
                return dump(named("torch.Size")(tuple(value)))
            case StorageKey():
                return dump(tuple(value)) + pickle.BINPERSID
            case type() if issubclass(value, Record):
                return _global(value.name)
            case Record():
                made = _global(value.name) + dump(value.args)
                made += pickle.REDUCE if value.is_call else pickle.NEWOBJ
                state = b"" if value.state is None else dump(value.state) + pickle.BUILD
                return made + elements(value.elements) + entries(value.items) + state
            case OrderedDict():
                return dump(named("collections.OrderedDict")()) + entries(value)
            case Mapping():
                return pickle.EMPTY_DICT + entries(value)
            case list():
                return pickle.EMPTY_LIST + elements(value)
            case tuple():
                return each(value) + pickle.TUPLE
            case set() | frozenset():
                return dump(named(f"builtins.{type(value).__name__}")(sorted(value, key=repr)))
            case str():
                text = value.encode("utf-8", "surrogatepass")
                return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
            case None | int() | float() | bytes():
                return pickle.dumps(value, 2)[2:-1]
        raise TypeError(f"cannot pickle a {type(value).__name__}")

    return pickle.PROTO + b"\x02" + dump(tree) + pickle.STOP


def _global(name: str) -> bytes:
    module, _, attribute = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{attribute}\n".encode()
