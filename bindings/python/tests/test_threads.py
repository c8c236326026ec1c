"""Threads and parallel iterations that meet: a kernel gives what running it in order does, or is refused."""

import numpy as np
import pytest
import wavetile.language as T
from numpy.testing import assert_array_equal
from on_device import kernel, on_device, one_to, refused


def test_threads_under_a_condition_read_before_others_overwrite():
    @kernel
    def rotate(x: T.Tensor((256,))):
        y = T.empty((256,))
        with T.Kernel(1, threads=256):
            t, s, other = T.get_thread_binding(), T.alloc_shared((256,)), T.alloc_var(T.float32)
            s[t] = x[t]
            if t < 128:
                other = s[(t + 64) % 128]
                s[t] = other + 1
            y[t] = s[t]
        return y

    x = one_to(256)
    assert_array_equal(rotate(x), np.concatenate([np.roll(x[:128], 64) + 1, x[128:]]))


def test_threads_under_a_condition_write_before_others_read():
    @kernel
    def mirror(x: T.Tensor((96,))):
        y = T.empty((96,))
        with T.Kernel(1, threads=128):
            t, s = T.get_thread_binding(), T.alloc_shared((96,))
            if t < 96:
                s[t] = x[t]
                y[t] = s[95 - t]
        return y

    assert_array_equal(mirror(one_to(96)), one_to(96)[::-1])


def test_threads_under_a_loaded_condition_exchange_values_in_a_loop():
    @kernel
    def exchange(x: T.Tensor((96,), T.int32), y: T.Tensor((96,), T.int32)):
        with T.Kernel(1, threads=96):
            t, s = T.get_thread_binding(), T.alloc_shared((96,), T.int32)
            if x[t] % 2 == 0:
                for k in T.serial(3):
                    s[t] = x[t] + k
                    y[t] += s[94 - t]

    x, y = np.arange(96, dtype=np.int32), np.zeros(96, np.int32)
    exchange(x, y)
    assert_array_equal(y, np.where(x % 2 == 0, 3 * (94 - x) + 3, 0))


@pytest.mark.parametrize("op", ["sum", "max"])
def test_reducer_with_a_loaded_index_keeps_every_update(op):
    @kernel
    def by_segment(x: T.Tensor((64,)), segment: T.Tensor((64,), T.int32)):
        y = T.empty((2,))
        with T.Kernel(1, threads=64):
            r = T.alloc_reducer((2,), T.float32, op=op)
            T.clear(r)
            for i in T.Parallel(64):
                if op == "sum":
                    r[segment[i]] = r[segment[i]] + x[i]
                else:
                    r[segment[i]] = T.max(r[segment[i]], x[i])
            T.finalize_reducer(r)
            T.copy(r, y)
        return y

    x = one_to(64)[::-1].copy()
    assert_array_equal(by_segment(x, np.arange(64, dtype=np.int32) % 2), getattr(x.reshape(32, 2), op)(0))


def test_reducer_stored_under_a_comparison_keeps_every_update():
    @kernel
    def peaks(x: T.Tensor((64,))):
        y = T.empty((2,))
        with T.Kernel(1, threads=64):
            r = T.alloc_reducer((2,), T.float32, op="max")
            T.clear(r)
            for i in T.Parallel(64):
                if x[i] > r[i % 2]:
                    r[i % 2] = x[i]
            T.finalize_reducer(r)
            T.copy(r, y)
        return y

    assert_array_equal(peaks(one_to(64)[::-1].copy()), [64, 63])


