"""A kernel for each of clang's matrix builtins, which does one product on operands that are in their lanes.

The layouts are the equations that AMD's matrix instruction calculator prints. For gfx950, which it does not
know, they are Composable Kernel's.
"""

import re
from dataclasses import dataclass

import numpy as np
from case import Out
from formats import BITS, encode, format_on, pack, vector_type

MIXED = ["fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"]
F8F6F4 = ["fp8", "bf8", "fp6", "bf6", "fp4"]


def names(pattern, *choices):
    return [pattern.format(choice) for choice in " ".join(choices).split()]


def both(family, result, depth, types):
    """An instruction with a side of 16, and its sibling with a side of 32 and half the depth."""
    shapes = [f"16x16x{depth}", f"32x32x{depth // 2}"]
    return [f"{family}_{result}_{shape}{suffix}" for shape in shapes for suffix in types]


def of_cdna3(family, depth):
    return both(family, "f32", depth, names("_{}", *MIXED)) + both(family, "i32", depth, ["_i8"])


def sparse_mfma(depth):
    return both("smfmac", "f32", depth, ["_f16", "_bf16"]) + of_cdna3("smfmac", 2 * depth)


def in_blocks(result, suffix):
    return [f"mfma_{result}_{side}x{side}x{suffix}" for side in (4, 16, 32)]


CDNA = both("mfma", "f32", 4, ["f32"]) + both("mfma", "f32", 16, ["f16", "bf16_1k"])
CDNA += in_blocks("f32", "1f32") + in_blocks("f32", "4f16") + in_blocks("f32", "4bf16_1k")
CDNA += [*in_blocks("i32", "4i8"), "mfma_f64_16x16x4f64", "mfma_f64_4x4x4f64"]
CDNA3 = CDNA + of_cdna3("mfma", 32) + sparse_mfma(32)
CDNA4 = both("mfma", "f32", 32, ["_f16", "_bf16"]) + both("mfma", "i32", 64, ["_i8"]) + sparse_mfma(64)
RDNA = "f32_16x16x{0}_f16 f32_16x16x{0}_bf16 f16_16x16x{0}_f16 bf16_16x16x{0}_bf16 i32_16x16x{0}_iu8"
RDNA += " i32_16x16x{0}_iu4"
RDNA4 = " ".join([RDNA, *names("f32_16x16x{{0}}_{}", *MIXED), "i32_16x16x{1}_iu4"])
BUILTINS = {
    "gfx90a": CDNA
    + both("mfma", "i32", 16, ["i8"])
    + both("mfma", "f32", 8, ["bf16"])
    + in_blocks("f32", "2bf16"),
    "gfx942": CDNA3 + both("mfma", "f32", 8, ["_xf32"]),
    "gfx950": CDNA3 + CDNA4 + both("mfma_scale", "f32", 128, ["_f8f6f4"]),
    "gfx11": names("wmma_{}", RDNA.format(16)),
    "gfx12": names("wmma_{}", RDNA4.format(16, 32)) + names("swmmac_{}", RDNA4.format(32, 64)),
}


