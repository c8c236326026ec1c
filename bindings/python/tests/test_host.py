"""Any Python in a factory or a kernel has CPython's value, and a changed answer compiles again."""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import operator
import os
import random
import re
import threading
from typing import NamedTuple

import numpy as np
import pytest
import torch
import wavetile
import wavetile.language as T
from samples import apply

X = np.arange(15, dtype=np.float32).reshape(3, 5)


def storing(get):
    @T.jit
    def kernel(y: T.Tensor((1,), T.float64)):
        with T.Kernel(1):
            y[0] = get()

    def run():
        y = np.zeros(1)
        kernel(y)
        return y[0]

    return run


@dataclasses.dataclass(frozen=True)
class Tiling:
    side: int = 8

    @property
    def area(self):
        return self.side**2

    @functools.cached_property
    def twice(self):
        return 2 * self.area

    @classmethod
    def of(cls, n):
        return cls(n + 1)


class Level(enum.IntEnum):
    LOW = 2
    HIGH = 5


class Pair(NamedTuple):
    a: int
    b: int

    def total(self):
        return self.a + self.b


class Counter:
    def __init__(self):
        self.__seen = []

    def add(self, n):
        self.__seen.append(n)
        return self

    def __len__(self):
        return sum(self.__seen)


class Holder:
    def __init__(self, items):
        self.items = items

    @property
    def total(self):
        return sum(self.items)


def squares(n):
    yield from (i * i for i in range(n))


def classify(value):
    match value:
        case (a, b):
            return a * b
        case _:
            return -1


def is_half(dtype):
    match dtype:
        case torch.float16:
            return 1
    return 0


def caught(text):
    try:
        return int(text)
    except (KeyError, ValueError) as error:
        return len(type(error).__name__)
    finally:
        text = None


