"""Writes a function, and all that it captures, as scripts for the compiler.

Each Python function becomes one script: its own lines at their own numbers, and then an assignment for each
name that it takes from around it.

    BLOCK = 64                  (blank)
    @T.jit                      (blank)
    def double(x):        ->    def double(x):
        ... BLOCK ...               ... BLOCK ...
                                _defined_ = double
                                BLOCK = 64

Whatever was read on the way gets a *guard*, by which a later call sees that it has changed.
"""

import ast
import builtins
import contextlib
import enum
import functools
import math
import re
import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn, TypeAlias

from wavetile._errors import CompileError
from wavetile._source import Source, Uses
from wavetile._symbolic import DType, Symbolic, Unpacked, type_name

#: A function that reads a captured value, and what it gave.
Guard: TypeAlias = tuple[Callable[[], Any], Any]

#: The packages that the compiler knows by name, with what a script calls each.
_PACKAGES = "wavetile tilelang tvm math itertools functools types typing torch numpy"
_KNOWN = {name: f"_{name}_" for name in _PACKAGES.split()}
_IMPORTS = "import " + ", ".join(f"{name} as {alias}" for name, alias in _KNOWN.items()) + ", _captured_\n"
_MAX_FUNCTIONS = 200
_MAX_DEPTH = 32
#: How many objects deep the fields of one that a function passes on are followed.
_MAX_OBJECTS = 3
_MAX_ITEMS = 1 << 16
_WHOLE: Uses = {"": {}}
_MISSING = object()
_OF_TENSORS = {"shape", "dtype", "ndim"}


class Spelled:
    """Something of ours that stands for an expression in a script."""

    def _spell(self, writer: "Writer") -> str:
        raise NotImplementedError


class Macro(Spelled):
    """A function that kernels inline."""

    def __init__(self, function: Any) -> None:
        self._source = source_of(function)
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"`{self._source.function.__name__}` is a macro, so only a kernel can call it")

    def _spell(self, writer: "Writer") -> str:
        return f"_wavetile_.language.macro({writer.function(self._source)})"


def source_of(function: Any) -> Source:
    """The source of a function that is being decorated."""
    inner = _unwrapped(function)
    if not isinstance(inner, FunctionType):
        raise TypeError(f"a kernel must be a Python function, and this is {function!r}")
    source = Source(inner)
    source.remember_frames(sys._getframe())
    return source


def _unwrapped(value: Any) -> Any:
    """The function in a cache, which changes nothing that it computes. Any other wrapper may."""
    return value.__wrapped__ if isinstance(value, functools._lru_cache_wrapper | staticmethod) else value


def literal(value: Any) -> str | None:
    """A value as a Python literal, if it is one."""
    if name := type_name(value):
        return repr(name)
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, float):
        return float.__repr__(value) if math.isfinite(value) else None
    if isinstance(value, int | str):
        return int.__repr__(value) if isinstance(value, int) else str.__repr__(value)
    if _is_numpy_scalar(value):
        return literal(value.item())
    if isinstance(value, tuple | list | dict) and not hasattr(value, "_fields"):
        items = [literal(item) for item in (value.items() if isinstance(value, dict) else value)]
        if None not in items:
            return _display(value, literal)
    return None


def _is_numpy_scalar(value: Any) -> bool:
    return type(value).__module__ == "numpy" and not hasattr(value, "__len__") and hasattr(value, "item")


def _display(value: Any, spell: Callable[[Any], str | None]) -> str:
    """A collection, with its items as `spell` writes them. A set's are in a fixed order."""
    if isinstance(value, dict):
        keys = ["**" if isinstance(key, Unpacked) else f"{spell(key)}: " for key in value]
        return (
            "{"
            + ", ".join(f"{key}{spell(item)}" for key, item in zip(keys, value.values(), strict=True))
            + "}"
        )
    items = [f"{spell(item)}, " for item in value]
    if isinstance(value, tuple):
        return f"({''.join(items)})"
    if isinstance(value, list):
        return f"[{''.join(items)}]"
    return "{" + ("".join(sorted(items)) or "*()") + "}"


def _contents(value: Any) -> tuple[Any, ...]:
    return (*value, *value.values()) if isinstance(value, dict) else tuple(value)


def _is_true(value: Any) -> bool:
    try:
        return bool(value)
    except (TypeError, ValueError):
        return False


def _known_path(path: str) -> str | None:
    """What a script calls a module that the compiler knows."""
    root, dot, rest = path.partition(".")
    # These are read like a user's own functions.
    if path == "wavetile.as_tilelang._targets":
        return None
    # What the package's other modules define has the same name in `T`.
    if path.startswith(("wavetile.as_tilelang", "wavetile._")):
        return "_wavetile_.language"
    return _KNOWN[root] + dot + rest if root in _KNOWN else None


