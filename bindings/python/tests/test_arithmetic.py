"""Mixed, narrow and wide arithmetic gives what Python and NumPy do."""

import numpy as np
import pytest
import torch
import wavetile
import wavetile.language as T
from numpy.testing import assert_allclose, assert_array_equal
from on_device import kernel


def elementwise(f, a, b, out):
    """`f(a[i], b[i])` in a kernel, stored as `out`."""

    @kernel
    def each(a, b, a_type, b_type):
        N = T.const("N")
        a: T.Tensor((N,), a_type)
        b: T.Tensor((N,), b_type)
        y = T.empty((N,), out)
        with T.Kernel(1):
            for i in T.Parallel(N):
                y[i] = f(a[i], b[i])
        return y

    return each(a, b)


def test_integer_pow_is_exact():
    a, b = np.int32([10, 10, 10, 5]), np.int32([1, 2, 3, 3])
    assert_array_equal(elementwise(lambda a, b: T.pow(a, b), a, b, "int32"), a**b)


@pytest.mark.parametrize(
    "dtype, a, b",
    [("float32", [1e8, 1e10], [3, 7]), ("float32", [5.5], [np.inf]), ("float16", [500.5, 60000], [0.1, 0.5])],
    ids=["large quotient", "by infinity", "float16"],
)
def test_float_remainder_is_exact(dtype, a, b):
    a, b = np.array(a, dtype), np.array(b, dtype)
    assert_array_equal(elementwise(lambda a, b: a % b, a, b, dtype), a % b)


def test_bfloat16_times_float16_is_float32():
    a, b = torch.tensor([1e6], dtype=torch.bfloat16), torch.tensor([0.01], dtype=torch.float16)
    assert_array_equal(elementwise(lambda a, b: a * b, a, b, "float32"), a * b)


@pytest.mark.parametrize(
    "f, a, b",
    [
        pytest.param(lambda a, b: a > -1, np.uint32([7]), np.int32([0]), id="uint32 > -1"),
        pytest.param(lambda a, b: a >> b, np.int32([-8]), np.uint32([1]), id="int32 >> uint32"),
        pytest.param(lambda a, b: a - b, np.uint8([3]), np.int8([8]), id="uint8 - int8"),
        pytest.param(lambda a, b: a**b, np.int32([-70000]), np.uint32([3]), id="int32 ** uint32"),
        pytest.param(lambda a, b: ~(a**b), np.uint16([3]), np.uint16([2]), id="uint16 ** uint16"),
        pytest.param(lambda a, b: a + b < 2**31, np.int32([2**31 - 1]), np.int32([9]), id="int32 < 2**31"),
    ],
)
def test_signed_and_unsigned_mix_as_in_numpy(f, a, b):
    assert_array_equal(elementwise(f, a, b, "int64"), f(a, b))


@pytest.mark.parametrize(
    "f, a, want",
    [
        pytest.param(lambda a, b: T.cast(a << 20, T.uint32), np.uint16([0xABC]), 0xABC00000, id="u16 << 20"),
        pytest.param(lambda a, b: T.cast(a << 8, T.uint32), np.uint8([3]), 0x300, id="u8 << 8"),
        pytest.param(lambda a, b: T.cast(a + b, T.uint32), np.uint8([255]), 0x1FE, id="u8 + u8"),
    ],
)
def test_narrow_integers_that_are_then_widened_keep_their_upper_bits(f, a, want):
    assert_array_equal(elementwise(f, a, a, "uint32"), [want])


def test_uint32_hash_with_a_large_literal_wraps():
    def mix(a, b):
        return (a * 0x85EBCA6B) ^ ((a * 0x85EBCA6B) >> 13)

    a = np.uint32([1000])
    assert_array_equal(elementwise(mix, a, a, "uint32"), mix(a, a))


@pytest.mark.parametrize(
    "f, want",
    [
        pytest.param(lambda a, b: a / T.sqrt(2.0), 2**-0.5, id="sqrt"),
        pytest.param(lambda a, b: a * T.if_then_else(b > 0, 0.1, 0.2), 0.1, id="if_then_else"),
    ],
)
def test_float64_keeps_its_digits_with_python_numbers(f, want):
    assert_allclose(elementwise(f, np.ones(1), np.ones(1), "float64"), [want], rtol=1e-14)


def test_or_gives_one_of_its_operands():
    a = np.int32([0, 5])
    assert_array_equal(elementwise(lambda a, b: a or 7, a, a, "int32"), [7, 5])


def test_infinity_stays_infinite_in_e5m2():
    a = torch.tensor([np.inf, -np.inf, 3.0, np.nan])
    got = elementwise(lambda a, b: T.cast(a, T.float8_e5m2), a, a, "float8_e5m2")
    assert_array_equal(got, a)


