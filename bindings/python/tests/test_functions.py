"""Functions of two numbers, of bits and of a warp, against NumPy."""

import numpy as np
import pytest
import torch
import wavetile
import wavetile.language as T
from numpy.testing import assert_allclose, assert_array_equal


@T.jit
def of_two(a, b, function, dtype, other):
    n = T.dynamic("n")
    a: T.Tensor((n,), dtype)
    b: T.Tensor((n,), other)
    y = T.empty((n,), dtype)
    with T.Kernel(T.ceildiv(n, 1024), threads=256) as block:
        part = slice(block * 1024, (block + 1) * 1024)
        y[part] = getattr(T, function)(a[part], b[part])
    return y


@T.jit
def by_threads(x, function, dtype, result, threads=96):
    x: T.Tensor((threads,), dtype)
    y = T.empty((threads,), result)
    with T.Kernel(1, threads=threads):
        y[T.get_thread_binding()] = function(x[T.get_thread_binding()])
    return y


def call(kernel, device, *arrays, **constants):
    return kernel(*(torch.tensor(array, device=device) for array in arrays), **constants).cpu().numpy()


def pairs(dtype):
    """Special values in every pairing, then any bits, then numbers of like size."""
    limits, rng = np.finfo(dtype), np.random.default_rng(1)
    special = np.array([0, 1, limits.max, limits.tiny, limits.smallest_subnormal, np.inf, np.nan], dtype)
    special = np.concatenate([special, -special])
    grid = np.reshape(np.meshgrid(special, special), (2, -1))
    anything = np.frombuffer(rng.bytes(4000 * limits.bits // 8), dtype).reshape(2, -1)
    # A signalling NaN has a meaning of its own.
    anything = np.where(np.isnan(anything), dtype(np.nan), anything)
    return np.concatenate([grid, anything, rng.standard_normal((2, 2000)).astype(dtype)], axis=1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "name, units", [("copysign", 0), ("nextafter", 0), ("fmod", 0), ("ldexp", 0), ("hypot", 2), ("atan2", 4)]
)
def test_a_function_of_two_floats_keeps_its_bound(device, name, units, dtype):
    (a, b), limits = pairs(dtype), np.finfo(dtype)
    if name == "ldexp":
        b = np.random.default_rng(2).integers(-3 * limits.maxexp, 3 * limits.maxexp, a.size, np.int32)
        b[::50], b[1::50] = -(2**31), 2**31 - 1
    expected = getattr(np, name)(*((a.astype(np.longdouble), b) if units else (a, b))).astype(dtype)
    if name == "nextafter":
        # C gives the second of two equal numbers, and NumPy's float16 the first.
        expected = np.where(a == b, b, expected)
    found = call(of_two, device, a, b, function=name)
    assert_allclose(found, expected, rtol=units * limits.eps, atol=units * limits.smallest_subnormal)
    assert_array_equal(np.signbit(found)[~np.isnan(found)], np.signbit(expected)[~np.isnan(found)])


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("adds", [False, True])
def test_a_narrowed_product_keeps_the_sign_of_zero(device, width, adds):
    @T.jit
    def product(a: T.Tensor((64 * width,)), b: T.Tensor((64 * width,))):
        y = T.empty((64 * width,), T.float16)
        with T.Kernel(1, threads=64):
            y[:] = a * b + 0.0 if adds else a * b
        return y

    a, b = np.random.default_rng(5).integers(-1, 2, (2, 64 * width)).astype(np.float32)
    assert_array_equal(np.signbit(call(product, device, a, b)), np.signbit(a * b + 0.0 if adds else a * b))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64])
def test_bits_are_counted_in_the_integers_own_width(device, dtype):
    rng, bits = np.random.default_rng(3), np.iinfo(dtype).bits
    x = np.frombuffer(rng.bytes(12 * bits), dtype) >> rng.integers(0, bits, 96).astype(dtype)
    x[0] = 0
    own = [int(number) % 2**bits for number in x]
    ones, zeros = [
        call(by_threads, device, x, function=count, result="int32")
        for count in (lambda v: T.popcount(v), lambda v: T.clz(v))
    ]
    assert_array_equal(ones, [number.bit_count() for number in own])
    assert_array_equal(zeros, [bits - number.bit_length() for number in own])


WARPS = np.random.default_rng(4).integers(0, 1000, (3, 32), np.int32) * 4 + np.int32([[1], [-5001], [-2000]])
THREADS = np.arange(96).reshape(3, 32)
OF_WARPS = {
    "sum": (lambda v: T.warp_reduce_sum(v), WARPS.sum(1)),
    "max": (lambda v: T.warp_reduce_max(T.float16(v // 4)), WARPS.max(1) // 4),
    "min": (lambda v: T.warp_reduce_min(T.int64(v)), WARPS.min(1)),
    "and": (lambda v: T.warp_reduce_bitand(v), np.bitwise_and.reduce(WARPS, 1)),
    "or": (lambda v: T.warp_reduce_bitor(v), np.bitwise_or.reduce(WARPS, 1)),
    "ballot": (lambda v: T.ballot(v > 0), ((WARPS > 0) << np.arange(32)).sum(1)),
    "any": (lambda v: T.any_sync(v > 0), (WARPS > 0).any(1)),
    "all": (lambda v: T.all_sync(v > 0, 0xFFFFFFFF), (WARPS > 0).all(1)),
    "lane": (lambda v: T.get_lane_idx(), THREADS % 32),
    "warp": (lambda v: T.get_warp_idx(), THREADS // 32),
    "group": (lambda v: T.get_warp_group_idx(16, 2) + T.get_block_bindings()[0], THREADS // 32),
}


@pytest.mark.parametrize("name", OF_WARPS)
def test_a_warp_has_32_threads(device, name):
    function, expected = OF_WARPS[name]
    found = call(by_threads, device, WARPS.ravel(), function=function, result="int64")
    assert_array_equal(found.reshape(3, 32), np.broadcast_to(expected.reshape(3, -1), (3, 32)))


@pytest.mark.parametrize(
    "function, threads, message",
    [
        (lambda v: T.warp_reduce_max(v), 48, "divides the 48"),
        (lambda v: T.ballot_sync(v > 0, 0xFF), 32, "whole warp"),
        (lambda v: T.popcount(v), 32, "this is float32"),
        (lambda v: T.ldexp(v, v), 32, "must be an integer"),
        (lambda v: T.round(v, "up"), 32, "not `up`"),
    ],
)
def test_what_has_no_meaning_is_refused(function, threads, message):
    with pytest.raises(wavetile.CompileError, match=message):
        by_threads(np.zeros(threads, np.float32), function=function, result="int32", threads=threads)
