# Kernels in which LLVM 22 alone would meet an erratum of AMD's hardware. docs/errata.md has each.
# targets: all
# case stores:
# case outer_product:
# case two_depths:
# case crossed:
# case halves:
# case neighbours: | n=3
# case skipped_steps:
import wavetile.language as T


@T.jit
def stores(a, b):
    """16-byte stores with an SGPR offset, whose registers are at once used again."""
    a: T.Tensor((128, 32), T.float16)
    b: T.Tensor((128, 32), T.float16)
    c = T.empty((128, 4096), T.bfloat16)
    with T.Kernel(1, threads=64):
        left, right = T.alloc_shared((128, 32), T.float16), T.alloc_shared((128, 32), T.float16)
        acc = T.alloc_fragment((128, 128), T.float32)
        T.copy(a, left)
        T.copy(b, right)
        T.gemm(left, right, acc, transpose_B=True, clear_accum=True)
        T.copy(acc, c[0, 0])
    return c


@T.jit
def outer_product(a, b):
    """Packed FMAs that take one factor from the high half of a pair, and dual-issue pairs of them."""
    a: T.Tensor((64, 8, 8), T.float32)
    b: T.Tensor((64, 8, 8), T.float32)
    c = T.empty((64, 8, 8), T.float32)
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        left, right = T.alloc_local((8,), T.float32), T.alloc_local((8,), T.float32)
        acc = T.alloc_local((8, 8), T.float32)
        T.clear(acc)
        for k in T.serial(8):
            for i in T.vectorized(8):
                left[i] = a[t, k, i]
                right[i] = b[t, k, i]
            for i in T.unroll(8):
                for j in T.vectorized(8):
                    acc[i, j] += right[j] * left[i]
        for i in T.unroll(8):
            for j in T.vectorized(8):
                c[t, i, j] = acc[i, j]
    return c


@T.jit
def two_depths(a, b):
    """On gfx950, two kinds of MFMA on one accumulator."""
    a: T.Tensor((16, 80), T.float16)
    b: T.Tensor((16, 80), T.float16)
    c = T.empty((16, 16), T.float32)
    with T.Kernel(1, threads=64):
        acc = T.alloc_fragment((16, 16), T.float32)
        T.clear(acc)
        tiles = [[T.alloc_shared((16, depth), T.float16) for _ in range(2)] for depth in (64, 16)]
        for start, (left, right) in zip((0, 64), tiles, strict=True):
            T.copy(a[0, start], left)
            T.copy(b[0, start], right)
        for left, right in tiles:
            T.gemm(left, right, acc, transpose_B=True)
        T.copy(acc, c)
    return c


@T.jit
def crossed(x):
    """Each half of a packed FMA reads the register that the other writes."""
    x: T.Tensor((64, 6), T.float32)
    y = T.empty((64, 2), T.float32)
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        own = T.alloc_local((6,), T.float32)
        for i in T.vectorized(6):
            own[i] = x[t, i]
        for i in T.vectorized(2):
            y[t, i] = own[2 + i] * own[4 + i] + own[1 - i]
    return y


@T.jit
def halves(a, b):
    """Two FMAs on the halves of two words, which LLVM would make a dot product."""
    a: T.Tensor((64, 2), T.float16)
    b: T.Tensor((64, 2), T.float16)
    y = T.empty((64,), T.float32)
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        left, right = T.alloc_local((2,), T.float16), T.alloc_local((2,), T.float16)
        for i in T.vectorized(2):
            left[i] = a[t, i]
            right[i] = b[t, i]
        products = [T.cast(left[i], T.float32) * T.cast(right[i], T.float32) for i in range(2)]
        y[t] = products[0] + (products[1] + T.cast(t, T.float32))
    return y


@T.jit
def neighbours(x, n: T.int32):
    """A barrier at the top of a loop, which must wait for the previous iteration's stores."""
    x: T.Tensor((64, 128), T.int32)
    with T.Kernel(1, threads=128):
        t = T.get_thread_binding()
        for k in T.serial(n):
            x[k + 1, t] = x[k, 127 - t] + 1


@T.jit
def skipped_steps(a, marks, y):
    """A comparison of one float decides both a branch and, through SCC, the range of a load."""
    a: T.Tensor((64, 256), T.int8)
    marks: T.Tensor((8,), T.float16)
    y: T.Tensor((2, 32, 32), T.int32)
    with T.Kernel(1, threads=128), T.scope(64) as group:
        tile, total = T.alloc_shared((32, 32), T.int8), T.alloc_fragment((32, 32), T.int32)
        T.clear(total)
        for k in T.Pipelined(8, num_stages=3):
            if marks[k] > 0:
                T.copy(a[group * 32, k * 32], tile)
                if marks[k] > 0:
                    T.gemm(tile, tile, total, transpose_B=True)
        T.copy(total, y[group, :, :])
