# `T.rocm` and `wavetile.rocm`. With `plain`, each function says what it should give, in the upper level.
import wavetile.language as T
from wavetile import rocm


@T.jit
def product(a, b, plain=False):
    M, N, K = T.const("M, N, K")
    a: T.Tensor((M, K), T.float16)
    b: T.Tensor((N, K), T.float16)
    c = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(M, 64), T.ceildiv(N, 64), threads=256) as (y, x):
        left, right = [rocm.operand_tile((3, 64, 64), T.float16) for _ in range(2)]
        acc = T.alloc_fragment((64, 64), T.float32)
        T.clear(acc)
        if not plain:
            for k in T.unroll(2):
                rocm.fetch(a, y * 64, k * 64, left, k, 4)
                rocm.fetch(b, x * 64, k * 64, right, k, 4)
        for k in T.serial(K // 64):
            if plain:
                T.copy(a[y * 64, k * 64], left[k % 3, :, :])
                T.copy(b[x * 64, k * 64], right[k % 3, :, :])
            else:
                rocm.landed(4)
                # Past the end, the last tile is fetched again, so that the count of what is pending holds.
                ahead = T.min(k + 2, K // 64 - 1) * 64
                rocm.fetch(a, y * 64, ahead, left, (k + 2) % 3, 4)
                rocm.fetch(b, x * 64, ahead, right, (k + 2) % 3, 4)
            T.gemm(left[k % 3, :, :], right[k % 3, :, :], acc, transpose_B=True)
        if not plain:
            rocm.landed(0)
        T.copy(acc, c[y * 64, x * 64])
    return c


@T.jit
def lanes(x: T.Tensor((128,), T.int32), plain=False):
    y = T.empty((6, 128), T.int32)
    with T.Kernel(1, threads=128):
        t, size = T.get_thread_binding(), T.wave_size()
        first = t - t % size
        y[0, t] = x[first + 5] if plain else T.rocm.readlane(x[t], 5)
        y[1, t] = x[t ^ 6] if plain else T.rocm.ds_swizzle(x[t], 6 << 10 | 0x1F)
        y[2, t] = x[first + t * 3 % 32] if plain else T.rocm.ds_bpermute(t * 3 % 32 * 4, x[t])
        y[3, t] = (x[t - 2] if t % 16 >= 2 else -1) if plain else T.rocm.dpp(-1, x[t], 0x112, 15, 15)
        if plain:
            y[4, t], y[5, t] = x[t ^ 16], x[t ^ 15]
        elif size == 32:
            y[4, t] = T.rocm.permlanex16(0, x[t], 0x76543210, 0xFEDCBA98)
            y[5, t] = T.rocm.permlane16(0, x[t], 0x89ABCDEF, 0x01234567)
        else:
            y[5, t] = T.rocm.dpp(0, x[t], 0x140, 15, 15)
            if T.target().architecture == "gfx950":
                even, odd = T.rocm.permlane16_swap(x[t], x[t])
                y[4, t] = even if t & 16 else odd
            else:
                y[4, t] = T.rocm.ds_swizzle(x[t], 16 << 10 | 0x1F)
    return y


@T.jit
def buffers(x: T.Tensor((2, 200), T.uint32), y: T.Tensor((256,), T.uint32), plain=False):
    """The range of a buffer masks both a load and a store."""
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        if plain:
            for j in T.serial(4):
                if t * 4 + j < 240:
                    y[t * 4 + j] = x[1, t * 4 + j]
        else:
            words = T.rocm.buffer_load_b128(x[1, 0], 200 * 4, t * 16)
            T.rocm.buffer_store_b128(y[0], 240 * 4, t * 16, words)


@T.jit
def transposed(x: T.Tensor((16, 16), T.float16), plain=False):
    y = T.empty((64, 4), T.float16)
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        s = T.alloc_shared((16, 16), T.float16)
        T.copy(x, s)
        if plain:
            y[t, :] = [s[t // 16 * 4 + j, t % 16] for j in range(4)]
        else:
            y[t, :] = T.rocm.ds_read_tr.float16(s[t // 4, t % 4 * 4])
    return y


@T.jit
def rounded(x: T.Tensor((6 << 16,), T.float32), one: T.float32):
    y = T.empty(x.shape, T.bfloat16)
    with T.Kernel(6 << 4) as b:
        for i in T.Parallel(1 << 12):
            y[(b << 12) + i] = x[(b << 12) + i] * one
    return y
