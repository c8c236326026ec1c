"""A kernel for each of clang's builtins that convert to or from a narrow float, with each choice of part."""

import numpy as np
from case import Out
from formats import BITS, FORMATS, encode, format_on, pack, values_of, vector_type

N = 64
C_TYPES = {"f32": "float", "f16": "half", "bf16": "__bf16"}


def neighbours(name):
    """The magnitudes of a format, in order."""
    if name in FORMATS:
        return np.unique(abs(values_of(name)[1]))
    codes = np.arange(0x7C00, dtype="u2")
    return (codes.view("f2") if name == "fp16" else (codes.astype("u4") << 16).view("f4")).astype(float)


def by_chance(name, values, random):
    """Rounds away from zero where the fraction that would be lost, plus `random` / 2³², reaches one."""
    table = neighbours(name)
    below = np.searchsorted(table, abs(values), "right") - 1
    fraction = (abs(values) - table[below]) / (table[below + 1] - table[below])
    return np.copysign(table[below + (fraction + random / 2**32 >= 1)], values)


def sequence(seeds, count):
    """The random bits of each element of one conversion."""
    states = [seeds]
    for _ in range(count - 1):
        states.append(states[-1] << 1 ^ (states[-1] >> 31) * 197)
    return np.stack(states, 1)


