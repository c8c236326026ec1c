"""The inputs and the results of the kernels in intrinsics.cl, and the processors that have each."""

import math
from functools import partial

import numpy as np
from case import Out
from conversions import sequence
from formats import encode, pack
from programs import F32, I32, ITEM, THREAD, U32, N, bits, rows

ALL, CDNA, RDNA = ("gfx",), ("gfx9",), ("gfx1",)
# For each kernel, the function that gives its arguments, and how the names of its processors start.
KERNELS = {}


def on(*processors):
    def register(function):
        KERNELS[function.__name__] = function, processors
        return function

    return register


@on(*ALL)
def wave_reductions(rng, target):
    x = rng.integers(-999, 999, N).astype(F32)
    parts = [(np.sum, target.wave), (np.max, target.wave), (np.min, target.wave), (np.sum, 16)]
    return [x, rows(F32, *(reduce(x.reshape(-1, size), 1).repeat(size) for reduce, size in parts))]


@on("gfx950")
def swaps_of_rows(rng, _):
    x, y = bits(rng, U32, 2, N)
    out = [(np.where(ITEM & n, y[ITEM ^ n], x), np.where(ITEM & n, y, x[ITEM ^ n])) for n in (16, 32)]
    return [x, y, Out(np.array(out))]


@on("gfx950")
def random_bits(rng, _):
    x = bits(rng, U32)
    return [x, Out(sequence(x, 2)[:, 1])]


def transposed(size, rng, _):
    blocks = rng.integers(0, 2**size, (N // 16, 64 // size, 16), "u2")
    out = pack(blocks.transpose(0, 2, 1), size).reshape(N, 2)[ITEM ^ 64]
    return [pack(blocks, size), Out(out)]


@on(*RDNA)
def selected_lanes(rng, _):
    x = bits(rng, U32)
    return [x, rows(U32, x[ITEM ^ 1], x[ITEM ^ 16], x + x[ITEM ^ 8], x[ITEM & ~15 | 5])]


def direct(size, rng, _):
    x, active = bits(rng, U32, 512, size // 4), (THREAD % 3 != 0)[:, None]
    loaded = np.array([x[ITEM] * active * (ITEM < 250)[:, None], x[ITEM + 137] * active, x[ITEM ^ 5]])
    return [x, Out(loaded[:, ITEM ^ 127]), I32(9)]


@on("gfx12")
def split_barrier(rng, _):
    x = bits(rng, U32)
    return [x, Out(3 * x[ITEM ^ 1] + x[ITEM ^ 127])]


@on("gfx12")
def dots_of_bytes(rng, _):
    (x, a), (y, b) = (encode(name, rng.uniform(-9, 9, (N, 4))) for name in ("fp8e4nv", "fp8e5"))
    return [x, y, rows(F32, *(1 + terms.sum(1) for terms in (a * a, a * b, a * b, b * b)), atol=1e-4)]


def packed(dtype, rng, _):
    x, uniform = rng.integers(-20, 20, (3, N, 2)).astype(dtype), dtype([3, -5])
    a, b, c = x
    out = [a + b, a - b[:, ::-1], a[:, :1] * b, a * b[:, 1:] - c, c * uniform + 2]
    out += [np.stack([a[:, 1], c[:, 0]], 1) / 2, x.max(0), np.min([a, b, c[:, ::-1]], 0)]
    out += [np.max([-a, b, c], 0), np.min([-a, b, c], 0)]
    out += [np.max([a[:, :1], c[:, 1:], b[:, 1:]], 0).repeat(2, 1), np.stack([b[:, 1], c[:, 0]], 1)]
    return [x, rows(dtype, *out, atol=1e-9), uniform.view(f"u{2 * uniform.itemsize}")[0]]


@on(*ALL)
def bfloats(rng, _):
    x = (rng.standard_normal((N, 2), F32).view(U32) | 1).view(F32)
    y, (a, b) = encode("bf16", rng.integers(-15, 16, (2, N, 2)).astype(float))
    out = encode("bf16", np.array([x, a + b, a * b, np.stack([x[:, 1], a[:, 0]], 1)]))[0]
    return [x, y, Out(out), Out(a.astype(F32))]


@on(*ALL)
def cache_policies(rng, _):
    x = bits(rng, U32, N, 4)
    return [x, rows(U32, *(x + row for row in range(11)))]


def atomic(operation, name, rng, _):
    if name[0] in "iu":
        x, cells = bits(rng, name, N), bits(rng, name, N + 4)
    else:
        # Sums of small integers are the same in any order.
        width = 2 if name.endswith("16") else 1
        x, cells = rng.integers(1, 6, (N, width)) + 0.0, rng.integers(1, 6, (N + 4, width)) + 0.0
    after, active = cells.copy(), THREAD % 3 != 0
    after[:N] = operation(cells[:N], x)
    operation.at(after, N + THREAD[active] % 4, x[active])
    x, cells, after = (array if name[0] in "iu" else encode(name, array)[0] for array in (x, cells, after))
    return [x, Out(after, initial=cells), Out(cells[:N])]


@on(*ALL)
def two_over_pi(rng, _):
    def inverse_tangent(n):
        return sum((-1) ** k * 2**1400 // ((2 * k + 1) * n ** (2 * k + 1)) for k in range(310))

    fraction = 2 ** (1401 + 1201) // (16 * inverse_tangent(5) - 4 * inverse_tangent(239))

    def part(exponent, segment):
        end = 53 * (segment + 1) + max(exponent - 1077, 0)
        return math.ldexp((fraction >> 1201 - end) % 2**53, 128 * (exponent >= 1968) - end)

    exponents = rng.integers(1000, 2047, N).tolist()
    out = [[part(exponent, segment) for exponent in exponents] for segment in range(3)]
    return [np.ldexp(1.5, np.array(exponents) - 1023), Out(np.array(out))]


def add(name, processors, *function):
    KERNELS[name] = partial(*function), processors


for size in (16, 8, 4):
    add(f"transposed_{size}", ("gfx950",), transposed, size)
add("direct_4", CDNA, direct, 4)
add("direct_16", ("gfx950",), direct, 16)
add("packed_float", ALL, packed, F32)
add("packed_half", ALL, packed, np.float16)
OPERATIONS = {"add": np.add, "sub": np.subtract, "and": np.bitwise_and, "or": np.bitwise_or}
OPERATIONS |= {"xor": np.bitwise_xor, "smin": np.minimum, "smax": np.maximum}
OPERATIONS |= {"umin": np.minimum, "umax": np.maximum}
for name, operation in OPERATIONS.items():
    for size in (4, 8):
        add(f"buffer_{name}_{8 * size}", ALL, atomic, operation, f"{'u' if name[0] == 'u' else 'i'}{size}")
for name, operation in {"add": np.add, "min": np.minimum, "max": np.maximum}.items():
    add(f"buffer_{name}_float", ALL if name == "add" else RDNA, atomic, operation, "fp32")
    add(f"buffer_{name}_double", CDNA, atomic, operation, "fp64")
NEWER = ("gfx942", "gfx950", "gfx12")
for space in ("buffer", "global", "lds"):
    add(f"{space}_add_half2", NEWER if space == "lds" else ("gfx90a", *NEWER), atomic, np.add, "fp16")
    add(f"{space}_add_bfloat2", NEWER[1:] if space == "buffer" else NEWER, atomic, np.add, "bf16")


def kernels(rng, target):
    """Yields the name, an empty source, the launch and the arguments of each kernel that the target has."""
    for name, (arguments, processors) in KERNELS.items():
        if target.arch.startswith(processors):
            yield name, "", ([2], [128], 0), arguments(rng, target)
