"""More Triton kernels, for what the baseline lacks: other matrix types, block scales, narrow
floats, scans and atomics."""

import sys
from importlib.metadata import version

import numpy as np
import triton
import triton.language as tl
from case import HERE, PEERS, Out, case, publish
from formats import NUMPY, encode

sys.path.insert(0, str(PEERS))
import triton_amd

SIDE, DEPTH, COUNT = 64, 128, 1024


@triton.jit
def tile(base, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return base + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def product(a, b, c, N: tl.constexpr, K: tl.constexpr, FAST: tl.constexpr):
    left, right = tl.load(tile(a, N, K)), tl.load(tile(b, K, N))
    precision: tl.constexpr = "tf32" if FAST else "ieee"
    result = tl.dot(left, right, input_precision=precision, out_dtype=c.dtype.element_ty)
    tl.store(tile(c, N, N), result)


@triton.jit
def scaled_product(a, a_scale, b, b_scale, c, N: tl.constexpr, K: tl.constexpr):
    left, right = tl.load(tile(a, N, K)), tl.load(tile(b, K // 2, N))
    scales = tl.load(tile(a_scale, N, K // 32)), tl.load(tile(b_scale, N, K // 32))
    tl.store(tile(c, N, N), tl.dot_scaled(left, scales[0], "e4m3", right, scales[1], "e2m1"))


@triton.jit
def product_packed_along_n(a, a_scale, b, b_scale, c, N: tl.constexpr, K: tl.constexpr):
    """The LDS must transpose 4-bit elements."""
    left, right = tl.load(tile(a, N, K)), tl.load(tile(b, K, N // 2))
    scales = tl.load(tile(a_scale, N, K // 32)), tl.load(tile(b_scale, N, K // 32))
    tl.store(
        tile(c, N, N), tl.dot_scaled(left, scales[0], "e4m3", right, scales[1], "e2m1", rhs_k_pack=False)
    )


@triton.jit
def convert(x, narrow, wide, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(narrow + at, tl.load(x + at).to(narrow.dtype.element_ty))
    tl.debug_barrier()
    tl.store(wide + at, tl.load(narrow + at).to(tl.float32))


@triton.jit
def along_rows(x, sums, peaks, places, turned, N: tl.constexpr):
    values = tl.load(tile(x, N, N))
    tl.store(tile(sums, N, N), tl.cumsum(values, 1))
    tl.store(peaks + tl.arange(0, N), tl.min(values, 0))
    tl.store(places + tl.arange(0, N), tl.argmax(values, 1))
    tl.store(tile(turned, N, N), tl.trans(values))


@triton.jit
def accumulate(x, total, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.atomic_add(total + at, tl.load(x + tl.program_id(0) * N + at), sem="relaxed")


def products(rng, arch):
    eight = {"gfx942": ("fp8e4b8", "fp8e5b16"), "gfx950": ("fp8e4nv", "fp8e5")}
    eight["gfx1201"] = eight["gfx950"]
    pairs = [("i8", "i8"), ("bf16", "bf16"), ("fp16", "fp16")]
    pairs += [(a, a) for a in eight.get(arch, ())]
    sides = (16, 32) if arch in triton_amd.CDNA else (0,)
    jobs = [(a, b, side, DEPTH, False) for a, b in pairs for side in sides]
    if arch in triton_amd.CDNA:
        jobs += [("fp32", "fp32", side, 16, False) for side in sides] + [("fp64", "fp64", 16, 16, False)]
    if arch == "gfx942":
        jobs += [("fp32", "fp32", side, 16, True) for side in sides]
    if arch == "gfx950":
        jobs += [(a, b, 16, 32 if a != "fp16" else 16, False) for a, b in pairs]
        # Only here does Triton 3.6 get mixed 8-bit floats right (triton-lang/triton#9567).
        jobs += [(a, b, 16, DEPTH, False) for a, b in (eight[arch], eight[arch][::-1])]
    for a, b, side, depth, fast in jobs:
        result = {"i8": "i32", "fp64": "fp64"}.get(a, "fp32")
        spread = 127 if a == "i8" else 4
        (left, x), (right, y) = (
            encode(name, rng.uniform(-spread, spread, shape))
            for name, shape in ((a, (SIDE, depth)), (b, (depth, SIDE)))
        )
        out = Out((x @ y).astype(NUMPY[result]), atol={"fp64": 1e-12}.get(a, 0.1 if fast else 2e-4))
        constants = {"N": SIDE, "K": depth, "FAST": fast}
        label = f"{a} {b} {side} {depth} {fast}"
        yield product, label, [a, b, result], constants, side, [left, right, out]


def scaled_products(rng):
    (a, x), (b, y) = (encode(name, rng.uniform(-6, 6, (SIDE, 2 * DEPTH))) for name in ("fp8e4nv", "fp4"))
    scales = rng.integers(124, 130, (2, SIDE, 2 * DEPTH // 32), np.uint8)
    x, y = np.array([x, y]) * np.repeat(2.0 ** (scales - 127.0), 32, 2)
    out = Out((x @ y.T).astype("f4"), 1e-6, 1e-3)
    args = [a, scales[0], (b[:, ::2] | b[:, 1::2] << 4).T, scales[1], out]
    for side in (16, 32):
        types = ["fp8e4nv", "u8", "u8", "u8", "fp32"]
        yield scaled_product, str(side), types, {"N": SIDE, "K": 2 * DEPTH}, side, args
        turned = [*args[:2], (b[::2] | b[1::2] << 4).T, *args[3:]]
        yield product_packed_along_n, str(side), types, {"N": SIDE, "K": 2 * DEPTH}, side, turned


def kernels(rng, arch):
    """Yields a kernel, a label, its pointers' types, constants, the MFMA's side and the arguments."""
    yield from products(rng, arch)
    if arch == "gfx950":
        yield from scaled_products(rng)
    eight = {
        "gfx942": ["fp8e4b8", "fp8e5b16"],
        "gfx950": ["fp8e4nv", "fp8e5"],
        "gfx1201": ["fp8e4nv", "fp8e5"],
    }
    for name in ["bf16", *eight.get(arch, [])]:
        x = (rng.choice([-1, 1], COUNT) * 2 ** rng.uniform(-8, 7, COUNT)).astype("f4")
        bits, rounded = encode(name, x)
        yield (
            convert,
            name,
            ["fp32", name, "fp32"],
            {"N": COUNT},
            0,
            [x, Out(bits), Out(rounded.astype("f4"))],
        )
    for name in ("fp16", "fp32", "i32"):
        x = rng.integers(-20, 20, (SIDE, SIDE)).astype(NUMPY[name])
        wide = "fp32" if name == "fp16" else name
        outs = [x.cumsum(1, x.dtype), x.min(0).astype(NUMPY[wide]), x.argmax(1).astype("i4"), x.T]
        yield along_rows, name, [name, name, wide, "i32", name], {"N": SIDE}, 0, [x, *map(Out, outs)]
    for name in ("fp16", "bf16", "fp32", "fp64", "i32"):
        x = rng.integers(1, 20, (4, COUNT))
        total = Out(encode(name, x.sum(0))[0], initial=encode(name, x[3])[0])
        yield accumulate, name, [name, name], {"N": COUNT}, 0, [encode(name, x[:3])[0], total]


def make_cases(folder):
    for arch in triton_amd.WAVE_SIZES:
        for kernel, label, types, constants, side, args in kernels(np.random.default_rng(4), arch):
            name = f"{kernel.__name__} {label}".replace(" ", "_")
            signature = dict(zip(kernel.arg_names, (f"*{pointee}" for pointee in types)))
            options = {"num_warps": 4, "matrix_instr_nonkdim": side}
            peer = triton_amd.Case(name, kernel, signature, constants, ("", "", ""), "", "", options)
            compiled, _ = triton_amd.compile_cold(peer, arch)
            path = folder / f"{name}.{arch}.hsaco"
            path.write_bytes(compiled.asm["hsaco"])
            grid = [3 if kernel is accumulate else 1]
            launch = grid, [4 * triton_amd.WAVE_SIZES[arch]], compiled.metadata.shared
            yield case(name, arch, path, kernel.__name__, launch, [*args, np.uint64(0), np.uint64(0)])


if __name__ == "__main__":
    publish(make_cases, [HERE / "formats.py", *sorted(PEERS.glob("*.py"))], version("triton"))
