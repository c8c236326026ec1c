"""Number formats that NumPy lacks, as tables of their values."""

import numpy as np

# Triton's name for each small format: exponent bits, mantissa bits, bias, and the codes that are no number.
FORMATS = {
    "fp8e4nv": (4, 3, 7, {0x7F, 0xFF}),
    "fp8e5": (5, 2, 15, {*range(0x7C, 0x80), *range(0xFC, 0x100)}),
    "fp8e4b8": (4, 3, 8, {0x80}),
    "fp8e5b16": (5, 2, 16, {0x80}),
    "fp6": (2, 3, 1, set()),
    "bf6": (3, 2, 3, set()),
    "fp4": (2, 1, 1, set()),
}
NUMPY = {"fp16": "f2", "fp32": "f4", "fp64": "f8", "i8": "i1", "i32": "i4"}
BITS = {"fp64": 64, "fp32": 32, "i32": 32, "fp16": 16, "bf16": 16, "i8": 8, "i4": 4}
BITS |= {name: 1 + exponent + mantissa for name, (exponent, mantissa, _, _) in FORMATS.items()}


def format_on(arch, name):
    """The format that a mnemonic calls `name`."""
    fp8, bf8 = ("fp8e4b8", "fp8e5b16") if arch == "gfx942" else ("fp8e4nv", "fp8e5")
    renamed = {"f16": "fp16", "f32": "fp32", "xf32": "fp32", "f64": "fp64", "iu8": "i8", "iu4": "i4"}
    return (renamed | {"fp8": fp8, "bf8": bf8}).get(name, name)


def values_of(name):
    """The finite codes of a small format, and their values."""
    exponent_bits, mantissa_bits, bias, special = FORMATS[name]
    codes = np.array(sorted({*range(2 << exponent_bits + mantissa_bits)} - special))
    sign, rest = np.divmod(codes, 1 << exponent_bits + mantissa_bits)
    exponent, mantissa = np.divmod(rest, 1 << mantissa_bits)
    size = (mantissa / 2**mantissa_bits + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return codes.astype(np.uint8), np.where(sign, -size, size)


def encode(name, values):
    """Rounds to nearest; returns the bits and their values. No value may be a tie."""
    if name in NUMPY:
        return values.astype(NUMPY[name]), values.astype(NUMPY[name]).astype(float)
    if name == "bf16":
        bits = (values.astype("f4").view("u4") + 0x8000) >> 16
        return bits.astype("u2"), (bits << 16).view("f4").astype(float)
    if name == "i4":
        return values.astype("u1") & 15, values
    codes, table = values_of(name)
    # Of two zeros, the one of the value's sign is nearer.
    nearest = (
        abs(values[..., None] - table) + 1e-9 * (np.signbit(values)[..., None] != np.signbit(table))
    ).argmin(-1)
    return codes[nearest], table[nearest]


def pack(codes, bits):
    """Joins the last axis, of codes of so many bits, into 32-bit words."""
    codes = np.ascontiguousarray(codes)
    spread = np.unpackbits(codes[..., None].view("u1"), axis=-1, bitorder="little")[..., :bits]
    spread = spread.reshape(*codes.shape[:-1], -1)
    spread = np.pad(spread, [(0, 0)] * (spread.ndim - 1) + [(0, -spread.shape[-1] % 32)])
    return np.packbits(spread, axis=-1, bitorder="little").view("u4")


def vector_type(element, count):
    """A type of C for `count` elements."""
    return element if count == 1 else f"VECTOR({element}, {count})"
