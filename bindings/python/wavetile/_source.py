"""A Python function's text, and whether the compiler or Python is to run it."""

import ast
import functools
import linecache
import os
import re
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from wavetile._errors import CompileError

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

#: The syntax that only Python runs.
_OBSTACLES: dict[type, str] = {
    ast.Yield: "it is a generator",
    ast.YieldFrom: "it is a generator",
    ast.ClassDef: "it defines a class",
    ast.Global: "it has a `global`",
    ast.Match: "it has a `match`",
    ast.AsyncFunctionDef: "it has an `async`",
    ast.TryStar: "it has an `except*`",
}
#: Our own modules that need the compiler's target or `T`, and so are read as a user's are.
_READ = ("wavetile.as_tilelang._targets", "wavetile._schedulers")
#: Where the standard library and other installed packages are.
_INSTALLED = (os.path.dirname(os.__file__), "<frozen ")
#: The text of each function's file as it first was, since a file may change while Python runs.
_TEXTS: WeakKeyDictionary[FunctionType, tuple[CodeType, str]] = WeakKeyDictionary()
#: A file that is older than this is as Python read it.
_START = time.time()


def _read(function: FunctionType) -> str:
    path = function.__code__.co_filename
    if path == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    linecache.checkcache(path)
    text = sys.intern("".join(linecache.getlines(path, function.__globals__)))
    is_newer = os.path.isfile(path) and os.path.getmtime(path) > _START - 1
    return "" if is_newer and not _is_made_of(text, function.__code__) else text


def _is_made_of(text: str, code: CodeType) -> bool:
    """Whether Python compiles a function of this text to this code, as far as that can be told."""
    # pytest rewrites each `assert`.
    if any(name.startswith("@py") for name in code.co_names):
        return True
    return signature(code) in _signatures(text)


def signature(code: CodeType) -> tuple[Any, ...]:
    """What two functions' code shares if their text is the same."""
    # Unlike a comparison, `repr` tells 1 from 1.0, and finds a NaN equal to itself.
    constants = (
        signature(it) if isinstance(it, CodeType) else it if isinstance(it, frozenset) else repr(it)
        for it in code.co_consts
    )
    return code.co_name, code.co_firstlineno, code.co_code, code.co_names, code.co_freevars, *constants