@dataclass
class Product:
    """A builtin, and the modifiers of one use of it."""

    builtin: str
    arch: str
    wave: int
    cbsz: int = 0
    abid: int = 0
    blgp: int = 0
    signed: tuple = (True, True)
    negated: bool = False
    # RDNA3's 16-bit results are in the high halves.
    high: bool = False
    # The formats of `f8f6f4`, and the bytes that hold their scales, if it has any.
    formats: tuple = ()
    scale_bytes: tuple = ()

    def __post_init__(self):
        shape = re.search(r"([a-z]+\d+)_(\d+)x\d+x(\d+)_?([a-z0-9]+)(?:_([fb][pf]8))?", self.builtin)
        self.result, self.m, self.k = shape[1], int(shape[2]), int(shape[3])
        self.types = self.formats or (shape[4], shape[5] or shape[4])
        self.bits = [BITS[format_on(self.arch, name)] for name in (*self.types, self.result)]
        self.sparse = self.builtin.startswith("s")
        self.cdna, self.rdna3 = self.arch.startswith("gfx9"), self.arch.startswith("gfx11")
        elements = {64: 1, 32: 1, 16: 2 if self.builtin.endswith("bf16") else 4, 8: 4}.get(self.bits[0], 1)
        self.blocks = max(1, 64 * elements // (self.m * self.k)) if self.cdna else 1

    def factor_places(self, side, block, x, k):
        """The lanes and the slot of element `k` of row `x` of A (side 0) or of column `x` of B.

        The slots of a sparse A are counted with its zeros.
        """
        m, depth, bits, wide = self.m, self.k, self.bits[side], self.wave == 64
        if self.rdna3:
            return range(x, self.wave, 16), k
        if self.cdna:
            run = m * depth * self.blocks // 64
            if run * bits == 256 and not (self.sparse and side == 0):
                run //= 2
                return [x + m * (k // run % (64 // m))], k // (depth // 2) * run + k % run
            return [x + m * block + m * self.blocks * (k // run)], k % run
        if bits == 16:
            run = depth // 4
            if wide:
                return [x + 16 * (k // run)], k % run
            return [x + 16 * (k // run % 2)], k // (2 * run) * run + k % run
        fills_two_registers = depth * bits // (2 if self.sparse and side == 0 else 1) > 64
        if wide and fills_two_registers:
            run = depth // 4
            return [x + 32 * (k // run % 2) + 16 * (k // (2 * run))], k % run
        return [x + 16 * (k // (depth // 2))], k % (depth // 2)

    def result_place(self, block, i, j):
        if self.rdna3:
            slot = i // (self.wave // 16)
            return 16 * i % self.wave + j, 2 * slot + self.high if self.bits[2] == 16 else slot
        if not self.cdna:
            return (
                (j + 16 * (i // 8), i % 8)
                if self.wave == 32
                else (j + 32 * (i // 4 % 2) + 16 * (i // 8), i % 4)
            )
        if self.result == "f64":
            return 16 * (i % 4) + 4 * block + j, i // 4
        if self.m == 4:
            return 4 * block + j, i
        if self.m == 16:
            return 16 * (i // 4) + j, 4 * block + i % 4
        return 32 * (i // 4) % 64 + j, 16 * block + 4 * (i // 8) + i % 4

    def in_lanes(self, values, places):
        """`places` takes an element's indices, and gives its lanes and its slot."""
        held = {}
        for index in np.ndindex(values.shape):
            lanes, slot = places(*index)
            held |= {(lane, slot): values[index] for lane in lanes}
        slots = 1 + max(slot for _, slot in held)
        return np.array([[held.get((lane, slot), 0) for slot in range(slots)] for lane in range(self.wave)])

    def as_read(self, b, lanes):
        """B after `blgp` has moved its lanes."""
        lane = np.arange(64)
        sources = [lane, lane % 32, lane | 32, (lane + 16) % 64, *(lane % 16 + 16 * n for n in range(4))]
        places = [self.factor_places(1, *index) for index in np.ndindex(b.shape)]
        return np.array([lanes[sources[self.blgp][at], slot] for [at], slot in places]).reshape(b.shape)

    def words(self, name, lanes):
        name = format_on(self.arch, name)
        return pack(encode(name, lanes)[0], BITS[name])

    def buffers(self, rng):
        """The registers of A, B, C, the positions, the two scales and D, each as lanes by words."""
        shape = (self.blocks, self.m, self.k)
        a, b = (
            rng.integers(-2, 3, shape) if signed else rng.integers(7, 12, shape) for signed in self.signed
        )
        c = rng.integers(-9, 10, (self.blocks, self.m, self.m))
        if self.sparse:
            a *= rng.permuted(np.resize([0, 0, 1, 1], (*shape[:2], self.k // 4, 4)), axis=3).reshape(shape)
        held = [self.in_lanes(x, lambda *at, n=n: self.factor_places(n, *at)) for n, x in enumerate((a, b))]
        positions, *scales = rng.integers(0, 256, (3, self.wave, 4), "u1")
        if self.sparse:
            fours = held[0].reshape(self.wave, -1, 4)
            kept = np.sort(np.argsort(fours == 0, kind="stable")[..., :2])
            held[0] = np.take_along_axis(fours, kept, 2).reshape(self.wave, -1)
            size = kept.shape[1] // 2
            chosen = pack(kept.reshape(self.wave, -1).astype("u1"), 2).view("u1")[:, :size]
            positions[:, self.abid * size :][:, :size] = chosen
        elif self.cbsz:
            a = a[np.arange(self.blocks) >> self.cbsz << self.cbsz | self.abid]
        if self.blgp:
            b = self.as_read(b, held[1])
        factors = [a.astype(float), b.astype(float)]
        for factor, scale, byte in zip(factors, scales, self.scale_bytes):
            scale[:, byte] = rng.integers(125, 130, 64)
            factor *= np.repeat(2.0 ** (scale[:, byte] - 127.0).reshape(-1, self.m).T, 32, 1)
        d = (factors[0] @ factors[1].transpose(0, 2, 1) + c) * (-1 if self.negated else 1)

        def result_places(*index):
            lane, slot = self.result_place(*index)
            return [lane], slot

        c, d = (self.words(self.result, self.in_lanes(x + 0.0, result_places)) for x in (c, d))
        held = [self.words(name, lanes) for name, lanes in zip(self.types, held)]
        if self.formats:
            held = [np.pad(words, [(0, 0), (0, 8 - words.shape[1])]) for words in held]
        return [*held, c, *(x.view("u4") for x in (positions, *scales)), d]

    def c_type(self, name, words):
        new = self.arch == "gfx950" and self.builtin in CDNA4
        element, size = {
            "f64": ("double", 8),
            "f32": ("float", 4),
            "xf32": ("float", 4),
            "f16": ("half", 2),
            "bf16": ("__bf16" if new else "short", 2),
        }.get(name, ("long", 8) if self.builtin.startswith("mfma") and words == 2 else ("int", 4))
        return vector_type(element, 4 * words // size)

    def call(self):
        sign = "-" if self.negated else ""
        a, b, c, builtin = sign + "a", "b", sign + "c", self.builtin
        if self.formats:
            formats = [F8F6F4.index(name) for name in self.formats]
            scales = [f"{byte}, {name}[ITEM]" for byte, name in zip(self.scale_bytes, ("s", "t"))]
            rest = [*formats, *(scales or [0] * 4)]
        elif self.cdna:
            rest = ["at[ITEM]", self.cbsz, self.abid] if self.sparse else [self.cbsz, self.abid, self.blgp]
            if self.result == "f64" and self.negated:
                a, c, rest = "a", "c", [0, 0, 5]
        else:
            builtin += "_tied" * (self.rdna3 and self.bits[2] == 16) + f"_w{self.wave}"
            builtin += "_gfx12" * (not self.rdna3 and not self.sparse)
            rest = [f"at[ITEM] >> {self.abid * 32 * self.k // (2 * self.wave)}"] if self.sparse else []
            if self.result == "i32":
                a, b, rest = f"{int(self.signed[0])}, a", f"{int(self.signed[1])}, b", [*rest, 0]
            elif self.rdna3 and self.bits[2] == 16:
                rest = [int(self.high)]
        return f"__builtin_amdgcn_{builtin}({', '.join(map(str, [a, b, c, *rest]))})"

    def kernel(self, name, rng):
        *given, d = self.buffers(rng)
        a, b, c = (
            self.c_type(*pair) for pair in zip((*self.types, self.result), (x.shape[1] for x in given))
        )
        source = f"""
kernel void {name}(global {a} *x, global {b} *y, global {c} *z, global uint *at, global int *s, global int *t,
                   global {c} *out) {{
  {a} a = x[ITEM]; {b} b = y[ITEM]; {c} c = z[ITEM];
  out[ITEM] = {self.call()};
}}
"""
        expected = d.view({"f32": "f4", "f64": "f8"}.get(self.result, "u4"))
        return name, source, ([1], [self.wave], 0), [*given, Out(expected, atol=1e-30)]


def uses(builtin, arch, wave):
    """Yields the modifiers of each use of a builtin."""
    if builtin.endswith("f8f6f4"):
        for index, name in enumerate(F8F6F4):
            yield {"formats": (name, F8F6F4[(index + 1) % 5])}
            yield {"formats": (name, F8F6F4[index * 3 % 5]), "scale_bytes": (index % 4, (index + 1) % 4)}
        return
    plain = Product(builtin, arch, wave)
    yield {}
    if plain.sparse and "iu4" not in builtin and plain.m * plain.k < 32 * wave:
        yield {"abid": 1}
    if builtin.endswith("4x4x4f16"):
        yield from ({"blgp": n, "cbsz": n % 5, "abid": 11 % 2 ** (n % 5)} for n in range(1, 8))
    if builtin.endswith(("32x32x1f32", "16x16x4i8")):
        yield {"cbsz": 1, "abid": 1, "blgp": 3}
    if builtin.endswith("16x16x16f16"):
        yield {"blgp": 2}
    if "_iu" in builtin:
        yield from ({"signed": signed} for signed in [(False, True), (True, False)])
    if (plain.result == "f64" and arch != "gfx90a") or builtin == "wmma_f32_16x16x16_f16":
        yield {"negated": True}
    if plain.rdna3 and plain.bits[2] == 16:
        yield {"high": True}


def products(arch, wave):
    for builtin in BUILTINS.get(arch) or BUILTINS[arch[:5]]:
        for index, modifiers in enumerate(uses(builtin, arch, wave)):
            yield f"{builtin}_{index}", Product(builtin, arch, wave, **modifiers)


def kernels(rng, target):
    """Yields the name, the source, the launch and the arguments of each kernel."""
    return (product.kernel(name, rng) for name, product in products(target.arch, target.wave))
