"""What a kernel takes from the Python around it."""

import collections
import dataclasses
import enum
import functools
import gc
import linecache
import math
import runpy
import sys
import types
import weakref
from math import sqrt

import numpy as np
import pytest
import wavetile
import wavetile.language as T
from samples import apply, line_of

X = np.random.default_rng(0).standard_normal((3, 5), np.float32)
SCALE = 2
TABLE = [1.0, 2.0]
OPTIONS = {"shift": 1}
ROWS = T.dynamic("rows")


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def scaled(value):
    return value * SCALE


@T.macro
def shifted(value):
    return scaled(value) + OPTIONS["shift"] + TABLE[-1]


@T.jit
def from_module(x: T.Tensor((ROWS, 5), T.float32)):
    y = T.empty((ROWS, 5))
    with T.Kernel(ROWS) as i:
        for j in T.Parallel(5):
            y[i, j] = shifted(x[i, j])
    return y


def test_no_change_to_a_global_leaves_a_stale_kernel(monkeypatch):
    module = sys.modules[__name__]
    close(from_module(X), X * 2 + 3)
    monkeypatch.setattr(module, "SCALE", 3)
    close(from_module(X), X * 3 + 3)
    monkeypatch.setitem(OPTIONS, "shift", 5)
    close(from_module(X), X * 3 + 7)
    monkeypatch.setattr(module, "TABLE", [1.0])
    close(from_module(X), X * 3 + 6)
    TABLE.append(-4.0)
    close(from_module(X), X * 3 + 1)
    fixed = from_module.compile()
    monkeypatch.setattr(module, "scaled", lambda value: -value)
    close(from_module(X), 1 - X)
    close(fixed(X), X * 3 + 1)


def test_closures_have_their_own_values_and_follow_them():
    def make(width, by):
        # Only the signature uses `width`, so no closure holds it.
        @T.prim_func
        def scale(x: T.Tensor((3, width), "float32")):
            with T.Kernel(3) as i:
                for j in T.Parallel(x.shape[1]):
                    x[i, j] *= by

        def change(value):
            nonlocal by
            by = value

        return scale, change

    (first, change), (second, _) = make(5, 2.0), make(2, 0.0)
    x, narrow = X.copy(), np.ones((3, 2), np.float32)
    first(x), second(narrow), change(-0.0), first(x)
    assert (np.signbit(x) == ~np.signbit(X)).all() and not x.any() and not narrow.any()


def test_defaults_are_those_that_python_evaluated():
    functions = [lambda value, n=n: value + n for n in range(3)]
    for n, function in enumerate(functions):
        close(apply(X, function), X + n)
    one, other = lambda v: v + 1, lambda v: (lambda w: w - 1)(v)  # noqa: E731
    close(apply(X, one) - apply(X, other), 2)


class Mode(enum.Enum):
    HALF = 0.5
    WHOLE = 1.0


@dataclasses.dataclass
class Config:
    by: float
    mode: Mode

    @property
    def twice(self):
        return 2 * self.by

    def method(self, value):
        return value * self.by


@functools.cache
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def times(by, value, plus=0):
    return value * by + plus


def test_each_kind_of_value_is_a_constant():
    config, pair = Config(3.0, Mode.HALF), collections.namedtuple("Pair", "a b")(2, 7)
    helpers, array = types.ModuleType("helpers"), np.zeros((4, 6))
    helpers.times, lowest, count, dtype, span = times, -math.inf, np.int64(-2), np.float16, range(4)
    one, other = object(), object()
    cases = [
        (lambda v: v * config.by + config.twice, X * 3 + 6),
        (lambda v: v * (1 if config.mode == Mode.HALF else 0) * config.mode.value, X / 2),
        (lambda v: (lambda whole: v * whole.by)(config), X * 3),
        (config.method, X * 3),
        (lambda v: v * pair.b, X * 7),
        (lambda v: helpers.times(4, v), X * 4),
        (functools.partial(times, 2, plus=1), X * 2 + 1),
        (lambda v: v * factorial(4) * sqrt(4) + math.pi, X * 48 + math.pi),
        (lambda v: T.max(v, lowest) * count**2 + sum(span), X * 4 + 6),
        (lambda v: T.cast(v, dtype) + T.float16(array.shape[1] - 6), X.astype(np.float16)),
        (T.exp, np.exp(X)),
        (lambda v: v * ((one is one) + 2 * (one is other) + 4 * (config.mode is Mode.HALF)), X * 5),
        (lambda v: v * (2 if one == other or config.mode in (Mode.WHOLE,) else 1), X),
    ]
    for function, expected in cases:
        close(apply(X, function), expected)
    config.by = 5.0
    close(apply(X, cases[0][0]), X * 5 + 10)
    close(apply(X, cases[2][0]), X * 5)
    close(apply(X, cases[3][0]), X * 5)