@functools.lru_cache(maxsize=16)
def _signatures(text: str) -> list[tuple[Any, ...]]:
    try:
        codes = [compile(text, "<string>", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return []
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return [signature(code) for code in codes]


class Source:
    """One function's definition."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.path = function.__code__.co_filename
        code, self._text = _TEXTS.get(function, (None, ""))
        if code is not function.__code__:
            self._text = _read(function)
            _TEXTS[function] = function.__code__, self._text
        #: Variables of the functions around it that only its annotations use, which no closure holds.
        self.outer: dict[str, Any] = {}

    @property
    def place(self) -> str:
        return f"{self.path}:{self.function.__code__.co_firstlineno}"

    @property
    def imports_tilelang(self) -> bool:
        return re.search(r"^\s*(import|from) tilelang\b", self._text, re.MULTILINE) is not None

    # A `cached_property` takes a lock, which a child of `fork` could find held for ever.
    @property
    def definition(self) -> "Parsed":
        found = _find(self._text, self.function.__code__)
        if found is None:
            raise CompileError(
                f"the text of `{self.function.__name__}` cannot be found, and the compiler reads it\n"
                f" --> {self.place}\n"
                "  = help: define it in a file or in a notebook's cell, and reload a file that is edited"
            )
        return found

    @property
    def is_readable(self) -> bool:
        found = _find(self._text, self.function.__code__)
        return found is not None and not found.obstacle

    @property
    def obstacle(self) -> str | None:
        """Why Python runs it, if it does. The compiler reads a user's code, which may use `T`."""
        names = self.function.__globals__
        is_installed = self.path.startswith(_INSTALLED) or "-packages" + os.sep in self.path
        is_installed |= names.get("__name__", "").startswith("wavetile.")
        if is_installed and names.get("__name__") not in _READ:
            modules = (value.__name__ for value in list(names.values()) if isinstance(value, ModuleType))
            if not any(name.partition(".")[0] in ("wavetile", "tilelang", "torch") for name in modules):
                return "it is a library's"
            if names.get("__name__", "").partition(".")[0] in ("torch", "triton", "wavetile"):
                return "it is a library's"
        found = _find(self._text, self.function.__code__)
        return found.obstacle if found else "its text cannot be found, or has been edited"

    def defaults(self, read: Callable[..., Any]) -> dict[str, Any]:
        """Those that Python has evaluated, where their names may have meant something else."""
        arguments = self.definition.node.args
        in_order = [parameter.arg for parameter in arguments.posonlyargs + arguments.args][::-1]
        positional = (read(getattr, self.function, "__defaults__") or ()) if arguments.defaults else ()
        named = dict(read(_named_defaults, self.function)) if arguments.kwonlyargs else {}
        return dict(zip(in_order, positional[::-1], strict=False)) | named

    def unknown(self, name: str) -> str:
        """The error for a name that is nowhere around the function."""
        import difflib

        known = [*self.definition.names - {name}, *self.function.__globals__]
        return f"unknown name `{name}`" + "".join(
            f"\nhelp: did you mean `{near}`?" for near in difflib.get_close_matches(name, known, 1, 0.75)
        )

    def remember_frames(self, frame: FrameType | None) -> None:
        """Fills `outer` from the frames that are defining the function now."""
        inner = self.function.__code__
        bound = {*inner.co_freevars, *inner.co_varnames, *inner.co_cellvars}
        while frame and "." in inner.co_qualname:
            if any(constant is inner for constant in frame.f_code.co_consts):
                variables, inner = frame.f_locals, frame.f_code
                if "__qualname__" in variables:
                    # A function's body does not see the names of a class around it.
                    variables = {
                        name: variables[name]
                        for name in variables.keys() - {*self.function.__code__.co_names}
                    }
                self.outer = {
                    name: variables[name] for name in self.definition.names - bound if name in variables
                } | self.outer
            frame = frame.f_back


def _named_defaults(function: FunctionType) -> tuple[tuple[str, Any], ...]:
    return tuple((function.__kwdefaults__ or {}).items())


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]


class Parsed:
    """A function's syntax."""

    def __init__(self, node: Definition, text: str, code: CodeType) -> None:
        self.node = node
        inside = list(ast.walk(node))
        self.names = {inner.id for inner in inside if isinstance(inner, ast.Name)}
        self.obstacle = next((_OBSTACLES[type(it)] for it in inside if type(it) in _OBSTACLES), None)
        private = (it.attr for it in inside if isinstance(it, ast.Attribute) and it.attr.startswith("__"))
        if any(known != name and known.endswith(name) for name in private for known in _names(code)):
            self.obstacle = "it uses a class's private name"
        if any({*it.names} & {*code.co_freevars} for it in inside if isinstance(it, ast.Nonlocal)):
            self.obstacle = "it assigns to a variable of the function around it"
        if self.names & {"locals", "globals", "eval", "exec"}:
            self.obstacle = "it asks for its own variables"
        # Each line keeps its number. Decorators are left out, since Python has applied them.
        if isinstance(node, ast.Lambda):
            body = "\n" * (node.body.lineno - node.lineno) + (ast.get_source_segment(text, node.body) or "")
            first, own = "", f"def _lambda_({ast.unparse(node.args)}): return ({body})"
        else:
            first = "if True:" if node.col_offset else ""
            own = "\n".join(text.split("\n")[node.lineno - 1 : node.end_lineno])
        self.text = first + "\n" * (node.lineno - 1) + f"{own}\n"


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[Definition]:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


@functools.lru_cache(maxsize=1024)
def _find(text: str, code: CodeType) -> Parsed | None:
    def starts_there(node: Definition) -> bool:
        first = [*getattr(node, "decorator_list", []), node][0]
        return first.lineno == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name

    def holds_the_code(node: Definition) -> bool:
        if isinstance(node, ast.FunctionDef):
            return True
        # One line may have several lambdas. An instruction with no width belongs to none.
        start, end = (
            (node.body.lineno, node.body.col_offset),
            (node.body.end_lineno, node.body.end_col_offset),
        )
        places = [
            (line, first, last_line, last) for line, last_line, first, last in code.co_positions() if last
        ]
        return all(start <= place[:2] and place[2:] <= end for place in places)

    nodes = [node for node in _definitions(text) if starts_there(node) and holds_the_code(node)]
    return Parsed(nodes[-1], text, code) if nodes else None


def source_of(function: Any) -> Source:
    """The source of a function that is being decorated."""
    # A cache changes nothing that a function computes. Any other wrapper may.
    is_wrapped = isinstance(function, functools._lru_cache_wrapper | staticmethod)
    inner = function.__wrapped__ if is_wrapped else function
    if not isinstance(inner, FunctionType):
        raise TypeError(f"a kernel must be a Python function, and this is {function!r}")
    source = Source(inner)
    source.remember_frames(sys._getframe())
    return source