class Writer:
    """Collects the scripts and the guards behind some expressions."""

    def __init__(self, probes: dict[str | None, str]) -> None:
        #: The place of each attribute that any function asks for by its name, as in `Parsed.probes`.
        self.probes = dict(probes)
        self.guards: list[Guard] = []
        #: The path that an import finds each by, the path that messages show, and its text.
        self._scripts: list[tuple[str, str, str]] = []
        self._numbers: dict[FunctionType, int] = {}
        #: A number for each value that cannot be written, by its `id`.
        self._opaque: dict[int, int] = {}
        self._depth = self._objects = 0

    def scripts(self, name: str, expression: str) -> list[tuple[str, str, str]]:
        """A main script in which `name` is the expression, and then the others."""
        return [("", f"<call of {name}>", _with_imports(f"{name} = {expression}\n")), *self._scripts]

    def _read(self, read: Callable[..., Any], *arguments: Any) -> Any:
        value = read(*arguments)
        # Nobody binds the name of a library anew.
        if not (isinstance(value, ModuleType) and _known_path(value.__name__)):
            self.guards.append((partial(read, *arguments), value))
        return value

    def function(self, source: Source) -> str:
        """An expression for a function, without its decorators."""
        function = source.function
        if function not in self._numbers:
            if len(self._numbers) == _MAX_FUNCTIONS:
                raise CompileError(
                    f"a kernel can use at most {_MAX_FUNCTIONS} functions\n --> {source.place}"
                )
            self.probes |= {name: f"{source.path}:{line}" for name, line in source.definition.probes.items()}
            number = self._numbers[function] = len(self._numbers)
            around, self._depth, self._objects = (self._depth, self._objects), 0, 0
            text = source.definition.text + _with_imports("".join(self._assignments(source)))
            # The compiler refuses what would mean something else to TileLang.
            text += "import tilelang.language as TileLang\n" * source.imports_tilelang
            self._depth, self._objects = around
            self._scripts.append((f"_function_{number}_.py", source.path, text))
        return f"_function_{self._numbers[function]}_._function_"

    def _assignments(self, source: Source) -> list[str]:
        function, definition = source.function, source.definition
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        values = {}
        for name in definition.free:
            if name in cells:
                with contextlib.suppress(ValueError):
                    values[name] = self._read(getattr, cells[name], "cell_contents")
            elif name in source.outer:
                values[name] = source.outer[name]
            elif name in function.__globals__ or not hasattr(builtins, name):
                values[name] = self._read(function.__globals__.get, name, _MISSING)
        lines = [
            f"{name} = {self.spell(value, definition.free[name])}\n"
            for name, value in values.items()
            if value is not _MISSING
        ]
        # Python has evaluated the defaults, where their names may have meant something else.
        arguments = definition.node.args
        in_order = [parameter.arg for parameter in arguments.posonlyargs + arguments.args]
        written = dict(zip(reversed(in_order), reversed(arguments.defaults), strict=False))
        defaults = dict(zip(reversed(in_order), reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        defaults = {
            name: value for name, value in defaults.items() if not isinstance(written.get(name), ast.Constant)
        }
        return [*lines, f"_function_ = {self.with_defaults('_defined_', defaults, definition.own)}\n"]

    def with_defaults(self, function: str, defaults: dict[str, Any], uses: Uses) -> str:
        named = "".join(
            f", {name}={self.spell(value, uses.get(name, _WHOLE))}" for name, value in defaults.items()
        )
        return f"_functools_.partial({function}{named})" if defaults else function

    def unguarded(self, value: Any) -> str:
        """An expression for a decorator's argument, in whose lists no later change is looked for."""
        return literal(value) or self.spell(value)

    def spell(self, value: Any, uses: Uses = _WHOLE) -> str:
        """An expression for a value, of which a function makes these uses."""
        if self._depth == _MAX_DEPTH:
            raise CompileError(f"a captured value is nested more than {_MAX_DEPTH} deep, or holds itself")
        self._depth += 1
        text = self._spell(_unwrapped(value), uses)
        self._depth -= 1
        return text

    def _spell(self, value: Any, uses: Uses) -> str:
        if isinstance(value, Spelled):
            return value._spell(self)
        if isinstance(value, Symbolic):
            return value._text(self.spell)
        if "" in uses and self.is_more_than_literal(value):
            return self._object(value, uses | ({"name": {}} if isinstance(value, enum.Enum) else {}))
        if isinstance(value, enum.Enum):
            is_plain = "" in uses and literal(value)
            return (
                is_plain or f"_types_.SimpleNamespace(name={value.name!r}, value={self.spell(value.value)})"
            )
        is_record = isinstance(value, tuple) and any(name in uses for name in getattr(value, "_fields", ()))
        if isinstance(value, tuple | list | dict | set | frozenset) and not is_record:
            if len(value) > _MAX_ITEMS:
                return self._unavailable(value)
            if not isinstance(value, tuple | frozenset):
                self._read(_contents if isinstance(value, dict) else tuple, value)
            return _display(value, self.spell)
        if text := literal(value):
            return f"({text})" if text.startswith("-") else text
        if isinstance(value, float) or _is_numpy_scalar(value):
            return "(-_math_.inf)" if value == -math.inf else f"_math_.{value}"
        if isinstance(value, range):
            return repr(value)
        if isinstance(value, ModuleType) and (path := _known_path(value.__name__)):
            return path
        if isinstance(value, FunctionType | BuiltinFunctionType | type):
            if value in vars(builtins).values():
                return value.__name__
            if path := _known_path(value.__module__ or ""):
                return f"{path}.{'dtype' if value.__name__ == 'DType' else value.__name__}"
        if isinstance(value, FunctionType):
            return self._helper(value)
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return self._helper(value.__func__, value.__self__)
        if isinstance(value, partial):
            function, args, kwargs = (self.spell(part) for part in (value.func, value.args, value.keywords))
            return f"(lambda *args, **kwargs: {function}(*{args}, *args, **{{**{kwargs}, **kwargs}}))"
        return self._object(value, uses)

    def _helper(self, function: FunctionType, *instance: Any) -> str:
        """An expression for a plain function, or for a method of an instance."""
        source = Source(function)
        # A notebook's `autoreload` gives a function new code.
        self._read(getattr, function, "__code__")
        try:
            own, arguments = source.definition.own, source.definition.node.args
        except CompileError:
            return self._unavailable(function, function.__name__)
        if not instance:
            return self.function(source)
        first = [*arguments.posonlyargs, *arguments.args][:1]
        owner = self.spell(instance[0], own.get(first[0].arg, {}) if first else _WHOLE)
        return f"(lambda *args, **kwargs: {self.function(source)}({owner}, *args, **kwargs))"

    def _object(self, value: Any, uses: Uses) -> str:
        """Any other object is the attributes that are read from it, and its fields if it is passed on."""
        wanted = {name: inner for name, inner in uses.items() if name}
        is_tensor = hasattr(type(value), "__dlpack__")
        if is_tensor and not wanted.keys() & _OF_TENSORS:
            return self._unavailable(value)
        if "" in uses:
            # What stands for it would always be true.
            has_truth = not is_tensor and any(hasattr(type(value), name) for name in ("__bool__", "__len__"))
            if (has_truth and not self._read(_is_true, value)) or (
                self._objects >= _MAX_OBJECTS and not wanted
            ):
                return self._unavailable(value)
            if self._objects < _MAX_OBJECTS and not is_tensor and not isinstance(value, ModuleType):
                fields = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
                wanted = {name: _WHOLE for name in fields if name.isidentifier() and name[0] != "_"} | wanted
            wanted |= {name: wanted.get(name, {}) | _WHOLE for name in self._probed(value)}
        self._objects += 1
        found = {name: self._read(getattr, value, name, _MISSING) for name in wanted}
        hidden = found.keys() - _OF_TENSORS if is_tensor else ()
        named = [
            f"{name}={self._unavailable(value) if name in hidden else self.spell(item, wanted[name])}"
            for name, item in found.items()
            if item is not _MISSING
        ]
        self._objects -= 1
        if named or "" not in uses:
            return f"_types_.SimpleNamespace({', '.join(named)})"
        # It has none of the attributes that are asked for, and must still differ from other objects.
        text = self._unavailable(value)
        return f"_types_.SimpleNamespace(_identity_={text!r})" if self.probes else text

    def _probed(self, value: Any) -> list[str]:
        """The attributes that an object which is passed on may be asked for by name."""
        if None in self.probes:
            raise CompileError(
                f"this may ask a captured `{type(value).__name__}` for an attribute whose name is computed\n"
                f" --> {self.probes[None]}\n  = help: write the name out, or ask outside the function"
            )
        return [name for name in self.probes if name]

    def is_more_than_literal(self, value: Any) -> bool:
        """Whether a value that is like a literal has an attribute of its own class that may be asked for."""
        base = next(
            (kind for kind in (tuple, list, dict, int, float, str, enum.Enum) if isinstance(value, kind)),
            None,
        )
        if not base or type(value) in (base, bool, DType) or _is_numpy_scalar(value):
            return False
        return any(hasattr(value, name) and not hasattr(base, name) for name in self._probed(value))

    def _unavailable(self, value: Any, name: str = "") -> str:
        """An expression that is an error wherever it is used, but for comparing it with another."""
        name, number = name or type(value).__name__, self._opaque.setdefault(id(value), len(self._opaque))
        return f"_captured_.{name if name.isidentifier() else 'value'}.number_{number}"


def _with_imports(statements: str) -> str:
    return (
        _IMPORTS
        + "".join(f"import {name}\n" for name in sorted({*re.findall(r"_function_\d+_", statements)}))
        + statements
    )
