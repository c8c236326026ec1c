"""TileLang's early exits, rounding modes, random numbers, vectors and ways of passing tensors."""

import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
import wavetile
import wavetile.language as T
from numpy.testing import assert_array_equal
from safetensors.torch import save_model
from wavetile import _native, kernels

RANDOM = np.random.default_rng(0)


def test_every_name_works_or_is_refused_with_its_reason():
    @T.jit
    def use(name):
        getattr(T, name)
        with T.Kernel(1):
            pass

    names = Path(__file__).with_name("tilelang_names.txt").read_text().split()
    assert [name for name in names if not hasattr(T, name)] == []
    refused = {*_native.refused_names()}
    assert refused <= {*names} and not refused & {*_native.language_names()}
    for name in names:
        if name in refused or re.sub(r"x\d+$", "", name) in refused:
            with pytest.raises(wavetile.CompileError, match=f"(?s)`T.{name}` .*help: "):
                use.get_tir(name)
        else:
            use.get_tir(name)


def by_threads(device, function, dtype, *inputs):
    """`function` of the inputs' elements, each in a thread of its own."""

    @T.jit
    def each(a, b, c):
        y = T.empty(a.shape, dtype)
        with T.Kernel(a.shape[0] // 64, threads=64) as block:
            i = block * 64 + T.get_thread_binding()
            y[i] = function(*[x[i] for x in (a, b, c)[: len(inputs)]])
        return y

    tensors = [torch.as_tensor(x).clone().to(device) for x in (inputs * 3)[:3]]
    each.check(*tensors)
    return each(*tensors).cpu()


def first_factor(n):
    for k in T.serial(2, 8):
        if n % k == 0:
            return k
    if n < 20:
        return -1
    return n


def sign(x):
    if x < 0:
        return -1.5
    elif x > 0:
        return 2
    return 0


def test_a_function_returns_a_number_early(device):
    n = np.arange(1, 129, dtype=np.int32)
    want = [next((k for k in range(2, 8) if it % k == 0), -1 if it < 20 else it) for it in n]
    assert_array_equal(by_threads(device, first_factor, T.int32, n), want)
    assert_array_equal(by_threads(device, sign, T.float32, n - 5), [sign(it - 5) for it in n])


@pytest.mark.parametrize("threads", [48, 128])
def test_threads_and_workgroups_leave_early(device, threads):
    @T.macro
    def stop_at(condition):
        if condition:
            T.thread_return()

    @T.jit
    def count(limits: T.Tensor((3,), T.int32), y: T.Tensor((3, threads), T.int32)):
        with T.Kernel(3, threads=threads) as b:
            s, t = T.alloc_shared((threads,), T.int32), T.get_thread_binding()
            if limits[b] == 0:
                return
            T.fill(s, 100)
            stop_at(t >= 40)
            s[t] = t
            T.sync_threads()
            y[b, t] = s[t + 1]
            for i in T.serial(3):
                for j in (0, 1):
                    stop_at(2 * i + j > t % limits[b])
                    y[b, t] += 1000
            y[b, t] *= -1

    limits, want = [9, 0, 4], np.zeros((3, threads), np.int32)
    for b, t in [(b, t) for b in (0, 2) for t in range(40)]:
        steps = t % limits[b] + 1
        want[b, t] = ((t + 1 if t < 39 else 100) + 1000 * min(steps, 6)) * (-1 if steps >= 6 else 1)
    y = torch.zeros(3, threads, dtype=torch.int32, device=device)
    count(torch.tensor(limits, dtype=torch.int32, device=device), y)
    assert_array_equal(y.cpu(), want)


def nearest(exact, dtype, mode):
    """A fraction in a float type, by its neighbours."""
    with np.errstate(over="ignore"):
        guess = dtype(float(exact))
    around = [np.nextafter(guess, dtype(-np.inf)), guess, np.nextafter(guess, dtype(np.inf))]
    beyond = 2 ** int(np.finfo(dtype).maxexp)
    worth = {it: Fraction(float(it)) if np.isfinite(it) else beyond * int(np.sign(it)) for it in around}
    if mode == "rn":
        return min(around, key=lambda it: (abs(worth[it] - exact), int(it.view(f"u{it.itemsize}")) & 1))
    if mode == "ru" or (mode == "rz" and exact < 0):
        return min(it for it in around if it == np.inf or (it != -np.inf and worth[it] >= exact))
    return max(it for it in around if it == -np.inf or (it != np.inf and worth[it] <= exact))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mode", ["rn", "rz", "ru", "rd"])
def test_operations_round_as_they_are_told(device, mode, dtype):
    @T.jit
    def every(x):
        y = T.empty((6, 64), x.dtype)
        with T.Kernel(1, threads=64):
            i = T.get_thread_binding()
            a, b, c = x[0, i], x[1, i], x[2, i]
            y[0, i], y[1, i], y[2, i] = (
                T.ieee_add(a, b, mode),
                T.ieee_mul(a, b, mode),
                T.ieee_fdiv(a, b, mode),
            )
            y[3, i], y[4, i] = T.ieee_fmaf(a, b, c, mode), T.ieee_sub(T.ieee_mul(a, b), c, mode)
            y[5, i] = T.cast(T.float64(a) * T.float64(c), x.dtype, {"ru": "rp", "rd": "rm"}.get(mode, mode))
        return y

    spread = np.finfo(dtype).maxexp * 0.7
    x = (RANDOM.uniform(-2, 2, (3, 64)) * 2 ** RANDOM.uniform(-spread, spread, (3, 64))).astype(dtype)
    x[:, :20] = RANDOM.uniform(1, 2, (3, 20))
    x[2, :10] = x[0, :10] * x[1, :10]
    want = np.zeros((6, 64), dtype)
    for i, (a, b, c) in enumerate([Fraction(float(it)) for it in column] for column in x.T):
        product = nearest(a * b, dtype, "rn")
        unfused = Fraction(float(product)) - c if np.isfinite(product) else 0
        want[:, i] = [nearest(it, dtype, mode) for it in (a + b, a * b, a / b, a * b + c, unfused, a * c)]
        want[4, i] = want[4, i] if np.isfinite(product) else product
    assert_array_equal(every(torch.tensor(x, device=device)).cpu(), want)


def philox(seed, stream, position):
    counter, key = [position >> 2, 0, stream, 0], [seed & 0xFFFFFFFF, seed >> 32]
    for _ in range(10):
        (a, b), (c, d) = divmod(counter[0] * 0xD2511F53, 2**32), divmod(counter[2] * 0xCD9E8D57, 2**32)
        counter = [c ^ counter[1] ^ key[0], d, a ^ counter[3] ^ key[1], b]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter[position % 4]


def test_random_numbers_are_philox(device):
    # The known answer that its authors publish.
    assert [philox(0, 0, n) for n in range(4)] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]

    @T.jit
    def draw(bits: T.Tensor((128, 7), T.int64), floats: T.Tensor((4, 128, 16), T.float64)):
        with T.Kernel(2, threads=64) as b:
            T.rng_init((5 << 32) + 42, off=3)
            t = b * 64 + T.get_thread_binding()
            for i in T.serial(7):
                bits[t, i] = T.rng_rand()
            for i in T.serial(16):
                for row, kind in enumerate(
                    [(32, "uniform"), (64, "uniform"), (32, "normal"), (64, "normal")]
                ):
                    floats[row, t, i] = T.rng_rand_float(*kind)

    bits = torch.zeros(128, 7, dtype=torch.int64, device=device)
    floats = torch.zeros(4, 128, 16, dtype=torch.float64, device=device)
    draw(bits, floats)
    assert bits.tolist() == [[philox((5 << 32) + 42, t, 3 + i) for i in range(7)] for t in range(128)]
    ranks, floats = (np.arange(2048) + 0.5) / 2048, floats.cpu().reshape(4, -1).sort().values
    for row, shares in enumerate([*floats[:2], *(1 + torch.erf(floats[2:] / math.sqrt(2))) / 2]):
        assert abs(shares.numpy() - ranks).max() < 0.04, row


