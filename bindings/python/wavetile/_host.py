"""The evaluator's host: it answers the compiler's questions about Python's objects.

`lang/src/host.rs` describes the questions, and the terms that they are made of.
"""

import builtins
import functools
import importlib
import json
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from wavetile import _native
from wavetile._errors import CompileError
from wavetile._guards import Guard, Ledger, enter, leave, outcome, snapshot
from wavetile._source import Source
from wavetile._symbolic import CompilerOnly, Spelled, Symbolic, on_behalf_of_compiler, type_name
from wavetile._terms import MAX_ITEMS, Term, Terms, library_path

_ABSENT = object()
#: The operations whose results are not used, and those and others that may change an object.
_STATEMENTS = {"do", "setattr", "delattr", "setitem", "delitem", "store"}
_EFFECTS = _STATEMENTS | {"call", "share", "iter", "next", "enter", "exit"}
#: The modules whose functions only tell the user something.
_REPORTERS = ("logging", "warnings", "_warnings", "_io")


def _call(callee: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> Any:
    return callee(*args, **dict(zip(named[::2], named[1::2], strict=True)))


def _do(callee: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> None:
    _call(callee, args, named)


def _items(iterable: Any) -> tuple[Any, ...]:
    items = tuple(islice(iterable, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise CompilerOnly(f"the compiler takes at most {MAX_ITEMS} items of a `{type(iterable).__name__}`")
    return items


def _entries(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return tuple(part for key in _items(mapping.keys()) for part in (key, mapping[key]))


def _filled(container: Any, contents: tuple[Any, ...]) -> Any:
    if isinstance(container, dict):
        container.clear()
        container.update(zip(contents[::2], contents[1::2], strict=True))
    else:
        container[:] = contents
    return container


def _new(kind: type, contents: tuple[Any, ...]) -> Any:
    return _filled(kind(), contents)


def _module(path: str) -> Any:
    """The module at a dotted path, which may be only an attribute of its parent."""
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError:
        parent, _, name = path.rpartition(".")
        if not parent or not hasattr(_module(parent), name):
            raise
        return getattr(_module(parent), name)


def _state(value: Any) -> tuple[Any, ...]:
    """What can be seen cheaply of an object's state."""
    if isinstance(value, dict | list | set | deque):
        return snapshot(value)
    is_instance = not isinstance(value, type | ModuleType | FunctionType | Symbolic)
    return snapshot(getattr(value, "__dict__", {})) if is_instance else ()


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": _call,
    "do": _do,
    "items": _items,
    "entries": _entries,
    "enter": enter,
    "exit": leave,
    "next": lambda iterator: tuple(islice(iterator, 1)),
    "is_iterator": lambda value: isinstance(value, Iterator),
    "is_hashable": lambda value: hash(value) is None,
}


class Host:
    """Python's side of one call's compilation."""

    def __init__(self) -> None:
        self.answers = _native.Transcript()
        self._ledger = Ledger()
        self._terms = Terms(self._ledger)

    def term(self, value: Any, is_copy: bool = False) -> Term:
        """A value for the compiler's entry. In a copy's lists and dicts, no later change is looked for."""
        try:
            return self._terms.encode(value, is_copy)
        except CompilerOnly as refusal:
            raise CompileError(str(refusal)) from None

    def guards(self, translation: _native.Translation) -> list[Guard]:
        """What shows that Python would still say all that a translation rests on."""
        return self._ledger.guards(translation.answers)

    def answer(self, question: str) -> str:
        operation, terms = json.loads(question)
        answer: dict[str, Any] = {"number": self._ledger.begin(), "value": "none"}
        first = self._terms.count
        try:
            answer |= self._answer(operation, [self._terms.decode(term) for term in terms])
        except (Exception, CompilerOnly) as refusal:
            answer["failure"] = str(refusal)
        if answer.get("has_effect"):
            answer |= {"made": list(range(first, self._terms.count)), "changed": self._terms.changed()}
        self._ledger.end()
        return json.dumps(answer)

    def _answer(self, operation: str, operands: list[Any]) -> dict[str, Any]:
        if instead := self._in_place_of(operation, operands, is_last_resort=False):
            return {"value": self._terms.encode(instead[0])}
        is_call, subject = operation in ("call", "do"), operands[0]
        objects = [getattr(subject, "__self__", subject), *operands[1]] if is_call else [subject]
        objects = [it for it in objects if self._terms.has(it) or it is objects[0] is not subject]
        is_used_up = is_call or operation in ("items", "next")
        touched = [it for it in objects if is_used_up and isinstance(it, Iterator)]
        if not all(map(self._ledger.has_made, touched)):
            self._ledger.distrust()
        is_update = operation.startswith("i") and hasattr(operator, f"__{operation}__") and len(operands) == 2
        has_effect = bool(operation in _EFFECTS or is_update or touched)
        is_property = operation == "getattr" and isinstance(getattr(type(subject), operands[1], 0), property)
        watched = [(it, _state(it)) for it in objects if has_effect or is_property]
        try:
            answer = {"value": self._perform(operation, operands, has_effect)}
        except _Raised as raised:
            answer = self._after(raised, operation, operands)
        touched += [it for it, state in watched if not _native.is_same(_state(it), state)]
        # The evaluator has its own copy of a plain list or dict, which it is told of apart.
        terms = [self._terms.foreign(it) for it in touched if type(it) not in (list, dict)]
        return answer | {"has_effect": has_effect or bool(touched), "touched": terms}

    def _perform(self, operation: str, operands: list[Any], has_effect: bool) -> Term:
        if operation == "definition":
            return self._definition(self._terms.source(operands[0]))
        if operation == "import":
            return self._import(*operands)
        if operation == "name":
            return self._terms.encode(self._name(self._terms.source(operands[0]), operands[1]))
        if operation == "share":
            return self._terms.encode(self._run(_new, [type(operands[0]), snapshot(operands[0])], True))
        if operation == "store":
            self._run(_filled, [operands[0], snapshot(operands[1])], True, is_discarded=True)
            self._terms.changed()
            return "none"
        function = _OPERATIONS.get(operation) or getattr(operator, operation, None)
        if operation == "do" and getattr(operands[0], "__module__", None) in _REPORTERS:
            _do(*operands)
            return "none"
        # A function in Python may read what has changed, and leave its answer in an object.
        is_function = operation == "do" and isinstance(operands[0], FunctionType | MethodType)
        is_discarded = operation in _STATEMENTS and not is_function
        value = self._run(function or getattr(builtins, operation), operands, has_effect, is_discarded)
        return self._terms.encode(value)

    def _run(
        self, function: Callable[..., Any], operands: list[Any], has_effect: bool, is_discarded: bool = False
    ) -> Any:
        with on_behalf_of_compiler():
            try:
                value = function(*operands)
            except (Exception, CompilerOnly) as exception:
                raise _Raised(exception.with_traceback(None), (function, *operands)) from None
            self._ledger.note(function, operands, value, has_effect, is_discarded)
        return value

    def _after(self, raised: "_Raised", operation: str, operands: list[Any]) -> dict[str, Any]:
        """The answer to an operation that has raised an exception."""
        exception = raised.exception
        is_cache = operation in ("call", "do") and isinstance(operands[0], functools._lru_cache_wrapper)
        if (is_cache or isinstance(exception, CompilerOnly)) and (
            instead := self._in_place_of(operation, operands, is_last_resort=True)
        ):
            return {"value": self._terms.encode(instead[0])}
        if isinstance(exception, CompilerOnly):
            return {"failure": f"{exception}{self._why_not_read(operation, operands)}"}
        if raised.step:
            self._ledger.note(outcome, raised.step, exception, has_effect=True)
        failure = f"Python raises {type(exception).__name__}: {exception}"
        is_unknown = operation == "name" and isinstance(exception, NameError)
        return {"value": self._terms.encode(exception), "failure": str(exception) if is_unknown else failure}

    def _why_not_read(self, operation: str, operands: list[Any]) -> str:
        callee = operands[0] if operation in ("call", "do") else None
        function = getattr(callee, "__func__", callee)
        if isinstance(function, FunctionType):
            return f"\nhelp: Python runs `{function.__name__}`, because {Source(function).obstacle}"
        if hasattr(type(operands[0]), "__dlpack__"):
            kind = type(operands[0]).__name__
            return f"\nhelp: a captured `{kind}` cannot be compiled in; pass it as an argument"
        return "\nhelp: write it as a plain function, whose text the compiler can read"

    def _in_place_of(self, operation: str, operands: list[Any], is_last_resort: bool) -> tuple[Any] | None:
        """An expression for the compiler that does the same. Some are right only if Python has failed."""
        if operation in ("call", "do"):
            callee, args, named = operands
            return self._in_place_of_call(callee, args, _new(dict, named), is_last_resort)
        if not is_last_resort or operation in ("name", "import", "definition"):
            return None
        owner, *others = operands
        method = getattr(type(owner), f"__{operation.strip('_')}__", None)
        if operation in ("getattr", "setattr") and isinstance(
            it := getattr(type(owner), others[0], 0), property
        ):
            method, others = it.fget if operation == "getattr" else it.fset, others[1:]
        return self._in_place_of_call(method, (owner, *others), {}, True) if method else None

    def _in_place_of_call(
        self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_last_resort: bool
    ) -> tuple[Any] | None:
        def inner(function: Any, *first: Any, **named: Any) -> tuple[Any] | None:
            return self._in_place_of_call(function, (*first, *args), named | kwargs, is_last_resort)

        if isinstance(callee, Symbolic | Spelled) or (library_path(callee) or "").startswith("wavetile."):
            return (Symbolic._call(callee, args, kwargs),)
        if isinstance(callee, FunctionType):
            source = self._ledger.source(callee)
            is_read = not source.obstacle or (is_last_resort and source.is_readable)
            return (Symbolic._call(source, args, kwargs),) if is_read else None
        if isinstance(callee, MethodType):
            return inner(*(self._ledger.read(getattr, callee, name) for name in ("__func__", "__self__")))
        if type(callee) is functools.partial:
            parts = (self._ledger.read(getattr, callee, name) for name in ("func", "args", "keywords"))
            function, first, named = parts
            self._ledger.read(snapshot, named)
            return inner(function, *first, **named)
        if isinstance(callee, functools._lru_cache_wrapper):
            return inner(callee.__wrapped__) if is_last_resort else None
        if isinstance(callee, BuiltinFunctionType):
            return None
        if isinstance(callee, staticmethod):
            return inner(callee.__func__)
        if isinstance(callee, type):
            if not is_last_resort or callee.__new__ is not object.__new__:  # type: ignore[comparison-overlap]
                return None
            instance = self._run(object.__new__, [callee], True)
            started = inner(callee.__init__, instance)  # type: ignore[misc]
            return started and (Symbolic("getitem", (*started, instance), 1),)
        method = self._ledger.read(getattr, type(callee), "__call__", None)
        return inner(method, callee) if isinstance(method, FunctionType | Spelled) else None

    def _definition(self, source: Source) -> Term:
        package = source.function.__globals__.get("__package__")
        facts = source.path, source.definition.text, f"{package}." if package else "", source.imports_tilelang
        # A notebook's `autoreload` gives a function new code.
        self._ledger.read(getattr, source.function, "__code__")
        defaults = [self._terms.encode(part) for part in snapshot(source.defaults(self._ledger.read))]
        return {"tuple": [*map(self._terms.encode, facts), {"dict": [None, defaults]}]}

    def _name(self, source: Source, name: str) -> Any:
        function, read = source.function, self._ledger.read
        if name in function.__code__.co_freevars:
            value = read(_in_closure, function, function.__code__.co_freevars.index(name))
        elif name in source.outer:
            value = source.outer[name]
        elif name in function.__globals__ or not hasattr(builtins, name):
            value = read(function.__globals__.get, name, _ABSENT)
        else:
            value = getattr(builtins, name)
        if value is _ABSENT:
            raise _Raised(NameError(source.unknown(name)), None)
        return value

    def _import(self, path: str, name: str | None) -> Term:
        try:
            module = value = _module(path)
            if name is not None:
                value = getattr(module, name) if hasattr(module, name) else _module(f"{path}.{name}")
        except Exception as exception:
            self._ledger.read(sys.modules.__contains__, path)
            raise _Raised(exception.with_traceback(None), None) from None
        is_fixed = library_path(module) and (callable(value) or library_path(value) or type_name(value))
        if name is not None and not is_fixed:
            self._ledger.read(getattr, module, name, _ABSENT)
        # The evaluator has found no function of its own at this path.
        is_known = library_path(value) == f"{path}.{name}" and not isinstance(value, ModuleType)
        is_known = is_known and not _native.element_type(type_name(value) or "")
        return self._terms.foreign(value) if is_known else self._terms.encode(value)


class _Raised(Exception):
    """Carries an exception of the user's past the host's own code, with the step that raised it."""

    def __init__(self, exception: BaseException, step: tuple[Any, ...] | None) -> None:
        self.exception, self.step = exception, step


def _in_closure(function: FunctionType, index: int) -> Any:
    try:
        return (function.__closure__ or ())[index].cell_contents
    except ValueError:
        return _ABSENT
