"""One kernel that does almost nothing, for wavetile and for Triton."""

import triton
import triton.language as tl
import wavetile.language as T

BLOCK = 1024


@T.jit
def add(x, y, out):
    n = T.dynamic("n")
    x: T.Tensor((n,), T.float32)
    y: T.Tensor((n,), T.float32)
    out: T.Tensor((n,), T.float32)
    with T.Kernel(T.ceildiv(n, BLOCK)) as b:
        for i in T.Parallel(BLOCK):
            out[b * BLOCK + i] = x[b * BLOCK + i] + y[b * BLOCK + i]


@T.program
def added(x: T.Tensor((T.dynamic("n"),)), y: T.Tensor((T.dynamic("n"),))):
    out = T.empty_like(x)
    add(x, y, out)
    return out


@triton.jit
def triton_add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)
