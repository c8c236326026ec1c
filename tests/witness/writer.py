"""The state of a script that is being written: its lines, its arguments, and what is in scope."""

import contextlib
import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")


@dataclass(frozen=True)
class Name:
    """A name, or an item of a container, that holds a number."""

    text: str
    is_float: bool = False
    #: Whether threads or parallel iterations may disagree on it.
    is_varying: bool = False
    is_mutable: bool = False


@dataclass(frozen=True)
class Container:
    """A list, a dict or a tuple of numbers, whose first items are always there."""

    text: str
    kind: str
    items: tuple[Name, ...]


@dataclass(frozen=True)
class Buffer:
    text: str
    kind: str
    shape: tuple[int, ...]
    dtype: str = "int32"
    is_writable: bool = True
    #: The index of the workgroup's own part of a tensor, so that workgroups never race.
    prefix: str = ""

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def at(self, *keys: object) -> str:
        return f"{self.text}[{self.prefix}{', '.join(map(str, keys))}]"

    @property
    def whole(self) -> str:
        return self.at(*":" * len(self.shape)) if self.prefix else self.text


@dataclass
class Scope:
    names: list[Name] = field(default_factory=list)
    containers: list[Container] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    #: Names of tiles that can trade places.
    rings: list[list[Buffer]] = field(default_factory=list)
    #: Functions that give a number, and those that change things. Each takes one integer.
    functions: list[Name] = field(default_factory=list)
    procedures: list[Name] = field(default_factory=list)
    #: The index of the thread or of the parallel iteration, and how many there are.
    lane: str | None = None
    lanes: int = 1
    #: Whether only some threads or iterations may be here.
    is_varying: bool = False
    is_parallel: bool = False
    #: Whether the innermost loop was entered with `is_varying`. It is `None` where there is none to leave.
    is_loop_varying: bool | None = None
    depth: int = 0

    def inner(self, **changes: Any) -> "Scope":
        lists = {name: list(value) for name, value in vars(self).items() if isinstance(value, list)}
        return dataclasses.replace(self, **{**lists, "depth": self.depth + 1, **changes})

    def may_change(self, name: Name) -> bool:
        return name.is_mutable and (name.is_varying or not self.is_varying)


Statement = Callable[["Writer", Scope], None]


class Writer:
    def __init__(self, rng: random.Random, weights: dict[Statement, float]) -> None:
        self.rng, self._weights = rng, weights
        self.lines: list[str] = []
        self.definitions: list[str] = []
        self.arguments: dict[str, Any] = {}
        self.annotations: dict[str, str] = {}
        self.groups = self.pick(1, 1, 2, 2, 3)
        self.threads = self.pick(32, 64, 64, 96, 128, 128)
        #: The length of most rows and tiles.
        self.width = self.pick(4, 8, 8, 16, 24, 33, 64, 100, 136)
        #: How many more statements to choose.
        self.budget = 0
        self._indent = 2
        self._serial = itertools.count(1)
        self._data = np.random.default_rng(rng.getrandbits(32))

    def pick(self, *choices: Item) -> Item:
        return self.rng.choice(choices)

    def some(self, choices: Sequence[Item]) -> Item | None:
        """One of them, more often a recent one."""
        return choices[max(self.rng.randrange(len(choices)) for _ in range(2))] if choices else None

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: int, high: int) -> int:
        return self.rng.randint(low, high)

    def fresh(self, *stems: str) -> str:
        return f"{self.pick(*stems)}_{next(self._serial)}"

    def line(self, *lines: str) -> None:
        self.lines += ["    " * self._indent + line for line in lines]

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        self._indent += 1
        start = len(self.lines)
        yield
        if len(self.lines) == start:
            self.line("pass")
        self._indent -= 1

    def statements(self, scope: Scope, count: int) -> None:
        """Writes up to that many. A kind of statement that cannot stand in a scope writes nothing."""
        for _ in range(count):
            start = len(self.lines)
            self.budget -= 1
            for statement in self.rng.choices(list(self._weights), list(self._weights.values()), k=12):
                statement(self, scope)
                if len(self.lines) > start:
                    break
            if self.budget <= 0:
                break

    def may_nest(self, scope: Scope) -> bool:
        return self.budget > 0 and scope.depth < 4

    def small_numbers(self, shape: tuple[int, ...], dtype: str, low: int = -9, high: int = 9) -> np.ndarray:
        values = self._data.integers(max(low, 0) if dtype[0] == "u" else low, high + 1, shape)
        return (values / 2 if "float" in dtype else values).astype(dtype)

    def tensor(self, name: str, values: np.ndarray, shape: str | None = None) -> Buffer:
        """An input."""
        self.arguments[name] = values
        self.annotations[name] = f"T.Tensor({shape or values.shape}, T.{values.dtype})"
        return Buffer(name, "tensor", values.shape, str(values.dtype), is_writable=False)

    def output(self, shape: tuple[int, ...], dtype: str) -> Buffer:
        """A tensor of which each workgroup has its own part. It starts with numbers, so stray stores show."""
        has_parts = self.groups > 1
        values = self.small_numbers((self.groups,) * has_parts + shape, dtype)
        name = self.tensor(self.fresh("y"), values).text
        return Buffer(name, "tensor", shape, dtype, prefix="b, " * has_parts)

    def scalar(self, name: str, value: int) -> Name:
        self.arguments[name], self.annotations[name] = np.int32(value), "T.int32"
        return Name(name)

    def text(self) -> str:
        parameters = "".join(f"    {name}: {it},\n" for name, it in self.annotations.items())
        head = [
            "import wavetile.language as T\n",
            *self.definitions,
            f"\n@T.jit\ndef kernel(\n{parameters}):",
        ]
        launch = f"    with T.Kernel({self.groups}, threads={self.threads}) as b:"
        return "\n".join([*head, launch, *self.lines, ""])
