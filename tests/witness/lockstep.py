"""Runs a workgroup's threads in step, statement by statement.

Each thread is a generator that yields its position in the text before each statement. The threads at the
earliest position run next, so the first side of an `if` runs before the second and all meet again after it.
"""

from collections.abc import Callable, Generator, Iterator
from types import GeneratorType
from typing import Any

from witness.arithmetic import Undefined

Position = tuple[int, ...]
Thread = Generator[Position, None, Any]

#: The most statements of one launch, over all its threads. It ends loops that would not end.
MOST_STEPS = 12_000


class Workgroup:
    """What the threads of the running workgroup share."""

    def __init__(self) -> None:
        #: The threads that are run: one stands for all in a script that never asks which it is.
        self.count = 1
        self.thread = 0
        self.steps_left = 0
        self.is_in_parallel_loop = False
        self._active = 0
        self._stores: dict[tuple[Any, Any], Any] = {}
        self._results: list[Any] = []
        self._calls = 0
        self._offers: dict[int, Any] = {}

    def run(self, threads: list[Thread]) -> None:
        self.count, self.is_in_parallel_loop = len(threads), False
        waiting: dict[Position, list[int]] = {(): list(range(self.count))}
        while waiting:
            active = sorted(waiting.pop(min(waiting)))
            self._active, self._stores, self._results = len(active), {}, []
            self.steps_left -= len(active)
            if self.steps_left < 0:
                raise Undefined("it runs too long")
            for self.thread in active:
                self._calls = 0
                position = next(threads[self.thread], None)
                if position is not None:
                    waiting.setdefault(position, []).append(self.thread)
            for (memory, place), value in self._stores.items():
                memory.put(place, value)

    def store(self, memory: Any, place: Any, value: Any) -> None:
        """Stores once every thread has done the statement's reads."""
        if self.is_in_parallel_loop:
            memory.put(place, value)
        elif self._stores.setdefault((memory, place), value) != value:
            raise Undefined("threads store different values in one element")

    def once(self, action: Callable[[], Any]) -> Any:
        """Does what the whole workgroup does together, and gives each thread the result."""
        if self._active != self.count or self.is_in_parallel_loop:
            raise Undefined("only some threads reach a statement of the workgroup")
        if self.thread == 0:
            self._results.append(action())
        self._calls += 1
        return self._results[self._calls - 1]

    def require_each_thread(self) -> None:
        if self.count == 1 and not self.is_in_parallel_loop:
            raise Undefined("one thread cannot stand for all where each of them counts")

    def parallel(self, indices: Iterator[Any]) -> Iterator[Any]:
        """The first thread runs all the iterations, in Python's order, while the others wait."""
        if self.thread == 0:
            self.once(lambda: None)
            self.is_in_parallel_loop = True
            yield from indices
            self.is_in_parallel_loop = False

    def exchange(self, value: Any, source: int) -> Thread:
        """Offers a value, and gives that of thread `source`."""
        self.once(self._offers.clear)
        self._offers[self.thread] = value
        yield (0,)
        return self._offers[source]


def inside(position: Position, call: Any) -> Thread:
    """Steps through a call, whose positions come after its statement's and before the next."""
    if not isinstance(call, GeneratorType):
        return call
    try:
        while True:
            yield position + next(call)
    except StopIteration as end:
        return end.value


workgroup = Workgroup()
