"""A Python function's text, and the names that it takes from around it."""

import ast
import functools
import keyword
import linecache
import os
import re
import sys
import time
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from wavetile._errors import CompileError

#: The attributes that are read from a value, each with its own. The empty name is any other use.
Uses: TypeAlias = dict[str, "Uses"]
Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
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

    def remember_frames(self, frame: FrameType | None) -> None:
        """Fills `outer` from the frames that are defining the function now."""
        inner = self.function.__code__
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
                    name: variables[name] for name in self.definition.free if name in variables
                } | self.outer
            frame = frame.f_back


class Parsed:
    """A function's syntax."""

    def __init__(self, node: Definition, text: str) -> None:
        self.node = node
        self.free: Uses = {}
        #: What it reads from each of its parameters and variables.
        self.own: Uses = {}
        _collect_function(node, self.free, self.own)
        #: The line of each attribute that it asks for with `hasattr`, or `getattr`. None is a name that
        #: is computed, where a missing attribute would be no error.
        self.probes: dict[str | None, int] = {}
        for call in ast.walk(node):
            match call:
                case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(name)), *_]) if (
                    name.isidentifier() and not keyword.iskeyword(name)
                ):
                    self.probes[name] = call.lineno
                case ast.Call(ast.Name("getattr"), [_, _, _]) | ast.Call(ast.Name("hasattr")):
                    self.probes[None] = call.lineno
        # Each line keeps its number. Decorators are left out, since Python has applied them.
        if isinstance(node, ast.Lambda):
            body = "\n" * (node.body.lineno - node.lineno) + (ast.get_source_segment(text, node.body) or "")
            name, first, own = "_lambda_", "", f"def _lambda_({ast.unparse(node.args)}): return ({body})"
        else:
            name, first = node.name, "if True:" if node.col_offset else ""
            own = "\n".join(text.split("\n")[node.lineno - 1 : node.end_lineno])
        #: Statements that bind it to `_defined_`.
        self.text = first + "\n" * (node.lineno - 1) + f"{own}\n_defined_ = {name}\n"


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
    return Parsed(nodes[-1], text) if nodes else None


def _merge(into: Uses, uses: Uses) -> None:
    for name, inner in uses.items():
        _merge(into.setdefault(name, {}), inner)


def _collect_function(node: Definition, free: Uses, own: Uses) -> None:
    parameters = [inner for inner in ast.iter_child_nodes(node.args) if isinstance(inner, ast.arg)]
    for parameter in parameters:
        if parameter.annotation:
            _collect(parameter.annotation, free, set())
    body = node.body if isinstance(node.body, list) else [node.body]
    _collect_scope(body, {parameter.arg for parameter in parameters}, free, own)


def _collect_scope(nodes: list[Any], bound: set[str], free: Uses, own: Uses) -> None:
    used: Uses = {}
    for node in nodes:
        _collect(node, used, bound)
    shared = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    for name, uses in used.items():
        _merge(own if name in bound - shared else free, {name: uses})


def _collect(node: ast.AST, used: Uses, bound: set[str]) -> None:
    """Adds the names that some syntax reads, and those that it binds in its own scope."""
    chain: Uses = {"": {}}
    while isinstance(node, ast.Attribute):
        chain = {node.attr: chain}
        node = node.value
    if isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Load):
            _merge(used, {node.id: chain})
        else:
            bound.add(node.id)
    elif isinstance(node, ast.alias):
        bound.add(node.asname or node.name.partition(".")[0])
    elif isinstance(node, ast.FunctionDef | ast.Lambda):
        bound.add(getattr(node, "name", ""))
        _collect_function(node, used, {})
        for outer in filter(
            None, [*getattr(node, "decorator_list", []), *node.args.defaults, *node.args.kw_defaults]
        ):
            _collect(outer, used, bound)
    elif isinstance(node, _COMPREHENSIONS):
        _collect(node.generators[0].iter, used, bound)
        _collect_scope(list(ast.iter_child_nodes(node)), set(), used, {})
    else:
        for inner in ast.iter_child_nodes(node):
            _collect(inner, used, bound)
