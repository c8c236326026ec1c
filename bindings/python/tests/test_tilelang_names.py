"""TileLang's other spellings of what the language has, against NumPy."""

import numpy as np
import pytest
import wavetile
import wavetile.language as T
from numpy.testing import assert_array_equal

X = np.random.default_rng(1).integers(-9, 0, (6, 40)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("init", [None, -5])
@pytest.mark.parametrize("op", ["sum", "max", "min"])
def test_a_reducer_counts_its_start_once_in_each_round(op, init, dtype):
    @T.jit
    def rows(x: T.Tensor((6, 40))):
        y = T.empty((2, 6), dtype)
        with T.Kernel(1, threads=128):
            partial, done = T.alloc_reducer((6,), dtype, op=op), T.alloc_fragment((6,), dtype)
            for turn in T.serial(2):
                T.reducer_init(partial, init)
                for i, j in T.Parallel(6, 40):
                    T.reducer_update(partial[i], x[i, j] + 10 * turn)
                T.finalize_reducer(partial, done, batch=2)
                T.copy(done, y[turn, :])
        return y

    start = {} if init is None else {"initial": init}
    assert_array_equal(rows(X), getattr(np.stack([X, X + 10]), op)(2, **start))


@T.jit
def by_threads(x: T.Tensor((6, 40)), body):
    y = T.empty((40, 6))
    with T.Kernel(1, threads=240):
        body(x, y, *T.index_to_coordinates(T.get_thread_binding(), (40, 6)))
    return y


def both_sides(x, y, i, j):
    value = 1.0
    with T.If(x[j, i] < -4):
        with T.Then():
            value = x[j, i]
        with T.Else():
            with T.If(j == 0):
                with T.Then():
                    value += 1
    y[i, j] = value


def transposed(x, y, i, j):
    source, result = T.alloc_shared((6, 40)), T.alloc_shared((40, 6))
    T.annotate_layout({source: T.make_linear_layout(source)})
    T.async_copy(x, source)
    T.ptx_commit_group()
    T.ptx_wait_group(0)
    T.transpose(source, result)
    y[i, j] = result[i, j]


def any_and_all(x, y, i, j):
    flags = T.alloc_local((2,), T.bool)
    flags[0], flags[1] = x[j, i] < -3, j > 2
    y[i, j] = T.float32(T.any_of(flags)) + 2 * T.float32(T.all_of(flags))


COLUMN = np.arange(6)
BODIES = {
    both_sides: np.where(X.T < -4, X.T, 1 + (COLUMN == 0)),
    transposed: X.T,
    any_and_all: ((X.T < -3) | (COLUMN > 2)) + 2 * ((X.T < -3) & (COLUMN > 2)),
}


@pytest.mark.parametrize("body", BODIES)
def test_a_statement_has_its_effect(body):
    assert_array_equal(by_threads(X, body), BODIES[body])


ATOMICS = """
import numpy as np
import wavetile.as_tilelang
import tilelang.language as T

@T.jit
def add(a: T.Tensor((4,)), b: T.Tensor((6,)), is_local):
    with T.Kernel(1, threads=128):
        own = T.alloc_local((4,))
        T.copy(a, own)
        T.atomic_add(b[1:5], own if is_local else a[1])
        T.atomic_add(b[4:6], a[2:3])

a, b = np.float32([1, 2, 3, 4]), np.zeros(6, np.float32)
add(a, b, False)
print(b)
add(a, b, True)
"""


def test_an_atomic_on_a_region_has_tilelangs_meaning_or_is_refused(tmp_path, python):
    (tmp_path / "script.py").write_text(ATOMICS)
    done = python("script.py", status=1)
    assert done.stdout == "[0. 2. 2. 2. 5. 3.]\n" and "each thread has its own source" in done.stderr


BORROWED = """
import numpy as np, wavetile.as_tilelang
import tilelang.language as T

n = T.dynamic("n")

@T.jit
def double(scale: T.Tensor((3, 2)), unused: T.Tensor((n, 2)), y: T.Tensor((3, 2))):
    with T.Kernel(1):
        flat, tile = T.reshape(unused, (n * 2,)), T.alloc_fragment((2,))
        for k in T.serial(3):
            T.copy(scale[k, :], tile)
            for i in T.Parallel(2):
                scale = tile[i] * 2
                y[k, i] = scale

y = np.zeros((3, 2), np.float32)
double(np.arange(6, dtype=np.float32).reshape(3, 2), None, y)
print(y.ravel())
"""


def test_a_buffers_name_may_be_borrowed_and_an_absent_tensor_reshaped(tmp_path, python):
    (tmp_path / "script.py").write_text(BORROWED)
    assert python("script.py").stdout == "[ 0.  2.  4.  6.  8. 10.]\n"


def no_side(x, y, i, j):
    with T.If(i == 0):
        y[i, j] = 1


def no_reducer(x, y, i, j):
    T.reducer_update(y[i, j], 1)


@pytest.mark.parametrize("body, words", [(no_side, "T.Then"), (no_reducer, "T.alloc_reducer")])
def test_a_misuse_is_refused(body, words):
    with pytest.raises(wavetile.CompileError, match=words):
        by_threads(X, body)


def test_a_reductions_batch_is_a_hint():
    @T.jit
    def rows(x: T.Tensor((6, 40))):
        y = T.empty((6,))
        with T.Kernel(1):
            tile, sums = T.alloc_fragment((6, 40)), T.alloc_fragment((6,))
            T.copy(x, tile)
            T.reduce_sum(tile, sums, batch=2)
            T.copy(sums, y)
        return y

    assert_array_equal(rows(X), X.sum(1))
