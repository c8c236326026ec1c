"""Guards: how a later call sees whether Python would still give the answers that a kernel was compiled from.

A *step* is a function, its operands and its result. One on objects that outlive the compilation is its own
guard. Objects that a step has made, such as `Config(n)`, are made again, and the steps on them done again.
"""

from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from wavetile import _native
from wavetile._source import Source
from wavetile._symbolic import CompilerOnly, DType, Lent, Spelled, Symbolic, on_behalf_of_compiler, type_name

#: A function that reads a captured value, and what it gave.
Guard: TypeAlias = tuple[Callable[[], Any], Any]
_FIXED = {"wavetile", "wavetile.language", "tilelang", "math", "torch", "numpy"}


class Step(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    result: Any
    #: Whether it takes or gives an object that is made anew each time.
    is_chained: bool


def snapshot(container: Any) -> tuple[Any, ...]:
    """A list's items, or a dict's keys and values by turns."""
    if isinstance(container, dict):
        return tuple(part for entry in container.items() for part in entry)
    return tuple(container)


def outcome(function: Callable[..., Any], *operands: Any) -> Any:
    """The exception that a call raises, or None."""
    try:
        function(*operands)
    except Exception as exception:
        return exception
    return None


def is_number(value: Any) -> bool:
    """Whether it is one of NumPy's scalars."""
    return type(value).__module__ == "numpy" and not hasattr(value, "__len__") and hasattr(value, "item")


def enter(manager: Any) -> Any:
    return type(manager).__enter__(manager)


def leave(manager: Any, *details: Any) -> Any:
    return type(manager).__exit__(manager, *details)


def _objects(value: Any) -> Iterable[Any]:
    """The parts of a value that a step may make anew. The others must be the same each time."""
    if type(value) in (tuple, slice):
        items = value if type(value) is tuple else (value.start, value.stop, value.step)
        return (part for item in items for part in _objects(item))
    is_library = isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None)
    is_fixed = is_library or isinstance(value, Lent | Spelled | DType | ModuleType | CodeType | type)
    is_plain = value is None or type(value) in (bool, int, float, str, bytes, range, frozenset)
    return () if is_plain or is_fixed or is_number(value) or type_name(value) else (value,)


def _is_pure(function: Callable[..., Any], operands: tuple[Any, ...]) -> bool:
    """Whether a step is one of Python's own operations on plain values, and so cannot change."""

    def is_plain(value: Any) -> bool:
        if type(value) is tuple:
            return all(map(is_plain, value))
        return value is None or type(value) in (bool, int, float, str) or is_number(value)

    is_own = isinstance(function, BuiltinFunctionType) and function.__module__ in ("builtins", "_operator")
    return is_own and is_plain(operands)


class Ledger:
    """The steps behind each of the host's answers."""

    def __init__(self) -> None:
        #: The first are those behind the compiler's entry, which every answer rests on.
        self._steps: list[list[Step]] = [[]]
        self._current = self._steps[0]
        #: The objects that steps have made, by their `id`.
        self._made: dict[int, Any] = {}
        #: How many `with` blocks are open. What is read in one is read in it again.
        self._entered = 0
        self._sources: dict[FunctionType, Source] = {}

    def begin(self) -> int:
        """Starts an answer, and gives its number."""
        self._current = []
        self._steps.append(self._current)
        return len(self._steps) - 1

    def end(self) -> None:
        self._current = self._steps[0]

    def source(self, function: FunctionType) -> Source:
        return self._sources.get(function) or self._sources.setdefault(function, Source(function))

    def has_made(self, value: Any) -> bool:
        return id(value) in self._made

    def distrust(self) -> None:
        """Says that the current answer will not be given again."""
        self._current.append(Step(bool, (), True, False))

    def read(self, function: Callable[..., Any], *operands: Any) -> Any:
        value = function(*operands)
        self.note(function, operands, value)
        return value

    def note(
        self,
        function: Callable[..., Any],
        operands: Iterable[Any],
        result: Any,
        has_effect: bool = False,
        is_discarded: bool = False,
    ) -> None:
        operands = tuple(operands)
        is_chained = any(map(self.has_made, _objects(operands)))
        parts = [*_objects(result)]
        # What only changes the user's objects is not done again.
        if (is_discarded and not is_chained) or (not parts and _is_pure(function, operands)):
            return
        self._entered += (function is enter) - (function is leave)
        if parts and (is_chained or has_effect or not _native.is_same(function(*operands), result)):
            self._made |= {id(part): part for part in parts}
            is_chained = True
        # Nobody binds the name of a library anew.
        elif not has_effect and isinstance(result, ModuleType) and result.__name__ in _FIXED:
            return
        self._current.append(Step(function, operands, result, is_chained or has_effect or self._entered > 0))
        for part in parts:
            if isinstance(part, Symbolic) and is_chained:
                self.read(Symbolic._parts, part)

    def guards(self, numbers: Iterable[int]) -> list[Guard]:
        steps = [step for number in (0, *numbers) for step in self._steps[number]]
        alone = {(step.function, *map(_key, step.operands)): step for step in steps if not step.is_chained}
        guards: list[Guard] = [(partial(it.function, *it.operands), it.result) for it in alone.values()]
        chain = [step for step in steps if step.is_chained]
        return [(partial(_holds, chain, frozenset(self._made)), True), *guards] if chain else guards


def _key(operand: Any) -> Any:
    return operand if type(operand) is str else id(operand)


def _holds(chain: list[Step], made: frozenset[int]) -> bool:
    """Whether the steps give the same again."""
    remade: dict[int, Any] = {}

    def now(value: Any) -> Any:
        return tuple(map(now, value)) if type(value) is tuple else remade.get(id(value), value)

    def agrees(old: Any, new: Any) -> bool:
        if type(old) is not type(new):
            return False
        if type(old) is tuple:
            return len(old) == len(new) and all(map(agrees, old, new))
        if id(old) in made:
            return remade.setdefault(id(old), new) is new or _native.is_same(remade[id(old)], new)
        return _native.is_same(old, new)

    entered: list[Any] = []
    try:
        with on_behalf_of_compiler():
            for function, operands, result, _ in chain:
                operands = now(operands)
                if function is leave:
                    entered.pop()
                value = function(*operands)
                if function is enter:
                    entered.append(operands[0])
                if not agrees(result, value):
                    return False
    except CompilerOnly:
        return False
    finally:
        for manager in reversed(entered):
            leave(manager, None, None, None)
    return True
