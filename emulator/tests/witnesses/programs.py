"""The inputs and the results of the kernels in programs.cl.

Each function takes a generator and the target, and gives the arguments of the kernel of its name.
"""

import math
from functools import partial

import numpy as np
from case import Out

N = 256
ITEM = np.arange(N)
THREAD = ITEM % 128
TYPES = {
    "uchar": np.uint8,
    "short": np.int16,
    "ushort": np.uint16,
    "int": np.int32,
    "uint": np.uint32,
    "long": np.int64,
    "ulong": np.uint64,
    "half": np.float16,
    "float": np.float32,
    "double": np.float64,
}
U32, I32, F32 = np.uint32, np.int32, np.float32
PROGRAMS = {}
LAUNCHES = {"coordinates": ([2, 3, 2], [5, 3, 7], 0)}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def bits(rng, dtype, *shape):
    shape = shape or (N,)
    return rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]


def each(function, dtype, *arrays):
    """Applies a function of Python's integers, and wraps its results."""
    values = [function(*map(int, row)) % 2**64 for row in zip(*arrays)]
    return Out(np.array(values, np.uint64).astype(dtype))


def rows(dtype, *values, **tolerance):
    return Out(np.array([np.asarray(row).astype(dtype) for row in values]), **tolerance)


@program
def collatz(rng, _):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    x = rng.integers(1, 1000, N, U32)
    return [x, each(steps, U32, x)]


@program
def gcd(rng, _):
    x, y = bits(rng, np.uint64, 2, N) >> np.uint64(9)
    x, y = x * ITEM.astype(np.uint64), y * ITEM.astype(np.uint64)
    return [x, y, each(math.gcd, np.uint64, x, y)]


@program
def smallest_factor(rng, _):
    x = rng.integers(2, 5000, N, U32)
    return [x, each(lambda n: next(d for d in range(2, n + 1) if n % d == 0), U32, x)]


@program
def choose(rng, _):
    x = bits(rng, U32)
    arms = each(lambda n: {0: n + 11, 1: n * 3 ^ 85, 2: n ^ 85, 5: n >> 2}.get(n % 7, -n), U32, x)
    return [x, arms]


@program
def sort_in_scratch(rng, _):
    x = bits(rng, I32, N, 23)
    return [x, Out(np.sort(x)), I32(23)]


@program
def bytes_in_scratch(rng, _):
    x = bits(rng, np.uint8)
    at = x.astype(int) % 64
    total = (5 * at + THREAD).astype(np.int8) - 300 * at + (-(56 + at % 8) >> 1)
    return [x, rows(I32, total)]


@program
def index_registers(rng, _):
    x, at = bits(rng, U32, N, 16), bits(rng, U32)
    out = x.copy()
    out[:, 6] = out[:, 9] + 1
    out[ITEM, at % 16] += 7
    return [x, at, Out(out), U32(6)]


@program
def many_registers(rng, _):
    x = rng.standard_normal((56, N), F32)
    out = x.copy()
    for i in range(2 * 56):
        out[i % 56] += out[(i + 1) % 56]
    return [x, Out(out), I32(2)]


@program
def call(rng, _):
    def horner(x, thread):
        return sum(c * x ** (thread % 4 - i) for i, c in enumerate([3, x, -5, 2**40][: thread % 4 + 1]))

    x = bits(rng, np.int64)
    return [x, each(horner, np.int64, x, THREAD)]


@program
def dynamic_stack(rng, _):
    x = bits(rng, U32)
    return [x, Out((x % 50) ** 2), U32(50)]


