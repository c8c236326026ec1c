"""Names and containers that change under run-time loops and conditions mean what they do in Python."""

import numpy as np
import pytest
import wavetile.language as T
from numpy.testing import assert_array_equal
from on_device import kernel, one_to, refused


def test_running_sum_is_carried():
    @kernel
    def running(x: T.Tensor((8,))):
        y = T.empty((8,))
        with T.Kernel(1):
            s = 0.0
            for t in range(8):
                s += x[t]
                y[t] = s
        return y

    assert_array_equal(running(one_to(8)), one_to(8).cumsum())


def test_sum_that_starts_from_a_load_is_carried():
    @kernel
    def column_sums(x: T.Tensor((4, 64))):
        y = T.empty((64,))
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            total = x[0, t]
            for k in range(1, 4):
                total = total + x[k, t]
            y[t] = total
        return y

    x = one_to(256).reshape(4, 64)
    assert_array_equal(column_sums(x), x.sum(0))


def test_offset_is_carried():
    @kernel
    def column_sums(x: T.Tensor((256,))):
        y = T.empty((64,))
        with T.Kernel(1, threads=64):
            t, total, offset = T.get_thread_binding(), T.alloc_var(T.float32), 0
            for _ in range(4):
                total += x[offset + t]
                offset += 64
            y[t] = total
        return y

    assert_array_equal(column_sums(one_to(256)), one_to(256).reshape(4, 64).sum(0))


def test_halving_is_carried_through_an_unrolled_loop():
    @kernel
    def halves(y: T.Tensor((8,))):
        with T.Kernel(1):
            d = 128
            for t in T.unroll(8):
                y[t] = d
                d //= 2

    y = np.zeros(8, np.float32)
    halves(y)
    assert_array_equal(y, [128, 64, 32, 16, 8, 4, 2, 1])


def test_while_loop_with_a_counter_ends():
    @kernel
    def first(x: T.Tensor((8,)), y: T.Tensor((8,)), n: T.int32):
        with T.Kernel(1, threads=64):
            i = 0
            while i < n:
                y[i] = x[i]
                i += 1

    y = np.zeros(8, np.float32)
    first(one_to(8), y, 5)
    assert_array_equal(y, [1, 2, 3, 4, 5, 0, 0, 0])


def test_flag_after_continue_is_set_only_when_reached():
    @kernel
    def any_large(x: T.Tensor((8,))):
        y = T.empty((1,))
        with T.Kernel(1):
            found = 0
            for t in range(8):
                if x[t] < 100:
                    continue
                found = 1
            y[0] = found
        return y

    assert [any_large(x)[0] for x in (one_to(8), one_to(8) * 20)] == [0, 1]


def test_flag_is_not_set_by_a_loop_of_no_trips():
    @kernel
    def entered(y: T.Tensor((3,)), n: T.int32):
        with T.Kernel(1):
            seen = 0
            for _ in range(n):
                seen = 1
            y[n] = seen

    y = np.zeros(3, np.float32)
    entered(y, 0)
    entered(y, 2)
    assert_array_equal(y, [0, 0, 1])


def test_append_in_a_constant_loop_runs_on_every_trip():
    @kernel
    def total(y: T.Tensor((1,))):
        with T.Kernel(1):
            terms = []
            for _ in range(3):
                terms.append(2.0)
            y[0] = sum(terms)

    y = np.zeros(1, np.float32)
    total(y)
    assert y[0] == 6


def test_tiles_swap_names_in_a_constant_loop():
    @kernel
    def smooth(x: T.Tensor((64,))):
        y = T.empty((4, 64))
        with T.Kernel(1, threads=64):
            old, new = T.alloc_shared((64,)), T.alloc_shared((64,))
            T.copy(x, old)
            for k in range(4):
                for i in T.Parallel(64):
                    new[i] = old[i] + old[(i + 1) % 64]
                T.copy(new, y[k, :])
                old, new = new, old
        return y

    rows = [one_to(64)]
    for _ in range(4):
        rows.append(rows[-1] + np.roll(rows[-1], -1))
    assert_array_equal(smooth(rows[0]), rows[1:])


def test_tiles_swap_places_in_a_list_in_a_constant_loop():
    @kernel
    def double_four_times(x: T.Tensor((8,))):
        y = T.empty((8,))
        with T.Kernel(1):
            tiles = [T.alloc_shared((8,)), T.alloc_shared((8,))]
            T.copy(x, tiles[0])
            for _ in range(4):
                for i in T.Parallel(8):
                    tiles[1][i] = tiles[0][i] * 2
                tiles[0], tiles[1] = tiles[1], tiles[0]
            T.copy(tiles[0], y)
        return y

    assert_array_equal(double_four_times(one_to(8)), one_to(8) * 16)