@pytest.mark.parametrize(
    "f",
    [
        lambda m, n, i: m * n,
        lambda m, n, i: m * n // 7 + i,
        lambda m, n, i: (m * n + i) % 1000,
        lambda m, n, i: i < m * n,
        lambda m, n, i: min(m * n, 5 + i),
        lambda m, n, i: i * 1103515245 % 97,
        lambda m, n, i: (1 << 30 + i) >> 2,
        lambda m, n, i: (i + 2) ** 20,
    ],
)
def test_sizes_and_indices_do_not_wrap(f):
    @T.jit
    def count(x):
        M, N = T.dynamic("M, N")
        x: T.StridedTensor((M, N), (0, 0), T.uint8)
        y = T.empty((4,), T.int64)
        with T.Kernel(1):
            for i in T.Parallel(4):
                y[i] = f(M, N, i)
        return y

    assert_array_equal(
        count(np.broadcast_to(np.uint8(0), (70000, 70000))), [f(70000, 70000, i) for i in range(4)]
    )


def test_call_whose_positions_would_wrap_is_refused():
    @T.jit
    def rows(x):
        M, N = T.dynamic("M, N")
        x: T.StridedTensor((M, N), (0, 0), T.uint8)
        y = T.empty((1,), T.int32)
        with T.Kernel(T.ceildiv(M * N, 256)) as b:
            T.atomic_max(y[0], b * 256 // N)
        return y

    with pytest.raises(wavetile.Error, match="T.int64"):
        rows(np.broadcast_to(np.uint8(0), (70000, 70000)))


INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]


@pytest.mark.parametrize("left, right", [(a, b) for a in INTEGERS for b in INTEGERS if a[0] != b[0]])
@pytest.mark.filterwarnings("ignore:overflow")
def test_integers_of_either_sign_mix_by_value(left, right):
    def mix(a, b):
        return (a - b) ^ (a < b) ^ (a // b) ^ (a % b) ^ max(a, b)

    def edges(dtype):
        return [
            value
            for value in (max(np.iinfo(dtype).min, -(2**40)), -3, 2, min(np.iinfo(dtype).max, 2**40))
            if value >= np.iinfo(dtype).min and value
        ]

    pairs = [(a, b) for a in edges(left) for b in edges(right)]
    a, b = (np.array(side, dtype) for side, dtype in zip(zip(*pairs), (left, right)))
    assert_array_equal(elementwise(mix, a, b, np.result_type(a, b).name), [mix(x, y) for x, y in zip(a, b)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_division_has_numpys_signs_and_special_values(dtype):
    values = np.array([0, 0.1, 1, -2.5, 7, -1000, 6e4, np.inf, -np.inf, np.nan], dtype)
    a, b = (side.ravel() for side in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        assert_array_equal(elementwise(lambda a, b: a % b, a, b, dtype), a % b)
        assert_array_equal(elementwise(lambda a, b: a // b, a, b, dtype), a // b)
        for f in (lambda a, b: a % b, lambda a, b: a // b):
            zeros = f(a, b) == 0
            assert_array_equal(np.signbit(elementwise(f, a, b, dtype)[zeros]), np.signbit(f(a, b)[zeros]))
        assert_allclose(
            elementwise(lambda a, b: a**b, a, b, dtype),
            a**b,
            rtol=64 * np.finfo(dtype).eps if dtype != "float64" else 1e-12,
            atol=1e-37,
        )


def test_float_power_that_is_whole_is_exact():
    a, b = np.float32([10, 3, -2]), np.float32([3, 13, 9])
    assert_array_equal(elementwise(lambda a, b: T.pow(a, b), a, b, "int32"), [1000, 3**13, -512])


def test_narrow_integer_wraps_once_it_is_named():
    def checksum(a, b):
        total = a + b
        return total

    assert_array_equal(elementwise(checksum, np.uint8([255]), np.uint8([3]), "int32"), [2])


def test_mask_of_a_signed_byte_is_not_negative():
    a = np.int8([-16])
    assert_array_equal(elementwise(lambda a, b: (a & 0xF0) >> 4, a, a, "int32"), [15])


@pytest.mark.parametrize("dtype, mask", [("int8", 0xFF), ("int16", 0xFFFF), ("int32", 0xFFFFFFFF)])
def test_mask_that_a_signed_type_cannot_hold_gives_a_python_integer(dtype, mask):
    def f(a, b):
        shifted = (a & mask) << 4
        return -shifted

    a = np.array([-16, 5], dtype)
    assert_array_equal(elementwise(f, a, a, "int64"), [f(-16, 0), f(5, 0)])


def test_narrow_float_does_not_round_a_large_integer():
    got = elementwise(lambda a, b: a / b, np.float16([40000]), np.int32([80000]), "float16")
    assert_array_equal(got, [0.5])


def test_narrow_numbers_widen_in_a_power_and_beside_a_wide_integer():
    @kernel
    def widened(n: T.Tensor((4,), T.uint8), x: T.Tensor((4,), T.float16)):
        y = T.empty((2, 4))
        with T.Kernel(1):
            for i in T.Parallel(4):
                y[0, i] = n[i] ** 3
                y[1, i] = x[i] / T.int32(n[i])
        return y

    n, x = np.uint8([3, 7, 11, 233]), np.float16([1, 2, 3, 4])
    assert_allclose(widened(n, x), [n.astype(int) ** 3, x / n.astype(np.int32)], rtol=1e-6)
