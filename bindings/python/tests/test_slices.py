"""Slices and indices: where they count from, where they end, and copies that overlap."""

import numpy as np
import pytest
import wavetile.language as T
from numpy.testing import assert_array_equal
from on_device import kernel, on_device, one_to, refused


@pytest.mark.parametrize("unknown", ["length", "start"])
def test_overlapping_copy_reads_before_it_writes(unknown):
    @kernel
    def shift(a: T.Tensor((2000,)), at: T.Tensor((1,), T.int32), n: T.int32):
        with T.Kernel(1):
            if unknown == "length":
                T.copy(a[3 : 3 + n], a[0:n])
            else:
                T.copy(a[at[0] : at[0] + 1500], a[0:1500])

    a, want = one_to(2000), one_to(2000)
    want[:1500] = want[3:1503]
    shift(a, np.int32([3]), 1500)
    assert_array_equal(a, want)


@pytest.mark.parametrize("end", ["constant", "run-time"])
@pytest.mark.parametrize("form", ["copy of a fragment", "copy of a shared tile", "atomic_add"])
def test_writes_past_a_slices_end_are_dropped(form, end):
    @kernel
    def store(x: T.Tensor((8,)), y: T.Tensor((8,)), n: T.int32):
        with T.Kernel(1):
            tile = T.alloc_shared((8,)) if form == "copy of a shared tile" else T.alloc_fragment((8,))
            T.copy(x, tile)
            if form == "atomic_add":
                T.atomic_add(y[0 : 3 if end == "constant" else n], tile)
            else:
                T.copy(tile, y[0 : 3 if end == "constant" else n])

    y = np.zeros(8, np.float32)
    store(one_to(8), y, 3)
    assert_array_equal(y, [1, 2, 3, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("end", ["constant", "run-time"])
def test_reads_past_a_slices_end_give_zero(end):
    @kernel
    def load(x: T.Tensor((8,)), n: T.int32):
        y = T.empty((8,))
        with T.Kernel(1):
            tile = T.alloc_fragment((8,))
            T.copy(x[0 : 3 if end == "constant" else n], tile)
            T.copy(tile, y)
        return y

    assert_array_equal(load(one_to(8), 3), [1, 2, 3, 0, 0, 0, 0, 0])


def test_negative_slice_start_counts_from_the_end_in_a_kernel():
    @kernel
    def clear_last(x: T.Tensor((8,)), n: T.int32):
        with T.Kernel(1):
            T.fill(x[-n:], 0)

    x = one_to(8)
    clear_last(x, 3)
    assert_array_equal(x, [1, 2, 3, 4, 5, 0, 0, 0])


def test_negative_slice_start_counts_from_the_end_in_a_program():
    @T.program
    def last(x: T.Tensor((8,)), n: T.int32):
        return x[-n:].astype(T.float16)

    assert_array_equal(on_device(last)(one_to(8), 3), [6, 7, 8])


def test_index_before_the_start_reads_zero_at_every_size():
    @kernel
    def lag(x):
        N = T.const("N")
        x: T.Tensor((N,))
        y = T.empty((N,))
        with T.Kernel(1):
            for i in T.Parallel(N):
                y[i] = x[i - 4]
        return y

    assert_array_equal(lag(one_to(5)), [0, 0, 0, 0, 1])
    assert_array_equal(lag(one_to(4)), [0, 0, 0, 0])


def test_bounds_of_either_sign_are_pythons():
    @kernel
    def mark(x: T.Tensor((8,)), start: T.int32, stop: T.int32):
        with T.Kernel(1):
            T.fill(x[start:stop], 0)

    for start in (-11, -3, 0, 2, 9):
        for stop in (-11, -2, 0, 5, 12):
            x, want = one_to(8), one_to(8)
            want[start:stop] = 0
            mark(x, start, stop)
            assert_array_equal(x, want)


def test_window_runs_over_the_zeros_before_the_start():
    @kernel
    def window(x: T.Tensor((8,)), k: T.int32):
        y = T.empty((4,))
        with T.Kernel(1):
            T.copy(x[k - 2 : k + 2], y)
        return y

    assert_array_equal(window(one_to(8), 0), [0, 0, 1, 2])


def test_index_written_as_negative_counts_from_the_end():
    @kernel
    def pick(x: T.Tensor((8,)), n: T.int32):
        y = T.empty((4, 3))
        with T.Kernel(1):
            for i in T.Parallel(3):
                y[0, i], y[1, i], y[2, i], y[3, i] = x[-1 - i], x[-n], x[2:5][-1], x[2:4][i]
        return y

    assert_array_equal(pick(one_to(8), 2), [[8, 7, 6], [7, 7, 7], [5, 5, 5], [3, 4, 0]])


@pytest.mark.parametrize("rows, columns", [(1, 0), (-1, 2), (0, -3), (0, 5)])
def test_box_moves_within_its_tensor_in_any_direction(rows, columns):
    @kernel
    def move(a: T.Tensor((6, 700)), down: T.int32, right: T.int32, m: T.int32, n: T.int32):
        with T.Kernel(1, threads=64):
            T.copy(a[1 : 1 + m, 5 : 5 + n], a[1 + down : 1 + down + m, 5 + right : 5 + right + n])

    a, want = one_to(4200).reshape(6, 700), one_to(4200).reshape(6, 700)
    want[1 + rows : 5 + rows, 5 + columns : 605 + columns] = a[1:5, 5:605]
    move(a, rows, columns, 4, 600)
    assert_array_equal(a, want)


def test_maximum_takes_nothing_from_past_a_slices_end():
    @kernel
    def raise_to(x: T.Tensor((8,)), n: T.int32):
        y = T.empty((8,))
        with T.Kernel(1):
            s = T.alloc_shared((8,))
            T.fill(s, -9)
            T.atomic_max(s, x[0:n])
            T.copy(s, y)
        return y

    assert_array_equal(raise_to(-one_to(8), 3), [-1, -2, -3, -9, -9, -9, -9, -9])


@pytest.mark.parametrize("allocate", ["alloc_fragment", "alloc_shared"])
def test_loop_past_the_end_grows_a_fragment_and_is_refused_for_another_tile(allocate):
    @kernel
    def spread(x: T.Tensor((64,))):
        y = T.empty((64,))
        with T.Kernel(1):
            tile = getattr(T, allocate)((8,))
            for i in T.Parallel(64):
                tile[i] = x[i]
            for i in T.Parallel(64):
                y[i] = tile[63 - i]
        return y

    if allocate == "alloc_fragment":
        assert_array_equal(spread(one_to(64)), one_to(64)[::-1])
    else:
        with refused("index 63 is outside `tile`"):
            spread(one_to(64))


@pytest.mark.parametrize("is_open", [False, True])
def test_maximum_takes_nothing_from_past_a_tensors_end(is_open):
    @kernel
    def raise_to(x: T.Tensor((8,)), n: T.int32):
        y = T.empty((8,))
        with T.Kernel(1):
            s = T.alloc_shared((8,))
            T.fill(s, -9)
            T.atomic_max(s, x[n:] if is_open else x[n : n + 8])
            T.copy(s, y)
        return y

    assert_array_equal(raise_to(-one_to(8), 5), [-6, -7, -8, -9, -9, -9, -9, -9])


def test_slice_that_its_tile_cannot_hold_is_refused():
    @kernel
    def turned(x: T.Tensor((2, 8))):
        with T.Kernel(1):
            T.copy(x[0:2, 0:8], T.alloc_shared((8, 2)))

    with refused("would be left out"):
        turned(np.ones((2, 8), np.float32))
