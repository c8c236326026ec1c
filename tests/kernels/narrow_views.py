"""Tiles that are written through views with narrower types."""

# case halves: space=shared,fragment
# case several_widths:
# case operand:
# case own_array:
import wavetile.language as T


@T.jit
def halves(x, h, space):
    x: T.Tensor((7, 33), T.float32)
    h: T.Tensor((7, 66), T.float16)
    y, z = T.empty((7, 33), T.float32), T.empty((7, 66), T.float16)
    bits = T.empty((7, 33), T.int32)
    with T.Kernel(1):
        wide = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}[space]((7, 33), T.float32)
        narrow = T.view(wide, (7, 66), T.float16)
        T.copy(x, wide)
        before = wide + 1
        T.copy(h[:, 3:60], narrow[:, 3:60])
        y[:, :] = before
        T.copy(narrow, z)
        T.copy(T.view(wide, (7, 33), T.int32), bits)
    return y, z, bits


@T.jit
def several_widths(x):
    x: T.Tensor((64,), T.int32)
    y = T.empty((64,), T.int64)
    with T.Kernel(1, threads=64):
        s = T.alloc_shared((64,), T.int64)
        words, octets = T.view(s, (128,), T.int32), T.view(s, (8, 64), T.int8)
        t = T.get_thread_binding()
        T.fill(s, -1)
        words[2 * t + t % 2] = x[t]
        octets[3, 63 - t] = t
        y[t] = s[63 - t]
    return y


@T.jit
def operand(a, b):
    """A GEMM and a reduction use a tile that was filled byte by byte."""
    a: T.Tensor((32, 32), T.float16)
    b: T.Tensor((32, 48), T.float16)
    c, most = T.empty((32, 48), T.float32), T.empty((32,), T.float16)
    with T.Kernel(1):
        staged, xs = T.alloc_shared((32, 32), T.float16), T.alloc_shared((32, 32), T.float16)
        ws, acc = T.alloc_shared((32, 48), T.float16), T.alloc_fragment((32, 48), T.float32)
        T.copy(a, staged)
        T.copy(b, ws)
        T.copy(T.view(staged, (32, 64), T.uint8), T.view(xs, (32, 64), T.uint8))
        T.gemm(xs, ws, acc, clear_accum=True)
        T.reduce_max(ws, xs[0, :], dim=1)
        T.copy(acc, c)
        T.copy(xs[0, :], most)
    return c, most


@T.jit
def own_array(x):
    x: T.Tensor((64,), T.int32)
    y = T.empty((64, 2), T.int32)
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        own = T.alloc_local((2,), T.int32)
        own[0] = x[t]
        own[1] = t
        y[t, 0] = own[0]
        T.view(own, (4,), T.int16)[t % 4] = 9
        y[t, 1] = own[0] + own[1]
    return y