def test_annotated_layout_makes_accumulation_safe():
    @kernel
    def peaks(x: T.Tensor((16, 32))):
        y = T.empty((64,))
        with T.Kernel(1, threads=64):
            tile, peak = T.alloc_fragment((16, 32)), T.alloc_fragment((64,))
            # All the updates of one `peak[slot]` are in one thread.
            T.annotate_layout(
                {
                    tile: T.Fragment((16, 32), forward_fn=lambda i, j: (i % 2 * 32 + j, i // 2)),
                    peak: T.Fragment((64,), forward_fn=lambda slot: (slot, 0)),
                }
            )
            T.copy(x, tile)
            T.clear(peak)
            for i, j in T.Parallel(16, 32):
                slot = i % 2 * 32 + j
                peak[slot] = T.max(peak[slot], tile[i, j])
            T.copy(peak, y)
        return y

    x = np.random.default_rng(0).random((16, 32), np.float32)
    assert_array_equal(peaks(x), x.reshape(8, 64).max(0))


def test_variable_summed_in_a_parallel_loop_is_refused():
    @kernel
    def total(x: T.Tensor((256,))):
        y = T.empty((1,))
        with T.Kernel(1):
            s = T.alloc_var(T.float32)
            for i in T.Parallel(256):
                s += x[i]
            y[0] = s
        return y

    with refused("only what one thread"):
        total(one_to(256))


def test_parallel_loop_that_reads_what_it_overwrites_is_refused():
    @kernel
    def by_first(x: T.Tensor((2048,))):
        with T.Kernel(1):
            for i in T.Parallel(2048):
                x[i] = x[i] / x[0]

    with refused("another iteration writes"):
        by_first(one_to(2048))


@pytest.mark.parametrize("form", ["reversed", "by an outer index", "halved", "far apart"])
def test_iterations_that_depend_on_each_other_are_refused(form):
    @kernel
    def racing(x):
        N = T.dynamic("N")
        x: T.Tensor((N,))
        with T.Kernel(1):
            for k in range(3):
                for i in T.Parallel(N if form != "far apart" else 2048):
                    if form == "reversed":
                        x[i] = x[N - 1 - i]
                    elif form == "by an outer index":
                        x[i] -= x[k]
                    elif form == "halved":
                        x[i // 2] = i
                    else:
                        x[i] = x[i + 1024]

    with refused("iteration"):
        racing(one_to(4096))


@pytest.mark.parametrize("space", ["tensor", "shared", "fragment"])
@pytest.mark.parametrize(
    "update, dtype",
    [
        pytest.param(lambda old, new: old + new, "int32", id="sum"),
        pytest.param(lambda old, new: old - new + 1, "float32", id="difference"),
        pytest.param(lambda old, new: max(old, new), "int32", id="maximum"),
        pytest.param(lambda old, new: old ^ new, "int32", id="exclusive or"),
        pytest.param(lambda old, new: old + new, "uint8", id="bytes"),
        pytest.param(lambda old, new: (old * 3 + new) % 1000, "int32", id="in order"),
    ],
)
def test_updates_at_loaded_indices_are_all_kept(space, update, dtype):
    @kernel
    def scatter(x: T.Tensor((100, 3), dtype), at: T.Tensor((100,), T.int32), y: T.Tensor((5, 3), dtype)):
        with T.Kernel(1, threads=64):
            to = (
                y
                if space == "tensor"
                else (T.alloc_shared if space == "shared" else T.alloc_fragment)((5, 3), dtype)
            )
            T.copy(y, to)
            for i, j in T.Parallel(100, 3):
                to[at[i], j] = update(to[at[i], j], x[i, j])
            T.copy(to, y)

    rng = np.random.default_rng(0)
    x, at = rng.integers(0, 4, (100, 3)).astype(dtype), rng.integers(0, 5, 100, np.int32)
    y, want = np.ones((2, 5, 3), dtype)
    for i, j in np.ndindex(100, 3):
        want[at[i], j] = update(want[at[i], j], x[i, j])
    scatter(x, at, y)
    assert_array_equal(y, want)


@pytest.mark.parametrize("space", ["tensor", "shared"])
@pytest.mark.parametrize(
    "update, dtype",
    [
        pytest.param(lambda old, new: old + new, "int32", id="the same kind"),
        pytest.param(lambda old, new: max(old, new), "int32", id="another kind"),
        pytest.param(lambda old, new: old ^ new, "int64", id="with no atomic"),
    ],
)
def test_accumulation_that_meets_an_atomic_is_kept(space, update, dtype):
    @kernel
    def both(x: T.Tensor((200,), dtype), y: T.Tensor((200,), T.int32)):
        with T.Kernel(1, threads=128):
            to = y if space == "tensor" else T.alloc_shared((200,), T.int32)
            T.copy(y, to)
            for i in T.Parallel(200):
                T.atomic_add(to[199 - i], 5)
                to[i] = update(to[i], x[i])
            T.copy(to, y)

    x, (y, want) = one_to(200, dtype), np.ones((2, 200), np.int32)
    for i in range(200):
        want[199 - i] += 5
        want[i] = update(want[i], x[i])
    both(x, y)
    assert_array_equal(y, want)


@pytest.mark.parametrize("form", ["one trip", "one workgroup", "all but the first trip", "times the trip"])
def test_iterations_that_meet_only_at_some_outer_indices_all_count(form):
    def counts(b, k):
        return {"one trip": k == 5, "one workgroup": b == 4, "all but the first trip": k > 0}.get(form, True)

    @kernel
    def total(n: T.int32, y: T.Tensor((8,), T.int32)):
        with T.Kernel(8) as b:
            for k in range(n):
                for i in T.Parallel(100):
                    if counts(b, k):
                        y[b] += k if form == "times the trip" else i

    total(7, y := np.zeros(8, np.int32))
    each = np.fromfunction(
        lambda b, k, i: counts(b, k) * (k if form == "times the trip" else i), (8, 7, 100), dtype=int
    )
    assert_array_equal(y, each.sum((1, 2)))


def test_load_that_nothing_uses_is_no_race():
    @kernel
    def clear(y: T.Tensor((8,), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(136):
                y[i % 8] &= 0

    clear(y := one_to(8, np.int32))
    assert_array_equal(y, 0)


def test_store_that_meets_an_atomic_is_refused():
    @kernel
    def racing(y: T.Tensor((200,), T.int32)):
        with T.Kernel(1):
            for i in T.Parallel(200):
                y[i] = 0
                T.atomic_add(y[199 - i], 5)

    with refused("write different values"):
        racing(one_to(200, np.int32))


def test_rows_are_summed_in_a_parallel_loop():
    @kernel
    def sums(x: T.Tensor((16, 48))):
        y = T.empty((16,))
        with T.Kernel(1):
            tile, total = T.alloc_fragment((16, 48)), T.alloc_fragment((16,))
            T.copy(x, tile)
            T.clear(total)
            for i, j in T.Parallel(16, 48):
                total[i] += tile[i, j]
            T.copy(total, y)
        return y

    x = one_to(768).reshape(16, 48)
    assert_array_equal(sums(x), x.sum(1))


def test_annotated_layout_keeps_the_order_of_updates():
    @kernel
    def smooth(x: T.Tensor((8, 64))):
        y = T.empty((64,))
        with T.Kernel(1, threads=64):
            state = T.alloc_fragment((64,))
            T.annotate_layout({state: T.Fragment((64,), forward_fn=lambda j: (j, 0))})
            T.clear(state)
            for i, j in T.Parallel(8, 64):
                state[j] = state[j] * 2 + x[i, j]
            T.copy(state, y)
        return y

    x = one_to(512).reshape(8, 64)
    assert_array_equal(smooth(x), 2 ** np.arange(7, -1, -1) @ x)


def test_each_threads_partial_sum_can_be_combined():
    @kernel
    def total(x: T.Tensor((256,)), y: T.Tensor((1,))):
        with T.Kernel(1):
            s = T.alloc_var(T.float32)
            for i in T.Parallel(256):
                s += x[i]
            T.atomic_add(y[0], s)

    y = np.zeros(1, np.float32)
    total(one_to(256), y)
    assert y[0] == one_to(256).sum()


def test_threads_add_to_a_reducer():
    @kernel
    def by_parity(x: T.Tensor((64,))):
        y = T.empty((2,))
        with T.Kernel(1, threads=64):
            t, r = T.get_thread_binding(), T.alloc_reducer((2,), T.float32)
            T.clear(r)
            r[t % 2] += x[t]
            T.finalize_reducer(r)
            T.copy(r, y)
        return y

    assert_array_equal(by_parity(one_to(64)), one_to(64).reshape(32, 2).sum(0))


def test_threads_that_all_write_one_element_are_refused():
    @kernel
    def total(x: T.Tensor((128,)), y: T.Tensor((1,))):
        with T.Kernel(1):
            y[0] += x[T.get_thread_binding()]

    with refused("every thread writes its own value"):
        total(one_to(128), one_to(1))


def test_threads_exchange_values_through_a_fragment():
    @kernel
    def mirror(x: T.Tensor((128,))):
        y = T.empty((128,))
        with T.Kernel(1):
            t, f = T.get_thread_binding(), T.alloc_fragment((128,))
            f[127 - t] = x[t]
            T.copy(f, y)
        return y

    assert_array_equal(mirror(one_to(128)), one_to(128)[::-1])


def test_threads_with_loops_of_their_own_length_keep_step():
    @kernel
    def relay(trips: T.Tensor((128,), T.int32), x: T.Tensor((128,), T.int32)):
        with T.Kernel(1):
            t = T.get_thread_binding()
            for _ in range(trips[t]):
                x[t] = x[(t + 77) % 128] + 1

    trips, x = np.arange(128, dtype=np.int32) % 5, one_to(128, np.int32)
    want = x.copy()
    for k in range(4):
        want = np.where(k < trips, np.roll(want, -77) + 1, want)
    relay(trips, x)
    assert_array_equal(x, want)


def test_copy_from_a_start_in_a_variable_is_each_threads_own():
    @kernel
    def doubled(x: T.Tensor((256,))):
        y = T.empty((256,))
        with T.Kernel(1, threads=64):
            at = T.alloc_var(T.int32, init=T.get_thread_binding() * 4)
            T.copy(x[at : at + 4], y[at : at + 4])
        return y

    assert_array_equal(doubled(one_to(256)), one_to(256))


@pytest.mark.parametrize("reverses", [False, True])
def test_program_passes_one_tensor_twice_only_if_workgroups_keep_apart(reverses):
    @T.jit
    def double(x: T.Tensor((300,)), y: T.Tensor((300,))):
        with T.Kernel(3) as b:
            for i in T.Parallel(100):
                y[b * 100 + i] = 2 * x[(2 - b if reverses else b) * 100 + i]

    @T.program
    def in_place(x: T.Tensor((300,))):
        double(x, x)

    x = one_to(300)
    if reverses:
        with refused("are one tensor"):
            on_device(in_place)(x)
    else:
        on_device(in_place)(x)
        assert_array_equal(x, 2 * one_to(300))


@pytest.mark.parametrize("threads", [32, 256])
@pytest.mark.parametrize("space", ["tensor", "shared", "fragment"])
def test_else_side_runs_after_the_first(threads, space):
    @kernel
    def sides(x: T.Tensor((threads,)), y: T.Tensor((threads,))):
        with T.Kernel(1, threads=threads):
            t = T.get_thread_binding()
            s = x if space == "tensor" else getattr(T, f"alloc_{space}")((threads,))
            T.copy(x, s)
            if t < threads // 2:
                s[threads - 1 - t] = -t
            else:
                y[t] = s[t]

    y = np.zeros(threads, np.float32)
    sides(one_to(threads), y)
    assert_array_equal(y[threads // 2 :], -np.arange(threads // 2)[::-1])


@pytest.mark.parametrize("form", ["condition", "twice", "two indices", "argument", "one element", "max"])
def test_updates_that_no_atomic_makes_run_in_order(form):
    def update(y, x, ids, n, i):
        if form == "condition":
            if x[i] > y[ids[i]]:
                y[ids[i]] = x[i] + 1
        elif form == "twice":
            y[ids[i]] += x[i]
            y[ids[i]] = min(y[ids[i]], 300)
        elif form == "two indices":
            y[ids[i]] += x[i]
            y[ids[i] // 2] = 3 - y[ids[i] // 2]
        elif form == "argument":
            if i < 5:
                y[i] += 1
            y[(i + n) % 8] = x[i] - y[(i + n) % 8]
        elif form == "one element":
            if x[i] > y[6]:
                y[6] = x[i]
        else:
            y[i % 8] = max(x[i], y[i % 8])

    @kernel
    def updated(x: T.Tensor((64,)), ids: T.Tensor((64,), T.int32), n: T.int32):
        y = T.empty((8,))
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((8,))
            T.clear(s)
            for i in T.Parallel(64):
                update(s, x, ids, n, i)
            T.copy(s, y)
        return y

    x, ids, expected = one_to(64) * 37 % 101, one_to(64, np.int32) ** 2 % 7, np.zeros(8, np.float32)
    for i in range(64):
        update(expected, x, ids, 3, i)
    assert_array_equal(updated(x, ids, 3), expected)


def test_threads_that_meet_by_their_data_all_count():
    @kernel
    def histogram(x: T.Tensor((128,), T.int32), counts: T.Tensor((6,), T.int32)):
        with T.Kernel(1, threads=128):
            value = x[T.get_thread_binding()]
            counts[value] += 1
            if value > 2:
                counts[5] += 1

    x, counts = one_to(128, np.int32) % 5, np.zeros(6, np.int32)
    histogram(x, counts)
    assert_array_equal(counts, [*np.bincount(x), (x > 2).sum()])


@pytest.mark.parametrize("is_early", [False, True])
def test_one_number_from_all_threads_is_refused_until_a_reducer_is_finalized(is_early):
    @kernel
    def total(x: T.Tensor((64,))):
        y = T.empty((1,))
        with T.Kernel(1, threads=64):
            r = T.alloc_reducer((1,), T.float32)
            T.clear(r)
            r[0] += x[T.get_thread_binding()]
            if not is_early:
                T.finalize_reducer(r)
            r[0] += 1
            T.copy(r, y)
        return y

    if is_early:
        with refused("once or once for each"):
            total(one_to(64))
    else:
        assert total(one_to(64)) == 64 * 65 / 2 + 1


@pytest.mark.parametrize("space", ["tensor", "shared", "reducer"])
@pytest.mark.parametrize(
    "update, dtype, part",
    [
        pytest.param(lambda old, new: old | 1 << new, "int32", "int32", id="bits"),
        pytest.param(lambda old, new: old * (new * 2 + 1), "int32", "int32", id="product"),
        pytest.param(lambda old, new: old + new, "uint8", "uint8", id="bytes"),
        pytest.param(lambda old, new: min(old, -new), "int32", "int64", id="minimum of wider numbers"),
    ],
)
def test_threads_accumulate_where_no_atomic_can(space, update, dtype, part):
    @kernel
    def scatter(x: T.Tensor((128,), part), at: T.Tensor((128,), T.int32), y: T.Tensor((5,), dtype)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            to = (
                y
                if space == "tensor"
                else (T.alloc_shared if space == "shared" else T.alloc_reducer)((5,), dtype)
            )
            T.copy(y, to)
            if t % 3:
                to[at[t]] = update(to[at[t]], x[t])
            T.copy(to, y)

    rng = np.random.default_rng(0)
    x, at = rng.integers(0, 31, 128).astype(part), rng.integers(0, 5, 128, np.int32)
    y, want = np.ones((2, 5), dtype)
    with np.errstate(over="ignore"):
        for t in filter(lambda t: t % 3, range(128)):
            want[at[t]] = update(want[at[t]], x[t])
    scatter(x, at, y)
    assert_array_equal(y, want)


def overwrite(y, k, j):
    old = y[k]
    y[k] = 0
    y[k] = old + 1


def store_twice(y, k, j):
    old = y[k]
    y[k] = old + 1
    y[k] = old + 2


def store_in_a_loop(y, k, j):
    old = y[k]
    for step in range(3):
        y[k] = old + step


def store_to_both(y, k, j):
    y[k], y[j] = y[k] + 1, y[j] + 1


@pytest.mark.parametrize("by", ["threads", "iterations"])
@pytest.mark.parametrize("update", [overwrite, store_twice, store_in_a_loop, store_to_both])
def test_value_that_was_loaded_before_a_store_is_no_accumulation(by, update):
    macro = T.macro(update)

    @kernel
    def scatter(at: T.Tensor((2, 64), T.int32), y: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64):
            for i in [T.get_thread_binding()] if by == "threads" else T.Parallel(64):
                macro(y, at[0, i], at[1, i])

    at, (y, want) = one_to(64, np.int32)[::-1] - 1, np.full((2, 64), 10, np.int32)
    at = at if by == "threads" else at // 2
    for k in at:
        update(want, k, k)
    if by == "threads" and update in (store_twice, store_to_both):
        with refused("read before another update"):
            scatter(np.stack([at, at]), y)
    else:
        scatter(np.stack([at, at]), y)
        assert_array_equal(y, want)


@pytest.mark.parametrize("form", ["strided loop", "while", "waves"])
def test_threads_take_turns_on_paths_of_their_own(form):
    @kernel
    def bitmap(ids: T.Tensor((300,), T.int32), y: T.Tensor((8,), T.int32)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            if form == "strided loop":
                for i in range(t, 300, 128):
                    y[ids[i] // 30] |= 1 << ids[i] % 30
            elif form == "while":
                while t < 300:
                    y[ids[t] // 30] |= 1 << ids[t] % 30
                    t += 128
            else:
                with T.wave() as wave:
                    if wave == 1:
                        for i in range(T.lane_id(), 300, T.wave_size()):
                            y[ids[i] // 30] |= 1 << ids[i] % 30

    ids, (y, want) = np.random.default_rng(0).integers(0, 240, 300, np.int32), np.zeros((2, 8), np.int32)
    np.bitwise_or.at(want, ids // 30, 1 << ids % 30)
    bitmap(ids, y)
    assert_array_equal(y, want)


@pytest.mark.parametrize("through", ["variable", "copy", "branch", "masked load"])
def test_threads_that_meet_by_data_from_their_registers_all_count(through):
    @kernel
    def histogram(x: T.Tensor((120,), T.int32), counts: T.Tensor((5,), T.int32)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            if through == "variable":
                bucket = T.alloc_var(T.int32, init=x[min(t, 119)])
            elif through == "copy":
                own = T.alloc_local((2,), T.int32)
                T.copy(x[t : t + 2], own)
                bucket = own[0]
            elif through == "branch":
                bucket = 0
                if t < 120:
                    bucket = x[t]
            else:
                bucket = x[t]
            if t < 120:
                counts[bucket] += 1

    x, counts = one_to(120, np.int32) ** 2 % 5, np.zeros(5, np.int32)
    histogram(x, counts)
    assert_array_equal(counts, np.bincount(x, minlength=5))
