"""Python's values as the terms of `lang/src/host.rs`, in the form that JSON has for them."""

import builtins
import math
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, TypeAlias

from wavetile import _native
from wavetile._guards import Ledger, is_number, snapshot
from wavetile._source import Source
from wavetile._symbolic import CompilerOnly, DType, Lent, Spelled, Symbolic, Unpacked, type_name

Term: TypeAlias = Any

#: A longer collection stays in Python.
MAX_ITEMS = 1 << 16
_MAX_DEPTH = 32
#: The packages of which the evaluator has a part.
_LIBRARIES = {*"builtins functools itertools math numpy tilelang torch tvm types typing wavetile".split()}


def library_path(value: Any) -> str | None:
    """The dotted name of a module, a function or a class that the evaluator may have itself."""
    if isinstance(value, ModuleType):
        is_known = value.__name__.partition(".")[0] in _LIBRARIES and value.__name__ in sys.modules
        return value.__name__ if is_known else None
    if not isinstance(value, FunctionType | BuiltinFunctionType | type):
        return None
    module, name = (value.__module__ or "").lstrip("_"), "dtype" if value is DType else value.__name__
    if module.partition(".")[0] == "wavetile":
        is_ours = module.startswith(("wavetile.as_tilelang", "wavetile._", "wavetile.language"))
        return f"wavetile.language.{name}" if is_ours and name in _native.language_names() else None
    is_there = module.partition(".")[0] in _LIBRARIES and getattr(sys.modules.get(module), name, 0) is value
    return f"{module}.{name}" if is_there else None


def literal(value: Any) -> str | None:
    """A value as `-D` would give it, if nothing is lost."""
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if type(value) is DType:
        return f"T.{value}" if value.lanes == 1 else None
    if type(value) is float:
        return repr(value) if math.isfinite(value) else None
    if is_number(value):
        return literal(value.item())
    if type(value) not in (tuple, list, dict):
        return None
    items = [literal(item) for item in snapshot(value)]
    if None in items:
        return None
    if isinstance(value, dict):
        return "{" + ", ".join(map("{}: {}".format, items[::2], items[1::2])) + "}"
    return ("[{}]" if isinstance(value, list) else "({})").format("".join(f"{item}, " for item in items))


def _plain(value: Any) -> Any:
    """The plain value that an object is like, as a named tuple is like a tuple."""
    if is_number(value):
        return value.item() if isinstance(value.item(), int | float | str) else None
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value) if value.bit_length() < 127 else None
    return tuple(value) if isinstance(value, tuple) and len(value) <= MAX_ITEMS else None


def called(name: str, *args: Term) -> Term:
    """The term for a call of one of `T`'s functions."""
    return {"apply": ["call", [{"path": f"wavetile.language.{name}"}, {"tuple": args}, {"dict": [None, []]}]]}