def test_loop_that_a_choice_of_tiles_unrolls_starts_from_what_names_held_before_it():
    @kernel
    def alternate(x: T.Tensor((2, 8))):
        y = T.empty((3, 8))
        with T.Kernel(1):
            tiles, row = [T.alloc_shared((8,)), T.alloc_shared((8,))], 0
            T.copy(x[0, :], tiles[0])
            T.copy(x[1, :], tiles[1])
            for k in range(3):
                tiles[0], tiles[1] = tiles[1], tiles[0]
                row += 1
                T.copy(tiles[0] if k else tiles[1], y[row - 1, :])
        return y

    x = one_to(16).reshape(2, 8)
    assert_array_equal(alternate(x), x[[0, 0, 1]])


def test_dict_changed_under_a_condition_is_carried():
    @kernel
    def boost(x: T.Tensor((8,))):
        y = T.empty((8,))
        with T.Kernel(1):
            for i in T.Parallel(8):
                settings = {"scale": 1.0}
                if x[i] > 4:
                    settings["scale"] = 2.0
                y[i] = x[i] * settings["scale"]
        return y

    assert_array_equal(boost(one_to(8)), [1, 2, 3, 4, 10, 12, 14, 16])


def test_list_changed_under_a_condition_is_carried():
    @kernel
    def mask(x: T.Tensor((2, 4)), needs: T.Tensor((2,), T.int32)):
        y = T.empty((2, 4))
        with T.Kernel(2) as b:
            scores = [x[b, j] for j in range(4)]
            if needs[b] != 0:
                for j in (2, 3):
                    scores[j] = -1
            for j in (0, 1, 2, 3):
                y[b, j] = scores[j]
        return y

    assert_array_equal(mask(one_to(8).reshape(2, 4), np.int32([0, 1])), [[1, 2, 3, 4], [5, 6, -1, -1]])


def test_nonlocal_changed_under_a_condition_is_carried():
    @kernel
    def boost(x: T.Tensor((8,))):
        y = T.empty((8,))
        with T.Kernel(1):
            for i in T.Parallel(8):
                scale = 1.0

                def choose():
                    nonlocal scale
                    if x[i] > 4:
                        scale = 2.0

                choose()
                y[i] = x[i] * scale
        return y

    assert_array_equal(boost(one_to(8)), [1, 2, 3, 4, 10, 12, 14, 16])


def searches(x, y, n):
    best, where, seen = -1, -1, [0, 0]
    for k in range(n):
        if x[k] % 5 == 0:
            continue
        elif x[k] > 90:
            break
        seen[0] += 1
        if x[k] > best:
            best, where = x[k], k
        last = k
    y[0], y[1], y[2] = best, where, seen[0]
    if where >= 0:
        y[3] = last


def recurrences(x, y, n):
    a, b, k, total = 0, 1, 0, {"sum": 0}
    while k < n and a < 10**12:
        a, b = b, a + b
        for j in range(k):
            total["sum"] += j * k
        k += 1
    y[0], y[1], y[2] = a, k, total["sum"]


def late_dependences(x, y, n):
    started, count, i = False, 0, 0
    for k in range(n):
        if started:
            count += 2
        started = x[k] > 20
    while i < 8:
        if x[i] > 40:
            break
        i += 1
    y[0], y[1] = count, i


def remembered(x, y, n):
    for k in range(n):
        if k == 0 or x[k] % 2 == 0:
            even = x[k]
        y[k % 4] += even


@pytest.mark.parametrize("body", [searches, recurrences, late_dependences, remembered])
def test_loops_of_any_length_agree_with_python(body):
    # A plain function builds run-time loops where their lengths are not constants.
    @kernel
    def run(x: T.Tensor((80,), T.int64), y: T.Tensor((4,), T.int64), n: T.int32):
        with T.Kernel(1, threads=64):
            body(x, y, n)

    x = np.random.default_rng(1).integers(0, 92, 80)
    for n in (0, 1, 7, 80):
        y, want = np.zeros((2, 4), np.int64)
        body(x, want, n)
        run(x, y, n)
        assert_array_equal(y, want)


def test_long_unrolled_sum_has_no_limit_on_its_chain():
    @kernel
    def total(x: T.Tensor((600,))):
        y = T.empty((1,))
        with T.Kernel(1, threads=64):
            s = 0
            for k in list(range(600)):
                s += x[k]
            y[0] = s
        return y

    assert total(one_to(600))[0] == one_to(600).sum()


@pytest.mark.parametrize(
    "form, words",
    [
        ("swap", "only a number, or a new tile of one shape, can be carried"),
        ("append", "cannot change its length"),
        ("parallel", "have no order"),
    ],
)
def test_what_cannot_be_carried_is_refused(form, words):
    @kernel
    def run(x: T.Tensor((8,)), n: T.int32):
        with T.Kernel(1):
            old, new, items, s = T.alloc_shared((8,)), T.alloc_shared((8,)), [], 0.0
            for i in T.Parallel(8) if form == "parallel" else range(n):
                if form == "swap":
                    T.copy(x, old)
                    old, new = new, old
                elif form == "append":
                    items.append(i)
                else:
                    s += x[i]

    with refused(words):
        run(one_to(8), 3)