def raised_and_caught():
    order = []
    try:
        try:
            assert not order, "never"
            {}["key"]
        except IndexError:
            order.append(1)
        finally:
            order.append(2)
    except LookupError:
        order.append(3)
    else:
        order.append(4)
    with contextlib.suppress(ZeroDivisionError):
        order.append(1 // 0)
    try:
        raise NotImplementedError
    except RuntimeError:
        order.append(5)
    return int("".join(map(str, order)))


def imported():
    try:
        import no_such_package  # noqa: F401
    except ImportError:
        from fractions import Fraction

        return float(Fraction(3, 4) + 1)


def changed_in_place():
    items, table, seen = [3, 1, 2], {"a": 1, "b": 2}, set()
    items.sort(reverse=True)
    items[1:] = [7, 8, 9]
    del items[0]
    table.pop("a")
    table |= {"c": 5}
    seen.add(4)
    seen |= {5}
    return items[0] + 10 * len(items) + 100 * sum(table.values()) + 1000 * sum(seen)


def held_by_both():
    items = [1]
    holder = Holder(items)
    items.append(2)
    holder.items.append(4)
    holder.more = 16
    holder.more += 16
    return holder.total + 8 * len(items) + holder.more


EXPRESSIONS = {
    "property": lambda: Tiling(3).area + Tiling.of(3).twice,
    "dataclasses": lambda: dataclasses.replace(Tiling(), side=2).area + dataclasses.asdict(Tiling())["side"],
    "equality": lambda: (
        (Tiling(2) == Tiling(2)) + 2 * (Tiling(2) is Tiling(2)) + 4 * (Tiling() in [Tiling(8)])
    ),
    "enum": lambda: Level.HIGH * 2 + Level(2).value + len(Level.LOW.name) + max(Level),
    "named tuple": lambda: Pair(1, 2).total() + Pair(3, 4)[1] + sum(Pair(5, 6)._replace(a=0)),
    "private names": lambda: len(Counter().add(3).add(4)),
    "generator": lambda: sum(squares(4)) + next(iter(squares(3))) + [*squares(3)][-1],
    "next of an expression": lambda: next(n for n in (1, 4, 9) if n > 2) + next((n for n in ()), 7),
    "match": lambda: classify((3, 4)) + classify(5),
    "element types": lambda: is_half(torch.float16) + 2 * is_half(torch.float32) + len(str(torch.float16)),
    "NumPy's types": lambda: np.float32(2**24) + 1 + np.finfo(np.float16).max,
    "attributes of types": lambda: torch.float16.is_floating_point + np.dtype(np.int16).itemsize,
    "try": lambda: caught("12") + caught("twelve"),
    "exceptions": raised_and_caught,
    "import": imported,
    "changes in place": changed_in_place,
    "shared list": held_by_both,
    "numpy": lambda: np.prod([2, 3]) + np.arange(5)[::-1].argmax() + float(np.sqrt(2)),
    "torch": lambda: torch.Size([2, 3]).numel() + torch.arange(4).sum().item(),
    "operator": lambda: functools.reduce(operator.mul, itertools.chain([2], (3, 4))),
    "collections": lambda: collections.Counter("hello")["l"] + collections.defaultdict(int)["new"],
    "strings": lambda: len(f"{1234567:,}{0.5:+.1%}" + "7".zfill(3)) + int(re.sub(r"\D", "", "sm_90a")),
    "big integers": lambda: (1 << 200) // (1 << 198) + pow(3, 100, 7),
    "types": lambda: (
        (type(Level.LOW) is Level) + 2 * callable(len) + 4 * isinstance(Level.LOW, int) + ord("a")
    ),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_has_its_python_value(name, monkeypatch):
    run = storing(EXPRESSIONS[name])
    assert run() == EXPRESSIONS[name]()
    # The guards hold, so nothing is evaluated again.
    monkeypatch.setattr(wavetile.Function, "_entry", None)
    assert run() == EXPRESSIONS[name]()


class Settings:
    def __init__(self):
        self.width = int(os.environ.get("TILE_WIDTH", "4"))
        self.level = Level.HIGH if self.width > 4 else Level.LOW


def test_a_changed_answer_compiles_again(monkeypatch):
    table, types, lock = np.array([1, 2]), collections.OrderedDict(accumulator=T.float16), threading.Lock()

    def under_a_lock():
        with lock:
            return len(os.environ.get("TILE_WIDTH", ""))

    cases = [
        lambda: int(os.getenv("TILE_WIDTH", "4")),
        lambda: Settings().width,
        lambda: 1 if Settings().level is Level.LOW else 2,
        lambda: 1 if "TILE_WIDTH" in os.environ else 2,
        lambda: caught(os.environ.get("TILE_WIDTH", "none")),
        lambda: table[1] + table.sum(),
        lambda: types.get("accumulator").bits,
        under_a_lock,
    ]
    runs = [storing(case) for case in cases]
    for _ in range(2):
        assert [run() for run in runs] == [case() for case in cases]
        monkeypatch.setenv("TILE_WIDTH", "32")
        table[1], types["accumulator"] = 7, T.float32


def test_a_factory_has_its_side_effects_once_and_takes_an_equal_dataclass_for_the_same():
    log = collections.deque()

    @T.jit
    def make(tiling):
        log.append(tiling.side)

        @T.prim_func
        def kernel(y: T.Tensor((1,))):
            with T.Kernel(1):
                y[0] = tiling.area

        return kernel

    y = np.zeros(1, np.float32)
    for side in (2, 2, 3):
        make(Tiling(side))(y)
        assert y[0] == side * side
    assert list(log) == [2, 3]


class Affine:
    def __init__(self, by):
        self.by = by

    def __call__(self, value):
        return value * self.by


class Accumulator(Affine):
    def __init__(self, by):
        super().__init__(by + 1)
        self.total = T.alloc_var(T.float32)

    @T.macro
    def add(self, value):
        self.total += self(value)

    @property
    def root(self):
        return T.sqrt(self.total)


@dataclasses.dataclass
class Point:
    x: object
    y: object

    def __add__(self, other):
        return Point(self.x + other.x, T.exp2(self.y) + other.y)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


def test_objects_hold_run_time_values():
    def accumulate(value):
        sums = Accumulator(2)
        for _ in T.serial(3):
            sums.add(value)
        return sums.root

    np.testing.assert_allclose(apply(X, accumulate), np.sqrt(9 * X), rtol=1e-6)
    np.testing.assert_allclose(apply(X, lambda v: (Point(v, v) + Point(1, v)).y), 2**X + X, rtol=1e-6)
    np.testing.assert_allclose(apply(X, logged(lambda v: operator.mul(v, v))), X * X + 1)


def test_what_python_cannot_do_for_a_kernel_is_refused():
    def roots(value):
        yield T.sqrt(value)

    def counted(value):
        box = Affine(0)
        for _ in T.serial(T.cast(value, T.int32)):
            box.by += 1
        return box.by

    def taken(value):
        queue = collections.deque([7, 7, 8])
        if value > 0:
            queue.popleft()
        return len(queue)

    def drawn(value):
        numbers, total = random.Random(0), 0
        for _ in T.serial(T.cast(value, T.int32)):
            total += numbers.random()
        return total

    for function, message in [
        (lambda v: sum(roots(v)), "Python cannot evaluate a call of `T.sqrt`"),
        (lambda v: X[T.cast(v, T.int32), 0], "a captured `ndarray` cannot be compiled in"),
        (counted, "an object cannot change under a run-time loop"),
        (taken, "an object cannot change under a run-time loop"),
        (drawn, "another result each time"),
        (lambda v: v * np.prod(None, axis="rows"), "Python raises TypeError"),
    ]:
        with pytest.raises(wavetile.CompileError, match=message) as raised:
            apply(X, function)
        assert raised.value.filename == __file__
