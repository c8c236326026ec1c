"""Kernels that evaluate a list of C expressions in one type, with the exact result of each.

Each type has three kernels, because each makes LLVM choose other instructions: one element a
thread (the vector unit), one a workgroup (the scalar unit), and two neighbours a thread (packed
and sub-dword forms). Row `r` of the output is expression `r`.
"""

import itertools
import operator
from fractions import Fraction

import numpy as np
from case import Out
from programs import TYPES, bits

N = 256
TYPES = TYPES | {"char": np.int8}
INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
FLOATS = ("half", "float", "double")
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
}
# The body of each form, and its launch.
FORMS = {
    "lanes": ("EACH(ITEM)", ([2], [N // 2], 0)),
    "uniform": ("EACH(GROUP)", ([N], [1], 0)),
    "pairs": ("EACH(2 * ITEM) EACH(2 * ITEM + 1)", ([1], [N // 2], 0)),
}


def builtin(name, *arguments):
    return f"__builtin_elementwise_{name}({', '.join(f'(T)({a})' for a in arguments)})"


def integer_rows(dtype):
    """Pairs of C and of a function of Python's integers."""
    info = np.iinfo(dtype)
    width, mask = info.bits, 2**info.bits - 1

    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    def divisor(b, c):
        return b >> c % width & ~3 | 2

    def clamp(value):
        return min(max(value, info.min), info.max)

    shift = f"(c & {width - 1})"
    by = f"(T)(b >> {shift} & ~3 | 2)"
    same_in_python = "a+b a-b a*b a*b+c a+b+c a&b a|b a^b ~a -a a&~b a|~b ~(a^b) a&b|c a|b|c a^b^c"
    same_in_python += " (a^b)+c a&b|~a&c (a<<3)+b (a+b)<<2 a<<5|b a>>3&7 a>>7 a*37 a+1000 77-a a|64"
    same_in_python += " (a&255)*(b>>4&255) (a&65535)+(b>>7>>1&255) a&~8 (a>>4>>4)-(b&255) a*4+b"
    same_in_python += " (c<<1)+a (b<<2)+c (c<<3)+a (b<<4)+c ~(a&c) ~(b|c) (a+c)*1001 (b+c)|1<<6<<1"
    rows = [(text, eval(f"lambda a, b, c: {text}")) for text in same_in_python.split()]
    rows += [
        (f"a << {shift}", lambda a, b, c: a << c % width),
        (f"a >> {shift}", lambda a, b, c: a >> c % width),
        (f"a / {by}", lambda a, b, c: quotient(a, divisor(b, c))),
        (f"a % {by}", lambda a, b, c: a - quotient(a, divisor(b, c)) * divisor(b, c)),
        ("a / 7", lambda a, b, c: quotient(a, 7)),
        ("a % 24", lambda a, b, c: a - quotient(a, 24) * 24),
        ("a < 0 ? -a : a", lambda a, b, c: abs(a)),
        ("a > b ? a - b : b - a", lambda a, b, c: abs(a - b)),
        ("(a >= b) + 2 * (b >= c)", lambda a, b, c: (a >= b) + 2 * (b >= c)),
        ("a & 4 ? b : c", lambda a, b, c: b if a & 4 else c),
        (
            "(a < b) + (b < c & a != 5) - (c > 99 | a < 9)",
            lambda a, b, c: (a < b) + (b < c and a != 5) - (c > 99 or a < 9),
        ),
        (builtin("min", "a", "b"), lambda a, b, c: min(a, b)),
        (builtin("max", "a", "b"), lambda a, b, c: max(a, b)),
        (
            builtin("min", builtin("min", "b", "c"), "a + 1"),
            lambda a, b, c: min(b, c, (a + 1 - info.min & mask) + info.min),
        ),
        (builtin("max", builtin("max", "a", "c"), "b ^ 1"), lambda a, b, c: max(a, c, b ^ 1)),
        (builtin("min", builtin("max", "a", 3), 50), lambda a, b, c: min(max(a, 3), 50)),
        (builtin("add_sat", "a", "b"), lambda a, b, c: clamp(a + b)),
        (builtin("sub_sat", "a", "b"), lambda a, b, c: clamp(a - b)),
        (builtin("popcount", "a"), lambda a, b, c: (a & mask).bit_count()),
        (builtin("bitreverse", "a"), lambda a, b, c: int(f"{a & mask:0{width}b}"[::-1], 2)),
        (builtin("clzg", "a", width), lambda a, b, c: width - (a & mask).bit_length()),
        (builtin("ctzg", "a", width), lambda a, b, c: (a & -a).bit_length() - 1 if a else width),
        (builtin("fshr", "a", "b", "c"), lambda a, b, c: (a << width | b & mask) >> c % width),
    ]
    if width >= 32:
        rows += [
            (
                "(T)(char)a * (short)b",
                lambda a, b, c: ((a + 128) % 256 - 128) * ((b + 2**15) % 2**16 - 2**15),
            ),
            ("(a & 0xfffff) * (b & 0xfff) + c", lambda a, b, c: (a & 0xFFFFF) * (b & 0xFFF) + c),
            ("(a >> 12 >> (8 * sizeof a - 32)) * 1000 + c", lambda a, b, c: (a >> width - 20) * 1000 + c),
            (
                "(long)(int)a * (int)b + c",
                lambda a, b, c: ((a + 2**31) % 2**32 - 2**31) * ((b + 2**31) % 2**32 - 2**31) + c,
            ),
            ("(ulong)(uint)a * (uint)b + c >> 3", lambda a, b, c: (a % 2**32 * (b % 2**32) + c) % 2**64 >> 3),
        ]
    for text, test in COMPARISONS.items():
        rows.append((f"a {text} b ? c : 5", lambda a, b, c, test=test: c if test(a, b) else 5))
        rows.append((f"a {text} 100 ? b : c", lambda a, b, c, test=test: b if test(a, 100) else c))
    return rows


def fused(a, b, c):
    """A multiply-add that is rounded once."""
    wide = a.astype(np.longdouble) * b + c
    for i in np.flatnonzero(np.isfinite(wide.astype(a.dtype)) & (a.dtype == np.float64)):
        exact = Fraction(float(a[i])) * Fraction(float(b[i])) + Fraction(float(c[i]))
        wide[i] = float(exact) if exact else wide[i]
    return wide if a.dtype != np.float16 else wide.astype(float)


def extreme(choose, a, b):
    """Puts -0 below +0."""
    negative = choose(-1.0 * np.signbit(a), -1.0 * np.signbit(b)) < 0
    return np.where(a == b, np.where(negative, -abs(a), abs(a)), choose(a, b))


def float_rows(dtype):
    """Pairs of C and of a function of arrays."""
    same_in_python = "a+b a-b a*b a/b -a a*b+c -a*b-c a*2+1 a*dtype(0.5)-b 1/a b-a*3 a*a -(a+b)"
    names = {"dtype": dtype}
    rows = [(t.replace("dtype", "(T)"), eval(f"lambda a, b, c: {t}", names)) for t in same_in_python.split()]
    unary = {
        "abs": abs,
        "floor": np.floor,
        "ceil": np.ceil,
        "trunc": np.trunc,
        "rint": np.rint,
        "sqrt": np.sqrt,
    }
    for name, function in unary.items():
        rows.append((builtin(name, "a"), lambda a, b, c, f=function: f(a)))
        rows.append((builtin(name, "-b"), lambda a, b, c, f=function: f(-b)))
    size_a, size_b = builtin("abs", "a"), builtin("abs", "b")
    for name, choose in {
        "minnum": np.fmin,
        "maxnum": np.fmax,
        "minimum": np.minimum,
        "maximum": np.maximum,
    }.items():
        rows.append((builtin(name, "a", "b"), lambda a, b, c, f=choose: extreme(f, a, b)))
        nested = builtin(name, builtin(name, size_a, "c"), "-b")
        rows.append((nested, lambda a, b, c, f=choose: extreme(f, extreme(f, abs(a), c), -b)))
    rows += [
        (builtin("fma", "a", "b", "c"), fused),
        (builtin("fma", "-a", size_b, "-c"), lambda a, b, c: fused(-a, abs(b), -c)),
        (builtin("fma", "a", "b", 37), lambda a, b, c: fused(a, b, np.full_like(a, 37))),
        (builtin("fma", "a", 37, "c"), lambda a, b, c: fused(a, np.full_like(a, 37), c)),
        (builtin("copysign", "a", "b"), lambda a, b, c: np.copysign(a, b)),
        (f"{size_a} * -{size_b} + {size_a}", lambda a, b, c: abs(a) * -abs(b) + abs(a)),
        (f"{size_a} < {size_b} ? -{size_a} : -c", lambda a, b, c: np.where(abs(a) < abs(b), -abs(a), -c)),
        (f"{size_a} > 3 ? {size_b} : c", lambda a, b, c: np.where(abs(a) > 3, abs(b), c)),
        ("__builtin_isnan(a) + 2 * __builtin_isinf(b)", lambda a, b, c: np.isnan(a) + 2 * np.isinf(b)),
        ("__builtin_isnormal(a)", lambda a, b, c: np.isfinite(a) & (abs(a) >= np.finfo(dtype).tiny)),
        ("__builtin_isunordered(a, b)", lambda a, b, c: np.isnan(a) | np.isnan(b)),
        (
            "!__builtin_isunordered(b, c) & a > 1 ? a : b",
            lambda a, b, c: np.where(~np.isnan(b) & ~np.isnan(c) & (a > 1), a, b),
        ),
        ("a < b | a > b ? c : 1", lambda a, b, c: np.where((a < b) | (a > b), c, 1)),
        ("__builtin_ldexp(a, (int)i - 128)", lambda a, b, c: np.ldexp(a.astype(float), np.arange(N) - 128)),
        ("__builtin_ldexpf(a, (int)i - 128)", lambda a, b, c: np.ldexp(a.astype("f4"), np.arange(N) - 128)),
    ]
    for text, test in COMPARISONS.items():
        rows.append((f"a {text} b ? c : 5", lambda a, b, c, test=test: np.where(test(a, b), c, 5)))
        rows.append((f"!(b {text} c)", lambda a, b, c, test=test: ~test(b, c)))
    rows += [(f"({name})a", lambda a, b, c, name=name: a.astype(TYPES[name])) for name in FLOATS]
    return rows


def truncations(a):
    """Conversions of a float to each integer type, where it is in range and the result is defined."""
    for name in INTEGERS:
        low = 0 if name[0] == "u" else -100
        high = min(np.iinfo(TYPES[name]).max + 1, 2 ** (np.finfo(a.dtype).maxexp - 1))
        inside = np.where((a > low) & (a < float(high)), a, 1).astype(TYPES[name])
        yield f"({name})(a > {low} & a < (T){high}.0 ? a : 1)", inside.astype(np.int64)


def inputs(rng, dtype):
    """Three arrays: all pairs of some awkward values, then random ones."""
    if np.issubdtype(dtype, np.integer):
        info = np.iinfo(dtype)
        values = bits(rng, dtype, 3, N) >> rng.integers(0, info.bits, (3, N), dtype) * (np.arange(N) % 2 == 0)
        awkward = [0, 1, 5, 100, info.min + 1, info.max, info.max - 1, info.min // 2 or 2, max(info.min, -1)]
    else:
        info = np.finfo(dtype)
        values = np.where(
            np.arange(N) % 2, bits(rng, dtype, 3, N), (9 * rng.standard_normal((3, N))).astype(dtype)
        )
        values[np.isnan(values)] = 1
        awkward = [
            0.0,
            -0.0,
            np.inf,
            -np.inf,
            np.nan,
            info.max,
            info.tiny,
            -3 * info.smallest_subnormal,
            2.5,
            -1,
            6,
        ]
    pairs = np.array(list(itertools.product(awkward, repeat=2)), dtype).T
    values[:2, : pairs.shape[1]] = pairs
    return values


def source(name, form, given, result, texts):
    stores = " ".join(f"out[{row * N} + i] = {text};" for row, text in enumerate(texts))
    return f"""
#define T {given}
#define EACH(at) {{ ulong i = at; T a = x[i], b = x[{N} + i], c = x[{2 * N} + i]; {stores} }}
kernel void {name}(global const T *restrict x ALIGNED, global {result} *restrict out ALIGNED) {{
  {FORMS[form][0]}
}}
#undef T
#undef EACH
"""


def kernels(rng):
    """Yields the name, the source, the launch and the arguments of each kernel."""
    for given in INTEGERS + FLOATS:
        dtype = TYPES[given]
        x = inputs(rng, dtype)
        if given in FLOATS:
            groups = {given: [(text, function(*x).astype(dtype)) for text, function in float_rows(dtype)]}
            groups["long"] = list(truncations(x[0]))
        else:
            columns = list(zip(*x.tolist()))
            exact = [
                (text, [function(*abc) % 2**64 for abc in columns]) for text, function in integer_rows(dtype)
            ]
            groups = {given: [(text, np.array(row, np.uint64).astype(dtype)) for text, row in exact]}
            groups |= {name: [("a", x[0].astype(TYPES[name]))] for name in FLOATS}
            for shift in range(0, min(32, 8 * x.itemsize), 8):
                groups["float"].append((f"(uchar)(b >> {shift})", (x[1] >> shift).astype("u1").astype("f4")))
        for (result, rows), form in itertools.product(groups.items(), FORMS):
            texts, expected = zip(*rows)
            name = f"{given}_to_{result}_{form}"
            yield name, source(name, form, given, result, texts), FORMS[form][1], [x, Out(np.array(expected))]
