"""Kernels that branch on comparisons, and a few whose instructions need a particular context."""

import itertools

import numpy as np
from case import Out
from expressions import COMPARISONS, FORMS, N, inputs
from programs import TYPES, bits

BRANCHES = """
kernel void {name}(global const {given} *restrict x, global volatile int *restrict out) {{
  uint i = {index};
  {given} a = x[i], b = x[256 + i], c = x[512 + i];
  {body}
}}
"""
OTHERS = """
kernel void scalar_chains(global const uint *restrict x, global uint *out, global float *roots) {
  uint i = GROUP, a = x[i], b = x[256 + i];
  out[i] = (a << 4) + b;
  out[256 + i] = ~(a ^ x[512 + i]);
  out[512 + i] = (b << 3) + x[512 + i];
  out[768 + i] = (a + b) & ~(1u << 20);
  float square = (float)(a >> 20) * 0.25f;
  roots[i] = __builtin_amdgcn_rsqf(square * square + 1.0f);
}

kernel void three_words(global const uint *restrict x ALIGNED, global uint *restrict out) {
  uint i = ITEM;
  x += 4 * i;
  out[i] = x[0] + 2 * x[1] - x[2];
}

kernel void with_scalars(global const float *restrict x, global float *restrict out) {
  global const float *own = (global const float *)((global const char *)x + (4 * GROUP & 255));
  float a = x[ITEM], b = x[256 + ITEM], c = x[512 + ITEM], d = x[768 + ITEM];
  ROW(0) = a - own[2] - own[9] - own[20] - own[40];
  ROW(1) = __builtin_fmaf(a, 3, c);
  ROW(2) = __builtin_fmaf(b, 3, d);
  ROW(3) = c * d;
}

#define PACKED(name, element) \\
  kernel void name(global const VECTOR(element, 2) *x, global VECTOR(element, 2) *out) { \\
    VECTOR(element, 2) a = x[ITEM], b = x[256 + ITEM]; \\
    ROW(0) = __builtin_elementwise_add_sat(a, b); \\
    ROW(1) = __builtin_elementwise_sub_sat(a, b); \\
    ROW(2) = __builtin_elementwise_max(a, b); \\
    ROW(3) = __builtin_elementwise_min(a, b); \\
    ROW(4) = a - b; \\
    ROW(5) = a >> (element)15; \\
  }
PACKED(packed_short, short)
PACKED(packed_ushort, ushort)
"""
# An empty statement keeps a value in an accumulator, so one that is used twice must be copied to another.
ACCUMULATORS = """
kernel void accumulators(global const uint *restrict x, global uint *restrict out) {
  uint a = x[ITEM], b, c;
  __asm__ volatile("" : "+a"(a));
  __asm__ volatile("" : "=a"(b), "=a"(c) : "0"(a), "1"(a));
  out[ITEM] = 3 * b + (c >> 1);
}
"""


def branches(rng, given, form, sides):
    """Row `r` gets a 1 where condition `r` holds."""
    a, b, c = x = inputs(rng, TYPES[given])
    rows = [("(a < c) == (c < 7)", (a < c) == (c < 7))]
    for text, test in COMPARISONS.items():
        rows += [
            (f"a {text} b", test(a, b)),
            (f"!(b {text} c)", ~test(b, c)),
            (f"a {text} 100", test(a, 100)),
        ]
    if given == "float":
        rows.append(("!__builtin_isunordered(a, b)", ~np.isnan(a) & ~np.isnan(b)))
    else:
        for mask, value in (("1", 1), ("8", 8), ("1 << (b & 15)", 1 << (b & 15))):
            rows += [(f"a & {mask}", a & value != 0), (f"!(c & {mask})", c & value == 0)]
    # With two sides, LLVM tests the opposite of the condition.
    otherwise = "else (void)out[i];" * (sides == 2)
    body = [f"if ({text}) out[{row * N} + i] = 1; {otherwise}" for row, (text, _) in enumerate(rows)]
    expected = np.array([holds for _, holds in rows], np.int32)
    name, index = f"{given}_branches_{sides}_{form}", "ITEM" if form == "lanes" else "GROUP"
    source = BRANCHES.format(name=name, given=given, index=index, body="\n  ".join(body))
    return name, source, FORMS[form][1], [x, Out(expected, initial=np.zeros_like(expected))]


def kernels(rng, target):
    """Yields the name, the source, the launch and the arguments of each kernel."""
    for given, form, sides in itertools.product(("int", "uint", "float"), ("lanes", "uniform"), (1, 2)):
        yield branches(rng, given, form, sides)
    for given, sides in itertools.product(("long", "ulong"), (1, 2)):
        yield branches(rng, given, "lanes", sides)
    a, b, c, _ = x = bits(rng, np.uint32, 4, N)
    roots = Out((((a >> 20) / 4) ** 2 + 1).astype("f4") ** -0.5, rtol=1e-6)
    chains = np.array([(a << 4) + b, ~(a ^ c), (b << 3) + c, (a + b) & ~np.uint32(1 << 20)])
    yield "scalar_chains", OTHERS, FORMS["uniform"][1], [x, Out(chains), roots]
    first, second, third, _ = x.reshape(N, 4).T
    yield "three_words", "", FORMS["lanes"][1], [x, Out(first + 2 * second - third)]
    p, q, r, s = floats = rng.integers(-999, 999, (4, N)).astype("f4")
    own = sum(p[at : at + 2] for at in (2, 9, 20, 40)).repeat(N // 2)
    rows = [p - own, 3 * p + r, 3 * q + s, r * s]
    yield "with_scalars", "", FORMS["lanes"][1], [floats, Out(np.array(rows))]
    for given in ("short", "ushort"):
        pairs, info = bits(rng, TYPES[given], 2, 2 * N), np.iinfo(TYPES[given])
        p, q = pairs.astype(int)
        rows = [
            *np.clip([p + q, p - q], info.min, info.max),
            np.maximum(p, q),
            np.minimum(p, q),
            p - q,
            p >> 15,
        ]
        yield f"packed_{given}", "", FORMS["lanes"][1], [pairs, Out(np.array(rows).astype(pairs.dtype))]
    if target.arch.startswith("gfx9"):
        yield "accumulators", ACCUMULATORS, FORMS["lanes"][1], [x, Out(3 * a + (a >> 1))]