@program
def constants(rng, _):
    x, primes = bits(rng, U32), U32([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31])
    return [x, Out(primes[x % 11] * primes[ITEM // 128 + 2] + 40)]


@program
def by_value(*_):
    layout = np.dtype([("s", "i1"), ("m", "i2"), ("l", "i8"), ("v", "f4", 3)], align=True)
    record = np.array([(-3, -400, 2**41, (1, 20, 300))], layout)[0]
    out = -7 - 3 - 400 + 2**41 + np.array([1, 20, 300])[THREAD % 3] - 5000
    return [Out(out), np.int8(-7), record, np.int16(-5000)]


@program
def coordinates(*_):
    z, y, x = np.indices((14, 9, 10))
    return [rows(U32, x + 100 * y + 10000 * z)]


@program
def generic_pointers(rng, _):
    x = bits(rng, I32)
    return [x, rows(I32, 14000 + (THREAD % 3 + 1) * x)]


@program
def transpose(rng, _):
    x = rng.standard_normal((2, 16, 16), F32)
    return [x, Out(x.transpose(0, 2, 1))]


@program
def tree_sum(rng, _):
    x = bits(rng, np.int64, 2, 128)
    return [x, Out(x.sum(1))]


@program
def scan(rng, _):
    x = bits(rng, np.int16, 2, 128)
    return [x, Out(x.cumsum(1, np.int16))]


def reverse(size, rng, _):
    x = bits(rng, np.uint8, 2, 512, size)
    return [x, Out(x[:, ::-1])]


@program
def halves(rng, _):
    x = bits(rng, np.int8, 512)
    words, unsigned, a, b = x.view(np.int16), x.view(np.uint8), THREAD, 127 - THREAD
    low, high = words[::2], words[1::2]
    total = high[a ^ 3].astype(I32) + low[a ^ 4].astype(np.int8) + words[a ^ 5]
    out = [x[a], x[b + 128], unsigned[a + 256], unsigned[b + 384], words[b], words[a + 128]]
    out += [low[b].astype(np.int8), high[b].astype(np.int8), low[a ^ 1] & 255, high[a ^ 1] & 255]
    out += [high[b], low[a ^ 2], total, total >> 16, high[a], low[a]]
    return [x, Out(rows(np.int16, *out).expected.T), rows(np.uint8, high[a])]


@program
def triples(rng, _):
    x = bits(rng, U32, 2, 128, 3)
    return [x, Out(x[:, ::-1])]


def buffer(size, rng, _):
    dtype = {1: np.uint8, 2: np.uint16}.get(size, U32)
    x, before = bits(rng, dtype, 2, 512, max(1, size // 4))
    active = THREAD % 3 != 0
    value = x[ITEM + 1] * (active & (ITEM + 1 < 250))[:, None] + x[ITEM + 9] * active[:, None]
    after = np.concatenate([value, np.where((active & (ITEM < 254))[:, None], value, before[N:])])
    return [x, Out(after, initial=before), I32(9)]


@program
def buffer_parts(rng, _):
    x = bits(rng, np.int8, 512)
    product = x[:N].astype(I32) * x.view(np.int16)
    return [x, Out(product.view(np.uint8).reshape(N, 4)[:, [2, 3, 2, 0]])]


@program
def histogram(rng, _):
    x = bits(rng, U32)
    return [x, Out(np.bincount(x % 16, minlength=16).astype(U32), initial=np.zeros(16, U32))]


def atomics(dtype, rng, _):
    operations = [np.add, np.subtract, np.minimum, np.maximum]
    if np.issubdtype(dtype, np.integer):
        operations += [np.bitwise_and, np.bitwise_or, np.bitwise_xor]
        draw = partial(bits, rng, dtype)
    else:
        # Sums of small integers are the same in any order.
        def draw(*shape):
            return rng.integers(-9, 10, shape).astype(dtype)

    x, common, own = draw(N), draw(len(operations), 4), draw(len(operations), N)
    after = common.copy()
    for row, operation in zip(after, operations):
        operation.at(row, THREAD % 4, x)
    updated = np.array([operation(row, x) for row, operation in zip(own, operations)])
    return [x, Out(after, initial=common), Out(updated, initial=own), Out(own.sum(0, dtype))]


def swaps(dtype, rng, _):
    x = bits(rng, dtype)
    out = np.where(THREAD % 2, 4 * x, 2 * x + 11)
    return [Out(THREAD.astype(dtype), initial=x), Out(out)]


@program
def spin(*_):
    return [np.zeros(2, U32), Out(np.full(N, 9, U32))]


@program
def votes(rng, target):
    x = bits(rng, U32)
    yes = (x % 3 == 0).reshape(-1, target.wave).astype(np.uint64)
    mask = (yes << np.arange(target.wave, dtype=np.uint64)).sum(1, keepdims=True)
    return [x, Out(mask + yes.sum(1, keepdims=True) + yes.cumsum(1) - yes)]


@program
def read_lanes(rng, target):
    x = bits(rng, U32, N // target.wave, target.wave)
    out = x[:, [17]] + x[:, [31]] + x[:, [5]] * (np.arange(target.wave) > 4)
    return [x, Out(out), U32(17)]


@program
def dpp(rng, target):
    x, lane, column = bits(rng, U32), ITEM % target.wave, ITEM % 16

    def read(source, valid=True, otherwise=7):
        return np.where(valid, x[source % N], otherwise)

    def in_row(column):
        return ITEM & ~15 | column % 16

    out = [read(ITEM ^ 3), read(ITEM + 3, column < 13), read(ITEM - 2, column > 1, 0)]
    out += [read(in_row(column - 5)), read(ITEM ^ 15), read(ITEM ^ 7, lane & 20 == 16)]
    out += [read(in_row(3)), x - read(ITEM ^ 8), np.maximum(x, x[ITEM ^ 1]), x + x[ITEM ^ 2]]
    if target.arch.startswith("gfx9"):
        out += [read((ITEM & ~15) - 1, lane & 16 != 0), read(ITEM & ~63 | 31, lane > 31)]
        out += [read(ITEM - 1, lane > 0)]
    else:
        out += [read(ITEM ^ 6), read(ITEM ^ 7), read(ITEM ^ 31)]
    return [x, rows(U32, *out)]


@program
def shuffles(rng, _):
    x = bits(rng, U32)
    other = ITEM & ~31 | (ITEM * 5 + 3) % 32
    sources = [ITEM ^ 16, ITEM ^ 7, ITEM & ~3 | (ITEM - 1) % 4, ITEM & ~7 | 3, (ITEM | 2) ^ 5]
    return [x, Out(x[np.array([*sources, other, np.argsort(other)])])]


@program
def bytes(rng, _):
    def select(a, b, selector):
        data = (a << 32 | b).to_bytes(8, "little")
        signs = [255 * (data[at] >> 7) for at in (1, 3, 5, 7)]
        return sum([*data, *signs, 0, 255, 255, 255][selector >> s & 15] << s for s in (0, 8, 16, 24))

    def signed_field(a, b, c):
        sign = 1 << c % 15
        return (a >> b % 16 & 2 * sign - 1 ^ sign) - sign

    x, y, z = bits(rng, U32, 3, N)
    functions = [select, lambda a, b, c: (a << 32 | b) >> c % 4 * 8]
    functions += [lambda a, b, c: a >> b % 16 & (1 << c % 16) - 1, signed_field]
    out = [each(function, U32, x, y, z).expected for function in functions]
    (a, b), (p, q) = ([v.view(t).reshape(N, 4).astype(int) for v in (x, y)] for t in ("u1", "i1"))
    return [x, y, z, rows(U32, *out, *(z + terms.sum(1) for terms in (abs(a - b), a * b, p * q)))]


@program
def subwords(rng, _):
    a, b = bits(rng, np.int8, 2, N, 4)
    packed = [a + b, a * b[:, ::-1], np.maximum(a, b[:, [1, 0, 3, 2]]), a[:, [2, 3, 0, 1]] - b]
    s, t = a.T.astype(int), b.T.astype(int)
    mixed = s[0] * t[3] - s[1] * t[2] + (s[2] ^ t[0]) % 256 - (s[3] % 256 > t[1] % 256)
    return [a, b, rows(U32, *(np.ascontiguousarray(row).view(U32)[:, 0] for row in packed), mixed)]


@program
def borrows(rng, _):
    x, y = bits(rng, U32, 2, N)
    uniform = U32(2**31)
    flags = (x < uniform) + 2 * (x < y) + 4 * (x + y < x)
    return [x, y, rows(U32, flags, x - uniform, x - y, x + y), uniform]


@program
def mixed_precision(rng, _):
    x, y = rng.integers(-6, 7, (2, N, 2)).astype(np.float16)
    c = rng.integers(-9, 10, N).astype(F32)
    (ax, ay), (bx, by) = x.T.astype(F32), y.T.astype(F32)
    out = [c - ax * by, abs(c) * ay + bx, ax * bx + ay * by + c]
    out += [((ay * c + c) * by - ax) * 2 + ax, ((c * c - bx) * bx - ay) / 4 + ax]
    return [x, y, c, rows(F32, *out, np.clip(c / 8, 0, 1), np.median([c, ax, bx], 0), atol=1e-9)]


@program
def transcendentals(rng, _):
    x = 10 * rng.standard_normal(N, F32)
    a, p = x.astype(float), abs(x.astype(float))
    out = [2**a, np.exp(a), np.log2(p), np.log(p), p**-0.5, -1 / a, np.sin(2 * np.pi * a)]
    out += [np.cos(2 * np.pi * a), 2**-p, a % 1, p**0.5, np.log2(p)]
    return [x, rows(F32, *out, rtol=4e-7, atol=1e-12)]


@program
def unwritten_padding(rng, _):
    x = rng.standard_normal((2, 128), F32)
    return [x, Out(np.where(np.arange(128) < 100, 2 * x, -1)[:, ::-1]), U32(100)]


for name, size in {"uchar": 1, "ushort": 2, "uint": 4, "uint2": 8, "uint4": 16}.items():
    PROGRAMS[f"reverse_{name}"] = partial(reverse, size)
for size in (1, 2, 4, 8, 12, 16):
    PROGRAMS[f"buffer_{8 * size}"] = partial(buffer, size)
for name in ("short", "int", "uint", "long", "ulong", "half", "float", "double"):
    PROGRAMS[f"atomics_{name}"] = PROGRAMS[f"lds_atomics_{name}"] = partial(atomics, TYPES[name])
for name in ("uint", "ulong"):
    PROGRAMS[f"swaps_{name}"] = partial(swaps, TYPES[name])