def test_each_iteration_of_a_parallel_loop_draws_its_own_number(device):
    @T.jit
    def draw():
        y = T.empty((1000,), T.int64)
        with T.Kernel(1, threads=128):
            T.rng_init(1)
            for i in T.Parallel(1000):
                y[i] = T.rng_rand()
        return y

    assert len({*draw().tolist()}) == 1000


def test_vectors_are_their_lanes(device):
    @T.jit
    def peaks(x: T.Tensor((64, 8), T.bfloat16)):
        y, z = T.empty((64, 4), T.bfloat16), T.empty((64, 8), T.bfloat16)
        with T.Kernel(1, threads=64):
            t, best = T.get_thread_binding(), T.alloc_local((1,), T.bfloat16x2)
            total = T.alloc_var(T.bfloat16x2)
            best[0] = 0
            for j in T.serial(4):
                pair = T.bfloat16x2(x[t, 2 * j], x[t, 2 * j + 1])
                best[0] = T.max2(T.abs2(pair), best[0])
                total = T.fma2(pair, T.Broadcast(T.bfloat16(2), 2), total)
            y[t, 0], y[t, 1] = T.view(best, (2,), T.bfloat16)[0], T.extract_lane(best[0], 1)
            y[t, T.Ramp(2, 1, 2)] = T.reinterpret(T.reinterpret(total, T.uint32), T.bfloat16x2)
            T.stg128(z[t, 0], T.Shuffle([T.ldg64(x[t, 0:4], pred=t < 9), T.ldg64(x[t, 4])], [2, 3, 0, 1]))
        return y, z

    x = torch.tensor(RANDOM.integers(-9, 9, (64, 8))).bfloat16()
    y, z = (it.cpu() for it in peaks(x.to(device)))
    pairs = x.reshape(64, 4, 2)
    assert torch.equal(y, torch.cat([pairs.abs().amax(1), 2 * pairs.sum(1)], 1))
    assert torch.equal(z, torch.cat([x[:, 4:], x[:, :4] * (torch.arange(64) < 9)[:, None]], 1))