def test_what_is_no_constant_is_refused_where_it_is_used():
    table, is_used = np.ones(4), False

    def function(value):
        return value + table if is_used else value  # uses the array

    close(apply(X, function), X)
    is_used = True
    with pytest.raises(wavetile.CompileError, match="a captured `ndarray`") as raised:
        apply(X, function)
    assert (raised.value.filename, raised.value.lineno) == (__file__, line_of("uses the array"))
    loop = []
    loop.append(loop)
    with pytest.raises(wavetile.CompileError, match="holds itself"):
        apply(X, lambda value: value + len(loop))


class Sizes:
    """It has attributes that are no fields."""

    scale = 3.0

    def __init__(self):
        self.table = np.ones(4)

    @property
    def area(self):
        return 4.0


class Nothing(Sizes):
    def __len__(self):
        return 0


class Settings(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def scale_of(sizes):
    return getattr(sizes, "scale", 1.0)


def test_an_attribute_that_is_asked_for_by_name_is_found():
    sizes, options, pair = Sizes(), types.SimpleNamespace(), collections.namedtuple("Pair", "scale b")(5, 7)
    module, wrapped = types.ModuleType("module"), functools.update_wrapper(functools.partial(times, 3), times)
    module.scale, settings = 6, Settings(scale=9)
    cases = [
        lambda v: v * getattr(sizes, "area", 1.0) * getattr(sizes, "absent", 2.0),
        lambda v: v * scale_of(sizes) * scale_of(pair) * scale_of(module),
        lambda v: v * (hasattr(sizes, "table") + 2 * hasattr(sizes, "absent")),
        lambda v: v * scale_of(options) * scale_of(settings),
        wrapped,
    ]
    for _ in range(2):
        for function in cases:
            close(apply(X, function), function(X))
        options.scale = 8.0


def test_classes_and_edited_functions_keep_their_meaning(tmp_path):
    class Tripled:
        def __init__(self, function):
            functools.update_wrapper(self, function)

        def __call__(self, value):
            return 3 * self.__wrapped__(value)

    sizes, nothing, name, tripled = Sizes(), Nothing(), "scale", Tripled(scaled)
    (path := tmp_path / "edited.py").write_text("def activate(v):\n    return v * 2\n")
    activate = runpy.run_path(str(path))["activate"]
    path.write_text("def activate(v):\n    return v * 100\n")
    for function in [
        lambda v: v * isinstance(sizes, Sizes),
        lambda v: v * getattr(sizes, name, 1),
        lambda v: v * hasattr(sizes.table, "size"),
        lambda v: v if nothing else -v,
        lambda v: tripled(v),
        lambda v: activate(v),
    ]:
        close(apply(X, function), function(X))


CELL = """\
import wavetile.language as T

@T.jit
def fill(n):
    y = T.empty((n,), T.int32)
    with T.Kernel(1):
        T.fill(y, {})
    return y
"""


def test_notebook_cells_give_their_text():
    names = {}
    for number, value in enumerate(["7", "8", "nine"]):
        # This is how IPython keeps a cell.
        text, path = CELL.format(value), f"<cell-{number}>"
        linecache.cache[path] = (len(text), None, text.splitlines(True), path)
        exec(compile(text, path, "exec"), names)
        if value.isdigit():
            assert names["fill"](2).tolist() == [int(value)] * 2
    with pytest.raises(wavetile.CompileError, match="unknown name `nine`\n --> <cell-2>:7:"):
        names["fill"](2)
    exec(CELL.format(1), names)
    with pytest.raises(wavetile.CompileError, match="the text of `fill` cannot be found"):
        names["fill"](2)


def test_a_command_gives_its_text(python):
    assert python("-c", CELL.format(3) + "print(fill(2).tolist())").stdout == "[3, 3]\n"


def test_a_kernel_keeps_neither_its_tensors_nor_its_owner_alive():
    class Layer:
        def __init__(self):
            self.by = 2.0

            @T.jit
            def scale(x: T.Tensor((3, 5))):
                with T.Kernel(3) as i:
                    for j in T.Parallel(5):
                        x[i, j] *= self.by

            self.scale = scale

    layer, x = Layer(), X.copy()
    layer.scale(x)
    close(x, 2 * X)
    references = weakref.ref(layer), weakref.ref(x)
    del x
    assert references[1]() is None
    del layer
    gc.collect()
    assert references[0]() is None
