"""The source of the golden IR and the golden bundle. It has every construct of each."""

import wavetile.language as T

TYPES = """bool int4 uint4 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float4_e2m1fn float8_e4m3fn
float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float16 bfloat16 float32 float64""".split()


@T.jit
def tiles(x, w, shift: T.int32):
    M = T.dynamic("M")
    x: T.Tensor((M, 64), T.float16)
    w: T.Tensor((64, 64), T.float16)
    y = T.empty((T.max(M, 1), 64), T.float32)
    T.assume(shift % 2 == 0)
    with T.Kernel(T.ceildiv(M, 64), threads=128) as b:
        T.annotate_min_blocks_per_sm(2)
        acc, top = T.alloc_fragment((64, 64)), T.alloc_fragment((64,))
        T.fill(acc, shift)
        for policy in [T.GemmWarpPolicy.Square, T.GemmWarpPolicy.FullRow, T.GemmWarpPolicy.FullCol]:
            xs, ws = T.alloc_shared((64, 32), T.float16), T.alloc_shared((32, 64), T.float16)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(x[b * 64, k * 32], xs)
                T.copy(w[k * 32, 0], ws)
                T.gemm(xs, ws, acc, policy=policy)
        T.reduce_absmax(acc, top, dim=1, dispatch="butterfly")
        T.reduce_min(acc, top, dim=1, clear=False)
        T.cumsum(acc, dim=1, reverse=True)
        for i, j in T.Parallel(64, 64):
            y[b * 64 + i, j] = acc[i, j] - top[i]
    return y


@T.jit
def threads(x: T.StridedTensor((64,), (T.dynamic("step"),), T.float32), by: T.float32):
    y = T.empty((64,), T.int32)
    with T.Kernel(1, threads=64):
        t, n, own = T.get_thread_binding(), T.alloc_var(T.int32), T.alloc_local((1,), T.float32)
        v = T.abs(x[t]) % 3 + by
        own[0] = 0
        for f in [T.floor, T.ceil, T.trunc, T.round, T.sqrt, T.rsqrt, T.reciprocal, T.exp2, T.exp, T.log2]:
            own[0] += f(v)
        for f in [T.log, T.tanh, T.sigmoid, T.erf, T.sin, T.cos]:
            own[0] -= f(-v * -1) / 2
        while n < t:
            n += 3
            if n % 2 != 0:
                continue
            if n >= 40:
                break
        for dtype in TYPES:
            n += T.cast(T.cast(t % 2, dtype), T.int32)
        for k in T.unroll(t % 3):
            n = (n << 1 | k) ^ (~t & 7) >> 1
        for k in T.serial(t % 2):
            n -= k
            by = by + 1  # This is for the warning that it gets.
        T.sync_threads()
        bits = T.reinterpret(v, T.int32) // 4096
        y[t] = T.shfl_xor(n, 1) + T.if_then_else(t == 3, bits, T.min(T.cast(own[0], T.int32), T.max(t, 20)))
        T.atomic_add(y[t], T.atomic_max(y[t], 9, return_prev=True))
        assert v > 0, f"it is {v:.2f}"
    return y


@T.jit
def placed(x: T.Tensor((2, 64), T.float32), a: T.Tensor((32, 128), T.uint8)):
    y, z = T.empty((2, 1)), T.empty((32, 32))
    with T.Kernel(1, threads=128):
        s = T.Pool().alloc((2, 64), T.float32, layout="[2@addr, 64@addr] xor(6>2)")
        T.copy(x, s)
        with T.scope(64) as w:
            f, top = (
                T.alloc_fragment((64,), layout="[32@thread 2@reg] replicas(2:32@thread)"),
                T.alloc_shared((1,)),
            )
            T.copy(s[w, :], f)
            T.reduce_max(f, top)
            y[w, 0] = top[0]
        eights, scales = T.alloc_shared((32, 128), T.float8_e4m3fn), T.alloc_shared((32, 4), T.uint8)
        acc = T.alloc_fragment((32, 32))
        T.copy(a, eights)
        T.fill(scales, 128)
        T.gemm(eights, eights, acc, transpose_B=True, scale_A=scales, scale_B=scales, clear_accum=True)
        T.copy(acc, z)
    return y, z


@T.program
def portable(x, a: T.Tensor((32, 128), T.uint8), weights: T.Params):
    M = T.dynamic("M")
    x: T.Tensor((M, 64), T.float16)
    T.assume(M >= 64)
    assert "bias" not in weights
    y = tiles(x, weights["w"].astype(T.float16), T.min(M, 70) - M % 3 * 4)
    T.io.store(y, "kept")
    top, z = placed(y[:2], a)
    return threads(y[:64, 5], weights.config["step"]["size"]), top, z


@T.jit
def by_hand(x: T.Tensor((64,), T.int32), address: T.ptr):
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        T.rocm.s_setprio(1)
        word = T.rocm.buffer_load_b32(x[0], 256, 4 * t)
        T.rocm.wait_lds(0)
        T.make_tensor(address, (64,), T.uint32)[t] = T.rocm.v_perm(word, 0, 0x07060504)
