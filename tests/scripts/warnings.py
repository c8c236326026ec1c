"""Lines that mean what they do in TileLang, and not what they would in Python, each with its note."""

import wavetile.language as T


@T.jit
def doubtful(x: T.Tensor((3,), T.uint32), y: T.Tensor((8, 3), T.uint32)):
    with T.Kernel(1):
        total, offset, base, scale, spare = x[0], 0, 1, 2, 0
        for k in range(3):
            total = total + x[k]  # note: does not see the new `total`
            y[0, k] = total + x[offset]
            offset += 1  # note: does not see the new `offset`
            spare = k * scale
            spare = spare + 1
            y[1, k] = spare
        for i in T.Parallel(3):
            base = base + i
            y[2, i] = x[i - 3]  # note: counts from the end
            y[3, i] = x[i - 1] + x[-1] + base
            y[4, i] = x[i] * 0x85EBCA6B >> 16  # note: does not wrap at 32 bits
            y[5, i] = x[i] * T.uint32(0x85EBCA6B) >> 16