class Kernels:
    """In each kernel, `x` is the source, `s` the scale, `r` the random bits and `old` the old result."""

    def __init__(self, rng, arch):
        self.rng, self.arch, self.made = rng, arch, []
        self.scale, self.random = 2.0 ** rng.integers(-2, 3, (N, 1)), rng.integers(0, 2**32, N, "u4")

    def add(self, builtin, arguments, source, result):
        """`source` and `result` are each a type and its words, and the result also has its old words."""
        (from_type, x), (to_type, expected, old) = source, result
        name = f"{builtin}_{len(self.made)}"
        call = f"__builtin_amdgcn_{builtin}({arguments})"
        if "sr_pk_fp4" in builtin:
            # LLVM 22 gives this one a fresh register, and so loses the other bytes.
            byte = f"0xffu << 8 * {arguments[-1]}"
            call = f"{call} & {byte} | old & ~({byte})"
        text = f"""
kernel void {name}(global uint *xs, global float *scales, global uint *rs, global uint *out) {{
  {from_type} x; {to_type} old; float s = scales[ITEM]; uint r = rs[ITEM];
  __builtin_memcpy(&x, xs + ITEM * {x.shape[1]}, sizeof x < 4 ? sizeof x : {4 * x.shape[1]});
  __builtin_memcpy(&old, out + ITEM * {old.shape[1]}, {4 * old.shape[1]});
  old = {call};
  __builtin_memcpy(out + ITEM * {old.shape[1]}, &old, {4 * old.shape[1]});
}}
"""
        scales = (self.scale * 1.5).astype("f4")  # Only the exponent counts.
        self.made.append((name, text, ([1], [N], 0), [x, scales, self.random, Out(expected, initial=old)]))

    def placed(self, name, values, part):
        """Words that hold `values` as their part of this number, and the same words before."""
        codes, count = encode(name, values)[0], values.shape[1]
        total = max(count, 32 // BITS[name])
        old = encode(name, self.rng.uniform(1, 4, (N, total)))[0]
        new = old.copy()
        new[:, part * count :][:, :count] = codes
        return pack(new, BITS[name]), pack(old, BITS[name])

    def widen(self, builtin, arguments, types, count, parts=(0, 0)):
        small, wide = (format_on(self.arch, name) for name in types)
        values = self.rng.choice(values_of(small)[1], (N, count))
        values = np.where((abs(values) < 1e4) & (abs(values) > 1e-3), values, 0.0)
        scaled = values * self.scale if "scalef32" in builtin else values
        source = (
            vector_type("uint", max(1, count * BITS[small] // 32)),
            self.placed(small, values, parts[0])[0],
        )
        result = vector_type(C_TYPES[types[1]], max(count, 32 // BITS[wide]))
        self.add(builtin, arguments, source, (result, *self.placed(wide, scaled, parts[1])))

    def narrow(self, builtin, arguments, types, count, part=0, result="uint"):
        wide, small = (format_on(self.arch, name) for name in types)
        table = neighbours(small) if small in FORMATS else np.array([0, 1e-3, 1e3])
        sizes = 2 ** self.rng.uniform(np.log2(table[1]) - 1, np.log2(min(table[-1], 1e4) * 0.98), (N, count))
        scale = self.scale if "scalef32" in builtin else 1
        codes, x = encode(wide, sizes * self.rng.choice([-1, 1], (N, count)) * scale)
        values = x / scale
        if "_sr_" in builtin:
            values = by_chance(small, values, sequence(self.random, count))
        else:
            # A nudge sends a tie to the even code.
            below = np.searchsorted(table, abs(values), "right") - 1
            values = np.where(below % 2, values * (1 + 1e-8), values * (1 - 1e-8))
        if "2xpk16" in builtin:
            values = values.reshape(N, 2, 16).transpose(0, 2, 1).reshape(N, 32)
        source = vector_type(C_TYPES[types[0]], count), pack(codes, BITS[wide])
        self.add(builtin, arguments, source, (result, *self.placed(small, values, part)))


def eight_bits(k, name):
    for byte in range(4):
        k.widen(f"cvt_f32_{name}", f"x, {byte}", (name, "f32"), 1, (byte, 0))
        k.narrow(f"cvt_sr_{name}_f32", f"x, r, old, {byte}", ("f32", name), 1, byte)
    for word in range(2):
        k.widen(f"cvt_pk_f32_{name}", f"x, {word}", (name, "f32"), 2, (word, 0))
        k.narrow(f"cvt_pk_{name}_f32", f"x[0], x[1], old, {word}", ("f32", name), 2, word)


def scaled(k, wide):
    pair = "x[0], x[1]" if wide == "f32" else "x"
    for name, part in [("fp8", 0), ("fp8", 1), ("bf8", 1), ("fp4", 0), ("fp4", 1), ("fp4", 2), ("fp4", 3)]:
        old = "uint" if name == "fp4" else "short2"
        k.widen(f"cvt_scalef32_pk_{wide}_{name}", f"x, s, {part}", (name, wide), 2, (part, 0))
        k.narrow(f"cvt_scalef32_pk_{name}_{wide}", f"old, {pair}, s, {part}", (wide, name), 2, part, old)
    for name, byte in [("fp8", 0), ("fp8", 1), ("fp8", 2), ("bf8", 3)]:
        k.narrow(f"cvt_scalef32_sr_{name}_{wide}", f"old, x, r, s, {byte}", (wide, name), 1, byte)
        k.narrow(f"cvt_scalef32_sr_pk_fp4_{wide}", f"old, x, r, s, {byte}", (wide, "fp4"), 2, byte)
        if wide == "f32":
            k.widen(f"cvt_scalef32_f32_{name}", f"x, s, {byte}", (name, wide), 1, (byte, 0))
        if wide == "f16":
            high = byte // 2
            k.widen(f"cvt_scalef32_f16_{name}", f"old, x, s, {byte}, {high}", (name, wide), 1, (byte, high))
    for name in ("fp6", "bf6"):
        six = vector_type("uint", 6)
        k.widen(f"cvt_scalef32_pk32_{wide}_{name}", "x, s", (name, wide), 32)
        k.narrow(f"cvt_scalef32_sr_pk32_{name}_{wide}", "x, r, s", (wide, name), 32, result=six)
        form, arguments = ("2xpk16", "x.lo, x.hi, s") if wide == "f32" else ("pk32", "x, s")
        k.narrow(f"cvt_scalef32_{form}_{name}_{wide}", arguments, (wide, name), 32, result=six)
    for high in range(2 * (wide != "f32")):
        k.narrow(
            f"cvt_sr_{wide}_f32", f"old, x, r, {high}", ("f32", wide), 1, high, vector_type(C_TYPES[wide], 2)
        )


def kernels(rng, target):
    """The name, the source, the launch and the arguments of each kernel."""
    k = Kernels(rng, target.arch)
    if target.arch in ("gfx942", "gfx950") or target.arch.startswith("gfx12"):
        for name in ("fp8", "bf8"):
            eight_bits(k, name)
    if target.arch == "gfx950":
        for wide in C_TYPES:
            scaled(k, wide)
    return k.made