class Terms:
    """Gives out handles, and keeps their objects."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._objects: list[Any] = []
        self._handles: dict[int, int] = {}
        #: What each list and dict with a handle held when the evaluator last saw it.
        self._contents: dict[int, tuple[Any, ...]] = {}
        self._lent: dict[tuple[int, bool], Lent] = {}
        self._depth = 0

    @property
    def count(self) -> int:
        return len(self._objects)

    def _handle(self, value: Any) -> int:
        handle = self._handles.setdefault(id(value), len(self._objects))
        if handle == len(self._objects):
            self._objects.append(value)
        return handle

    def has(self, value: Any) -> bool:
        """Whether the evaluator may hold a value as an object."""
        return id(value) in self._handles and self._handles[id(value)] not in self._contents

    def source(self, function: Any) -> Source:
        return function if isinstance(function, Source) else self._ledger.source(function)

    def foreign(self, value: Any) -> Term:
        is_like = isinstance(value, int | float | str | tuple) or is_number(value)
        plain = self._ledger.read(_plain, value) if is_like else None
        name = value.__name__ if isinstance(value, type) else type(value).__name__
        return {"object": [self._handle(value), name, None if plain is None else self.encode(plain)]}

    def changed(self) -> list[Term]:
        """The lists and dicts that no longer hold what the evaluator saw."""
        old = [(self._objects[handle], contents) for handle, contents in self._contents.items()]
        return [self.encode(it) for it, contents in old if not _native.is_same(snapshot(it), contents)]

    def encode(self, value: Any, is_copy: bool = False) -> Term:
        if self._depth == _MAX_DEPTH:
            raise CompilerOnly(f"a captured value is nested more than {_MAX_DEPTH} deep, or holds itself")
        self._depth += 1
        try:
            return self._encode(value, is_copy, lambda items: [self.encode(it, is_copy) for it in items])
        finally:
            self._depth -= 1

    def _encode(self, value: Any, is_copy: bool, each: Callable[[Any], list[Term]]) -> Term:
        kind = type(value)
        if value is None or value is ...:
            return "none" if value is None else "ellipsis"
        if kind in (bool, str):
            return {kind.__name__: value}
        if kind is float or (kind is int and value.bit_length() < 127):
            return {kind.__name__: repr(value)}
        if kind is DType:
            return {"type": [None, value]}
        if (name := type_name(value)) and _native.element_type(name):
            return {"type": [self._handle(value), name]}
        if kind in (slice, range):
            return {kind.__name__: each([value.start, value.stop, value.step])}
        if kind in (tuple, frozenset) and len(value) <= MAX_ITEMS:
            return {"tuple" if kind is tuple else "set": each(value)}
        if kind is dict and any(isinstance(key, Unpacked) for key in value):
            parts = [item if isinstance(key, Unpacked) else {key: item} for key, item in value.items()]
            return self.encode(Symbolic._merged(parts), True)
        if kind in (list, dict) and len(value) <= MAX_ITEMS:
            if is_copy:
                return {kind.__name__: [None, each(snapshot(value))]}
            handle = self._handle(value)
            self._contents[handle] = self._ledger.read(snapshot, value)
            return {kind.__name__: [handle, each(self._contents[handle])]}
        if isinstance(value, Lent):
            is_ours = self._lent.get(value._key) is value
            return {"lent": value._key} if is_ours else self.foreign(value)
        if isinstance(value, Symbolic):
            return self._expression(value)
        if isinstance(value, Spelled):
            return value._term(self)
        if isinstance(value, Source):
            return {"function": self._handle(value if value.outer else value.function)}
        if path := library_path(value):
            return {"path": path}
        if kind is FunctionType and not self._ledger.source(value).obstacle:
            return {"function": self._handle(value)}
        return self.foreign(value)

    def _expression(self, value: Symbolic) -> Term:
        operation, *operands = value._parts()
        if operation == "path":
            return {"path": operands[0]}
        if operation == "call":
            named = self.encode(dict(operands[2]), True) if any(map(_is_spread, operands[2])) else None
            flat = [self.encode(part) for entry in operands[2] for part in entry] if named is None else []
            return {"apply": ["call", [*map(self.encode, operands[:2]), named or {"dict": [None, flat]}]]}
        return {"apply": [operation, [self.encode(operand) for operand in operands]]}

    def decode(self, term: Term) -> Any:
        if isinstance(term, str):
            return None if term == "none" else ...
        ((kind, content),) = term.items()
        match kind:
            case "bool" | "int" | "float" | "str":
                return getattr(builtins, kind)(content)
            case "type":
                return DType(content[1]) if content[0] is None else self._objects[content[0]]
            case "tuple" | "set":
                return (tuple if kind == "tuple" else frozenset)(map(self.decode, content))
            case "slice" | "range":
                return getattr(builtins, kind)(*map(self.decode, content))
            case "list":
                return [self.decode(item) for item in content[1]]
            case "dict":
                flat = [self.decode(item) for item in content[1]]
                return dict(zip(flat[::2], flat[1::2], strict=True))
            case "path":
                return _at(content)
            case "lent":
                return self._lent.setdefault((*content,), Lent(*content))
            case _:
                return self._objects[content if kind == "function" else content[0]]


def _is_spread(entry: tuple[Any, Any]) -> bool:
    return isinstance(entry[0], Unpacked)


def _at(path: str) -> Any:
    """What a dotted name means."""
    parent, _, name = path.rpartition(".")
    return sys.modules.get(path) or (getattr(_at(parent), name) if parent else __import__(path))
