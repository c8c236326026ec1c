"""What a call on the emulator reports by itself, and `check`, which compares a call with the interpreter."""

import numpy as np
import pytest
import torch
import wavetile
import wavetile.language as T
from numpy.testing import assert_array_equal
from samples import apply, axpy, chain, line_of
from wavetile import kernels


def int32(*values):
    return np.array(values, np.int32)


def reports(message, line, function, *arguments):
    """The call must raise at this line, and change no argument."""
    before = [np.copy(argument) for argument in arguments]
    with pytest.raises(wavetile.DeviceError, match=message) as raised:
        function(*arguments)
    assert (raised.value.filename, raised.value.lineno) == (__file__, line)
    for argument, copy in zip(arguments, before, strict=True):
        assert_array_equal(argument, copy)


@T.jit
def pick(j: T.int32, y: T.Tensor((1,))):
    with T.Kernel(1):
        a, b = T.alloc_shared((8,)), T.alloc_shared((8,))
        T.fill(a, 1)
        T.fill(b, 77)
        y[0] = a[j] + b[j // 2]  # picks


def test_an_index_outside_a_tile_is_reported(monkeypatch):
    y = np.zeros(1, np.float32)
    pick(7, y)
    assert y == 78
    for j in (9, -1, 1 << 20):
        reports(rf"`a\[{j}\]` is outside the shape \(8,\)", line_of("picks"), pick, j, y)
    monkeypatch.setenv("WAVETILE_NO_CHECK", "1")
    # The emulator's own sanitizer still sees an access outside all of shared memory.
    reports("out of bounds", line_of("picks"), pick, 1 << 20, y)


@T.program
def look_up(x: T.Tensor((4,), T.int32), asserts=False):
    """The indices come from an earlier kernel."""
    places, y = T.empty((4,), T.int32), T.empty((4,), T.int32)
    with T.Kernel(1):
        for i in T.Parallel(4):
            places[i] = x[i] * 2
    with T.Kernel(4, threads=64) as b:
        table = T.alloc_shared((2, 8), T.int32)
        for i, j in T.Parallel(2, 8):
            table[i, j] = j * j
        if asserts:
            assert places[b] < 8, "too far"
        y[b] = table[0, places[b]]  # looks up
    return y


def test_an_index_that_is_computed_from_data_is_checked_at_each_call():
    assert_array_equal(look_up(int32(0, 1, 2, 3)), [0, 4, 16, 36])
    reports(r"`table\[0, 8\]` is outside", line_of("looks up"), look_up, int32(0, 1, 4, 3))
    with pytest.raises(wavetile.DeviceError, match="too far"):
        look_up(int32(0, 1, 4, 3), asserts=True)


@T.jit
def scatter(values: T.Tensor((4,), T.int32), places: T.Tensor((4,), T.int32), y: T.Tensor((4,), T.int32), by):
    with T.Kernel(4 if by == "workgroup" else 1, threads=64) as b:
        for i in T.Parallel(1 if by == "workgroup" else 4):
            y[places[b + i]] = values[b + i]  # scatters


@pytest.mark.parametrize("by", ["iteration", "workgroup"])
def test_two_writes_race_unless_they_are_equal(by):
    function, y = scatter.compile(by=by), int32(0, 0, 0, 0)
    function(int32(5, 6, 5, 8), int32(3, 1, 3, 0), y)
    assert_array_equal(y, [8, 6, 0, 5])
    arguments = int32(1, 2, 3, 4), int32(3, 1, 3, 0), y
    reports(rf"one {by}.* changes `y\[3\]`, and another uses it", line_of("scatters"), function, *arguments)


@T.jit
def racing(x: T.Tensor((128,)), how):
    with T.Kernel(2, threads=64) as b:
        tile = T.alloc_fragment((64,))
        if how == "sum":
            for i in T.Parallel(64):
                # The atomics behind an assertion order nothing.
                assert x[i] < 1000
                x[i] += 1
        elif how == "tile":
            T.fill(tile, b + 0.5)
            T.copy(tile, x[b * 63])
        elif how == "neighbour":
            T.copy(x[64 - b * 64], tile)
            T.copy(tile, x[b * 64])
        elif how == "stride":
            for k in range(2):
                for i in T.Parallel(32):
                    x[(k + b) * 32 + i] += 1
        elif how == "clear":
            if b == 0:
                x[0] = 0
            T.atomic_add(x[0], 1)


@pytest.mark.parametrize("how", ["sum", "tile", "neighbour", "stride", "clear"])
def test_workgroups_that_depend_on_each_other_are_reported(how):
    with pytest.raises(wavetile.DeviceError, match="one workgroup changes `x"):
        racing(np.arange(128, dtype=np.float32), how)


def test_a_split_gemm_with_no_atomics_is_reported():
    @T.jit
    def split(a: T.Tensor((16, 32), T.float16), c: T.Tensor((16, 16))):
        with T.Kernel(2, threads=64) as k:
            part, sums = T.alloc_shared((16, 16), T.float16), T.alloc_fragment((16, 16))
            T.copy(a[0, k * 16], part)
            T.clear(sums)
            T.gemm(part, part, sums)
            T.copy(sums, c)  # overwrites

    a = np.arange(512, dtype=np.float16).reshape(16, 32) / 64
    reports("one workgroup changes", line_of("overwrites"), split, a, np.zeros((16, 16), np.float32))


@T.jit
def harmless(x: T.Tensor((128,)), count: T.Tensor((1,), T.int32), how):
    with T.Kernel(2, threads=64) as b:
        tile = T.alloc_shared((128,))
        if how == "atomics":
            for i in T.Parallel(64):
                T.atomic_add(x[i // 2], 1)
        elif how == "overhang":
            T.copy(x[b * 64], tile)
            for i in T.Parallel(64):
                x[b * 64 + i] = tile[i] + 1
        elif how == "partly written":
            places = T.alloc_shared((64,), T.int32)
            for i in T.Parallel(32):
                places[i] = 31 - i
                tile[i] = i
            for i in T.Parallel(64):
                place = places[i]
                if i < 32:
                    x[b * 64 + place] = tile[place]
        elif how == "last one sums":
            if T.get_thread_binding() == 0:
                x[1 + b] = b + 1
                if T.atomic_add(count[0], 1, return_prev=True) == 1:
                    x[0] = x[1] + x[2]
        elif how == "instruction":
            for i in T.Parallel(128):
                tile[i] = i
            x[T.rocm.readfirstlane(b)] = tile[T.rocm.readfirstlane(b + 1)]


@pytest.mark.parametrize(
    ("how", "total"),
    [("atomics", 128), ("overhang", 128), ("partly written", 992), ("last one sums", 6), ("instruction", 3)],
)
def test_a_correct_kernel_is_not_reported(how, total):
    harmless(x := np.zeros(128, np.float32), int32(0), how)
    assert x.sum() == total


def test_a_tensor_at_an_address_is_passed_over():
    @T.jit
    def perhaps(address: T.ptr, j: T.int32, y: T.Tensor((1,))):
        with T.Kernel(1):
            tile = T.alloc_shared((8,))
            T.fill(tile, 2)
            if address != 0:
                T.make_tensor(address, (8,))[j] = 1
            y[0] = tile[j]  # beside an address

    perhaps(0, 7, y := np.zeros(1, np.float32))
    assert y == 2
    reports("outside", line_of("beside an address"), perhaps, 0, 8, y)


def test_check_compares_a_call_on_copies_with_the_interpreter(device):
    x, y = torch.randn(2, 300, device=device)
    before = y.clone()
    assert axpy.check(2.0, x, y).startswith("y matches the interpreter in 300 elements")
    assert axpy.compile().check(2.0, x[1:], y[1:]).startswith("y matches the interpreter in 299 elements")
    assert torch.equal(y, before)
    assert chain.check(torch.randn(5, 8, device=device)).count("matches") == 2
    a = torch.randn(32, 48, device=device).half()
    assert "matches the interpreter in 1024" in kernels.gemm.check(a, a, transpose_b=True)
    with pytest.raises(wavetile.DeviceError, match="one workgroup changes"):
        racing.check(x[:128], "sum")


def test_check_raises_if_the_two_differ(device):
    # The device's exponential is within its bound, but not exact, and this magnifies what is left.
    x = torch.rand(4, 64, device=device)
    with pytest.raises(wavetile.DeviceError, match="y differs from the interpreter in"):
        apply.check(x, lambda value: T.float32(T.reinterpret(T.exp(value * 50), T.int32) % 2))