WORDS = RANDOM.integers(0, 2**31, 64).astype(np.int32) << RANDOM.integers(0, 9, 64).astype(np.int32)
UNSIGNED = [int(word) % 2**32 for word in WORDS]
KEYS = WORDS % 5


def extern(name, dtype):
    return lambda *values: T.call_extern(dtype, name, *values)


@pytest.mark.parametrize(
    "function, given, want",
    [
        (extern("__popc", T.int32), WORDS, [it.bit_count() for it in UNSIGNED]),
        (extern("__ffs", T.int32), WORDS, [(it & -it).bit_length() for it in UNSIGNED]),
        (extern("__brev", T.uint32), WORDS, [int(f"{it:032b}"[::-1], 2) for it in UNSIGNED]),
        (lambda x: T.call_extern(T.uint32, "__umulhi", x, x), WORDS, [it * it >> 32 for it in UNSIGNED]),
        (lambda x: T.call_extern(T.uint32, "__byte_perm", x, 0x77, 0x4401), WORDS,
            [0x77770000 | it >> 8 & 0xFF | (it & 0xFF) << 8 for it in UNSIGNED]),
        (extern("__float2int_rd", T.int32), np.float32(KEYS) - 2.5, KEYS - 3),
        (extern("__float2half_rz", T.float16), np.float32(KEYS) + 2048, 2048 + KEYS // 2 * 2),
        (extern("__float_as_uint", T.uint32), np.float32(KEYS), np.float32(KEYS).view(np.uint32)),
        (extern("exp2f", T.float32), KEYS, 2**KEYS),
        (lambda x: T.__fns(x, 0, 2), WORDS, [[i for i in range(32) if it >> i & 1][1] for it in UNSIGNED]),
        (lambda x: T.syncthreads_count(x > 1), KEYS, [(KEYS > 1).sum()] * 64),
        (lambda x: T.syncthreads_or(x > 3) + 2 * T.syncthreads_and(x > 0), KEYS, [1] * 64),
        (T.match_any_sync, KEYS,
            [sum(int(KEYS[t // 32 * 32 + i] == KEYS[t]) << i for i in range(32)) for t in range(64)]),
    ],
)  # fmt: skip
def test_device_functions_have_cudas_values(device, function, given, want):
    assert by_threads(device, function, T.int64, given).tolist() == list(want)


def test_an_unknown_device_function_is_refused(device):
    with pytest.raises(wavetile.CompileError, match="`mine` is no device function") as raised:
        by_threads(device, extern("mine", T.int32), T.int32, KEYS)
    assert raised.value.filename == __file__


@pytest.mark.parametrize("name", ["bitand", "bitor", "bitxor"])
def test_bits_are_reduced(device, name):
    @T.jit
    def rows(x: T.Tensor((5, 24), T.int32)):
        y = T.empty((5,), T.int32)
        with T.Kernel(1):
            tile, out = T.alloc_fragment((5, 24), T.int32), T.alloc_fragment((5,), T.int32)
            T.copy(x, tile)
            getattr(T, f"reduce_{name}")(tile, out)
            T.copy(out, y)
        return y

    @T.jit
    def by_reducer(x: T.Tensor((5, 24), T.int32)):
        y = T.empty((5,), T.int32)
        with T.Kernel(1):
            out = T.alloc_reducer((5,), T.int32, op=name)
            T.reducer_init(out)
            for i, j in T.Parallel(5, 24):
                T.reducer_update(out[i], x[i, j])
            T.finalize_reducer(out, y)
        return y

    x = RANDOM.integers(0, 2**20, (5, 24), np.int32) & 0xF0F1F | RANDOM.integers(0, 2**20, (5, 1), np.int32)
    want = getattr(np, f"bitwise_{name[3:]}").reduce(x, 1)
    assert_array_equal(rows(torch.tensor(x, device=device)).cpu(), want)
    assert_array_equal(by_reducer(torch.tensor(x, device=device)).cpu(), want)


def test_a_pair_of_atomics_gives_the_previous_pair(device):
    @T.jit
    def add(total: T.Tensor((64,)), x: T.Tensor((64,)), before: T.Tensor((64,))):
        with T.Kernel(1, threads=32):
            at = 2 * T.get_thread_binding()
            before[at : at + 2] = T.atomic_addx2(total[at], x[at], return_prev=True)

    total, x, before = (torch.arange(64.0, device=device) * n for n in (1, 3, 0))
    add(total, x, before)
    assert (total.tolist(), before.tolist()) == (list(range(0, 256, 4)), list(range(64)))


def test_a_scale_is_the_next_power_of_two(device):
    x = np.float32(
        [0, 2.0**-127, 1.5 * 2.0**-127, 3e38, np.inf, np.nan, -3, *2 ** RANDOM.uniform(-126, 126, 57)]
    )
    with np.errstate(divide="ignore"):
        want = 2 ** np.clip(np.ceil(np.log2(np.abs(np.float64(x)))), -127, 127)
    scales = by_threads(device, lambda value: value, T.float8_e8m0fnu, x)
    assert_array_equal(scales.double(), want)
    assert_array_equal(by_threads(device, lambda scale: scale * 1.5, T.float32, scales), want * 1.5)


def test_block_scales_may_be_e8m0(device):
    @T.jit
    def product(a: T.Tensor((32, 64), T.float8_e4m3fn), scale: T.Tensor((32, 2), T.float8_e8m0fnu)):
        y = T.empty((32, 32), T.float32)
        with T.Kernel(1):
            tile, scales, acc = T.to_shared(a), T.alloc_shared((32, 2), scale.dtype), T.zeros((32, 32))
            T.copy(scale, scales)
            T.gemm(tile, tile, acc, transpose_B=True, scale_A=scales, scale_B=scales)
            T.copy(acc, y)
        return y

    powers = 2.0 ** torch.tensor(RANDOM.integers(-2, 3, (32, 2)), dtype=torch.float32, device=device)
    scale, want = powers.to(torch.float8_e8m0fnu), 32 * powers @ powers.T
    assert torch.equal(product(torch.ones(32, 64, device=device).to(torch.float8_e4m3fn), scale), want)
    ones = torch.full((32, 32), 0x22, dtype=torch.uint8, device=device).view(torch.float4_e2m1fn_x2)
    assert torch.equal(
        kernels.gemm_mxfp4(ones, ones, scale, scale.view(torch.uint8), out_dtype=T.float32), want
    )


@pytest.mark.parametrize(
    ("dtype", "word", "is_transposed"),
    [("float16", "int16", False), ("int8", "int32", True), ("float32", "uint8", False)],
)
def test_a_sparse_gemm_is_the_dense_one(device, dtype, word, is_transposed):
    group = 2 if dtype == "float32" else 4
    places = np.sort(RANDOM.random((32, 64 // group, group)).argsort()[..., : group // 2])
    kept, dense = RANDOM.integers(-3, 4, places.shape).astype(dtype), np.zeros((32, 64 // group, group))
    np.put_along_axis(dense, places, kept, -1)
    codes = places[..., 0] * 10 + 4 if group == 2 else places[..., 0] | places[..., 1] << 2
    a, e = kept.reshape(32, 32), (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8).copy().view(word)
    a, e = (np.ascontiguousarray(x.T if is_transposed else x) for x in (a, e))
    b, total = RANDOM.integers(-3, 4, (64, 32)).astype(dtype), "int32" if dtype == "int8" else "float32"

    @T.jit
    def product(a: T.Tensor(a.shape, dtype), e: T.Tensor(e.shape, word), b: T.Tensor(b.shape, dtype)):
        y = T.empty((32, 32), total)
        with T.Kernel(1):
            stages, acc = T.alloc_shared((2, 32, 32), dtype), T.alloc_fragment((32, 32), total)
            T.copy(a, stages[1, :, :])
            flags = is_transposed, is_transposed
            T.gemm_sp(stages[1, :, :], T.to_shared(e), T.to_shared(b), acc, *flags, clear_accum=True)
            T.copy(acc, y)
        return y

    found = product(*(torch.tensor(x, device=device) for x in (a, e, b)))
    assert_array_equal(found.cpu(), dense.reshape(32, 64) @ b)


def test_a_tied_weight_has_both_its_names(tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.Linear(2, 4, bias=False))
    model[1].weight = model[0].weight
    save_model(model, tmp_path / "model.safetensors")
    for name, weight in model.state_dict().items():
        assert_array_equal(wavetile.Params(tmp_path).tensor(name, "cpu"), weight)


def test_a_read_outside_gives_the_safe_value(device):
    @T.jit
    def padded(x: T.Tensor((5, 7))):
        y = T.empty((2, 8, 8))
        with T.Kernel(1):
            T.annotate_safe_value({x: -9})
            s = T.alloc_shared((8, 8))
            T.copy(x[0, 0], s)
            for i, j in T.Parallel(8, 8):
                y[0, i, j], y[1, i, j] = s[i, j], x[i - 2, j]
        return y

    x = RANDOM.random((5, 7), np.float32)
    want = [np.pad(x, ((before, 3 - before), (0, 1)), constant_values=-9) for before in (0, 2)]
    assert_array_equal(padded(torch.tensor(x, device=device)).cpu(), want)


def test_a_scheduler_visits_each_tile_once(device):
    @T.jit
    def number(y: T.Tensor((5, 7), T.int32)):
        with T.Kernel(4, threads=64) as worker:
            tiles = T.PersistentTileScheduler(5, 7, num_workers=4, swizzle_size=3)
            tiles.init(worker)
            while tiles.valid():
                y[tiles.m_idx, tiles.n_idx] = tiles.current_iter * 4 + worker
                tiles.next_tile()

    y = torch.zeros(5, 7, dtype=torch.int32, device=device)
    number(y)
    bands = [np.arange(15).reshape(5, 3), np.arange(15, 30).reshape(5, 3), np.arange(30, 35).reshape(5, 1)]
    assert_array_equal(y.cpu(), np.hstack(bands))


@T.jit
def make_shifted(by, has_bias):
    n = T.dynamic("n")

    @T.prim_func
    def shifted(x: T.Tensor((n,)), bias: T.Tensor((n,)), y: T.Tensor((n,))):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as b:
            for i in T.Parallel(64):
                y[b * 64 + i] = x[b * 64 + i + by] * 2 + (bias[b * 64 + i] if has_bias else 1)

    return shifted


def test_a_tensor_may_be_none_or_passed_twice(device):
    x, y, kernel = torch.arange(100.0, device=device), torch.zeros(100, device=device), make_shifted(0, False)
    for _ in range(3):
        before = x.clone()
        kernel(x, None, y)
        kernel(x, None, x)
        assert torch.equal(y, 2 * before + 1) and torch.equal(x, y)
    with pytest.raises(wavetile.CompileError, match="another iteration writes"):
        make_shifted(1, False)(x, None, x)
    with pytest.raises(wavetile.CompileError, match="gives `None` cannot be used"):
        make_shifted(0, True)(x, None, y)
    with pytest.raises(wavetile.CompileError, match="another workgroup may write"):
        make_shifted(64, False)(x, None, x)


def test_a_pointer_parameter_takes_the_tensor_that_is_made_of_it(device):
    @T.jit
    def rotate(source: T.ptr, y, n):
        x = T.make_tensor(source, (n,), T.int32)
        y: T.Tensor((T.const("m"),), T.int32)
        with T.Kernel(1, threads=1):
            y[T.Ramp(0, 1, 4)] = x[T.Ramp(T.get_block_binding() - 2, 1, 4)]

    x, y = (torch.arange(n, dtype=torch.int32, device=device) for n in (9, 4))
    rotate.compile(T.ptr(), T.Tensor((4,), T.int32), 9)(x, y)
    assert y.tolist() == [7, 8, 0, 1]


def test_bytes_are_taken_for_pairs_where_four_bits_are_declared(device):
    @T.jit
    def widen(x):
        n = T.const("n")
        x: T.Tensor((2, n), T.float4_e2m1fn)
        return x.astype(T.float32)

    for _ in range(3):
        x = torch.tensor([[0x42, 0x21], [0x7F, 0]], dtype=torch.int8, device=device)
        assert widen(x).tolist() == [[1, 2, 0.5, 1], [-6, 6, 0, 0]]


def test_a_condition_chooses_a_tensor_and_discards_what_is_unwritten(device):
    @T.jit
    def pick(a: T.Tensor((64,)), b: T.Tensor((64,))):
        y = T.empty((2, 64))
        with T.Kernel(2, threads=64) as block:
            source, s = a if block == 0 else b, T.alloc_shared((64,))
            if block == 0:
                T.copy(source, s)
            for i in T.Parallel(64):
                twice = s[i] * 2
                y[block, i] = T.Select(block == 0, twice, source[i])
        return y

    a = torch.arange(64.0, device=device)
    pick.check(a, -a)
    assert torch.equal(pick(a, -a), torch.stack([2 * a, -a]))
