"""Guards: how a later call sees whether Python would still give the answers that a kernel was compiled from.

A *step* is a function, its operands and its result. One on objects that outlive the compilation is its own
guard. Objects that a step has made, such as `Config(n)`, are made again, and the steps on them done again.
"""

from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from wavetile import _native
from wavetile._source import Source
from wavetile._symbolic import CompilerOnly, Lent, Symbolic, on_behalf_of_compiler, type_name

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


def _objects(value: Any) -> Iterable[Any]:
    """The parts of a value that are told apart by their identity."""
    if type(value) is tuple:
        return (part for item in value for part in _objects(item))
    is_plain = (
        value is None or type(value) in (bool, int, float, str, bytes, range) or isinstance(value, Lent)
    )
    return () if is_plain or is_number(value) or type_name(value) else (value,)


class Ledger:
    """The steps behind each of the host's answers."""

    def __init__(self) -> None:
        #: The first are those behind the compiler's entry, which every answer rests on.
        self._steps: list[list[Step]] = [[]]
        self._current = self._steps[0]
        #: The objects that steps have made, by their `id`.
        self._made: dict[int, Any] = {}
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
        is_chained = any(id(part) in self._made for part in _objects(operands))
        # What only prints, logs or changes the user's objects is not done again.
        if is_discarded and not is_chained:
            return
        parts = [*_objects(result)]
        if parts and (is_chained or has_effect or not _native.is_same(function(*operands), result)):
            self._made |= {id(part): part for part in parts}
            is_chained = True
        # Nobody binds the name of a library anew.
        elif isinstance(result, ModuleType) and result.__name__ in _FIXED:
            return
        self._current.append(Step(function, operands, result, is_chained or has_effect))
        for part in parts:
            if isinstance(part, Symbolic) and is_chained:
                self.read(Symbolic._parts, part)

    def guards(self, numbers: Iterable[int]) -> list[Guard]:
        steps = [step for number in (0, *numbers) for step in self._steps[number]]
        alone = {(step.function, *map(_key, step.operands)): step for step in steps if not step.is_chained}
        guards: list[Guard] = [(partial(it.function, *it.operands), it.result) for it in alone.values()]
        chain = [step for step in steps if step.is_chained]
        return [*guards, (partial(_holds, chain, frozenset(self._made)), True)] if chain else guards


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
        if id(old) in made and not isinstance(old, type):
            return remade.setdefault(id(old), new) is new or _native.is_same(remade[id(old)], new)
        return _native.is_same(old, new)

    try:
        with on_behalf_of_compiler():
            return all(agrees(step.result, step.function(*now(step.operands))) for step in chain)
    except CompilerOnly:
        return False
