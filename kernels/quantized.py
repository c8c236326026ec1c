"""Matrix products of narrow types with scales. Each computes `a @ b.T`."""

import wavetile.language as T
from wavetile.kernels.matmul import product, sum_parts
from wavetile.kernels.pointwise import for_each
from wavetile.kernels.tiling import (
    RDNA,
    SCALES,
    WARPGROUPS,
    WAVE,
    check_single,
    fit,
    is_float,
    known,
    product_tile,
    space,
    splits_for,
    stages_for,
)

# With more rows than this, widening an operand once costs less than doing it for each tile of rows.
FEW_ROWS = 512


def widened(rows, K, dtype, element):
    wide = T.empty((rows, K), dtype)

    def body(i, j):
        wide[i, j] = element(i, j)

    for_each(rows, K, 256, 16, body)
    return wide


@T.autotune(configs=space(block_m=[32, 64, 128], threads=[4 * WAVE, 8 * WAVE], stages=[2, 4]))
@T.jit
def gemm_fp8(
    a,
    b,
    a_scale,
    b_scale,
    group=128,
    dtype=None,
    out_dtype=T.bfloat16,
    block_m=None,
    threads=None,
    stages=None,
):
    """`a` has a scale for each `group` elements of a row, and `b` one for each square of that side."""
    M, (N, K) = T.dynamic("M"), T.const("N, K")
    dtype = dtype or T.determine_fp8_type()
    a: T.Tensor((M, K), dtype)
    b: T.Tensor((N, K), dtype)
    a_scale: T.Tensor((M, T.ceildiv(K, group)), T.float32)
    b_scale: T.Tensor((T.ceildiv(N, group), T.ceildiv(K, group)), T.float32)
    check_single(dtype)
    c = T.empty((M, N), out_dtype)
    m = block_m or fit(M, 64 if RDNA else 128, 64 if WARPGROUPS else 16)
    threads = threads or WAVE * (8 if RDNA or m >= 128 else 4)
    # Each group's sum is short enough for Hopper's instruction, and is added up here in full precision.
    is_short = WARPGROUPS and group in (32, 64, 128) and T.dtype(out_dtype).bits <= 16
    way = "wgmma_fp8_fast" if is_short and m % (threads // 2) == 0 and dtype == T.float8_e4m3fn else None
    with T.Kernel(T.ceildiv(N, group), T.ceildiv(M, m), threads=threads) as (bx, by):
        a_tile, b_tile = T.alloc_shared((m, group), dtype), T.alloc_shared((group, group), dtype)
        part, acc = T.alloc_fragment((m, group), T.float32), T.zeros((m, group))
        for k in T.Pipelined(T.ceildiv(K, group), num_stages=stages or stages_for((m + group) * group)):
            T.copy(a[by * m, k * group], a_tile)
            T.copy(b[bx * group, k * group], b_tile)
            of_a, of_b = a_scale[by * m : (by + 1) * m, k].copy(), b_scale[bx, k]
            T.gemm(a_tile, b_tile, part, transpose_B=True, clear_accum=True, dispatch=way)
            acc += part * (of_a * of_b)[:, None]
        T.copy(acc, c[by * m, bx * group])
    return c


def scaled(x, exponents):
    """An operand times its scales, in `bfloat16`, which holds each product exactly."""

    def element(i, j):
        # The least scale and NaN each need the mantissa's first bit.
        exponent = T.uint32(exponents[i, j // 32])
        bits = exponent << 23 | T.uint32((exponent == 0) | (exponent == 255)) << 22
        return T.float32(x[i, j]) * T.reinterpret(bits, T.float32)

    return widened(*x.shape, T.bfloat16, element)


@T.autotune(configs=space(block_m=[64, 128, 256], block_n=[64, 128, 256], block_k=[128, 256], widen=[False]))
@T.jit
def gemm_mxfp4(
    a, b, a_scale, b_scale, dtype=T.float4_e2m1fn, out_dtype=T.bfloat16,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None, widen=None,
    a_scale_dtype=T.uint8, b_scale_dtype=T.uint8,
):  # fmt: skip
    """Each 32 elements of a row have a scale, a byte `e` that stands for 2 ** (e - 127). `a` may be 8-bit."""
    M, (N, K) = T.dynamic("M"), T.const("N, K")
    a: T.Tensor((M, K), dtype)
    b: T.Tensor((N, K), T.float4_e2m1fn)
    a_scale: T.Tensor((M, K // 32), a_scale_dtype)
    b_scale: T.Tensor((N, K // 32), b_scale_dtype)
    for own in (a_scale_dtype, b_scale_dtype):
        assert T.dtype(own) in (T.uint8, T.float8_e8m0fnu), (
            f"a scale is uint8 or float8_e8m0fnu, and not {own}"
        )
    a_scale, b_scale = a_scale.view(T.uint8), b_scale.view(T.uint8)
    assert K % 32 == 0, f"K must be a multiple of 32, and is {K}"
    assert is_float(dtype) and T.dtype(dtype).bits <= 8, (
        f"`a` must hold floats of 4 or 8 bits, and holds {dtype}"
    )
    c = T.empty((M, N), out_dtype)
    if not SCALES and known(M, 4096) > FEW_ROWS if widen is None else widen:
        tiling = block_m, block_n, block_k, threads, stages
        product(scaled(a, a_scale), scaled(b, b_scale), c, (False, True), None, *tiling)
        return c
    # Elsewhere each tile is widened, which takes registers.
    most = None if SCALES else 64
    m, n, threads = product_tile(M, N, 1, block_m or most and fit(M, most), block_n or most and 128, threads)
    depth = block_k or (256 if SCALES else 64)
    with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=threads) as (bx, by):
        a_tile, b_tile = T.alloc_shared((m, depth), dtype), T.alloc_shared((n, depth), T.float4_e2m1fn)
        of_a, of_b = T.alloc_shared((m, depth // 32), T.uint8), T.alloc_shared((n, depth // 32), T.uint8)
        acc = T.alloc_fragment((m, n), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, depth), num_stages=stages or stages_for((m + n) * depth * 2)):
            T.copy(a[by * m, k * depth], a_tile)
            T.copy(b[bx * n, k * depth], b_tile)
            T.copy(a_scale[by * m, k * (depth // 32)], of_a)
            T.copy(b_scale[bx * n, k * (depth // 32)], of_b)
            T.gemm(a_tile, b_tile, acc, transpose_B=True, scale_A=of_a, scale_B=of_b)
        T.copy(acc, c[by * m, bx * n])
    return c


@T.autotune(configs=space(block_m=[16, 32, 64, 128], block_n=[64, 128], split_k=[1, 2, 4, 8], widen=[False]))
@T.jit
def gemm_int4(
    a, b, scales, zeros=None, group=128, dtype=T.float16,
    block_m=None, block_n=None, threads=None, stages=None, split_k=None, widen=None,
):  # fmt: skip
    """Each byte of `b` holds two weights, the first in its low bits. A weight is `(nibble - zero) * scale`.

    Each `group` weights of a row have a scale and a zero, which is 8 if there are no `zeros`.
    """
    M, (N, K) = T.dynamic("M"), T.const("N, K")
    a: T.Tensor((M, K), dtype)
    b: T.Tensor((N, K // 2), T.uint8)
    scales: T.Tensor((N, T.ceildiv(K, group)), dtype)
    if zeros is not None:
        zeros: T.Tensor((N, T.ceildiv(K, group)), dtype)
    assert K % 2 == 0, f"two weights share a byte, so K must be even, and is {K}"
    assert group % 32 == 0, f"`group` must be a multiple of 32, and is {group}"
    assert dtype in (T.float16, T.bfloat16), f"`a` must hold float16 or bfloat16, and holds {dtype}"
    c = T.empty((M, N), dtype)
    # A nibble in the low bits of this number's mantissa is added to it, which saves a conversion.
    base, base_bits = (1024, 0x6400) if dtype == T.float16 else (128, 0x4300)

    def weight(byte, j, scale, zero):
        number = T.reinterpret(T.uint16((byte >> (j % 2 * 4)) & 15) | base_bits, dtype)
        return (
            number - T.cast(base + 8, dtype) if zero is None else number - T.cast(base, dtype) - zero
        ) * scale

    def element(i, j):
        return weight(b[i, j // 2], j, scales[i, j // group], None if zeros is None else zeros[i, j // group])

    if known(M, 4096) > FEW_ROWS if widen is None else widen:
        tiling = block_m, block_n, None, threads, stages, split_k
        product(a, widened(N, K, dtype, element), c, (False, True), None, *tiling)
        return c
    m = block_m or fit(M, 128)
    n = block_n or (128 if m == 128 else 64)
    depth = [depth for depth in (128 if m <= 32 else 64, 64, 32) if group % depth == 0][0]
    splits = split_k or splits_for(T.ceildiv(known(M, 4096), m) * T.ceildiv(N, n) // 2, K // depth)
    iterations = T.ceildiv(K, depth * splits)
    out = T.empty((splits, M, N), T.float32) if splits > 1 else c.reshape(1, M, N)
    threads = threads or WAVE * (8 if n >= 128 and WAVE == 32 else 4)
    with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), splits, threads=threads) as (bx, by, part):
        a_tile, packed = T.alloc_shared((m, depth), dtype), T.alloc_shared((n, depth // 2), T.uint8)
        weights = T.alloc_fragment((n, depth), dtype)
        scale, zero = T.alloc_fragment((n,), dtype), T.alloc_fragment((n,), dtype)
        # The product is transposed, since only its left operand can come from registers on every target.
        acc = T.alloc_fragment((n, m), T.float32)
        T.clear(acc)
        for iteration in T.Pipelined(iterations, num_stages=stages or stages_for((m + n) * depth * 2)):
            k = (part * iterations + iteration) * depth
            T.copy(a[by * m, k], a_tile)
            T.copy(b[bx * n, k // 2], packed)
            for i in T.Parallel(n):
                scale[i] = scales[bx * n + i, k // group]
            if zeros is not None:
                for i in T.Parallel(n):
                    zero[i] = zeros[bx * n + i, k // group]
            for i, j in T.Parallel(n, depth):
                weights[i, j] = weight(packed[i, j // 2], j, scale[i], None if zeros is None else zero[i])
            T.gemm(weights, a_tile, acc, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
        for i, j in T.Parallel(n, m):
            out[part, by * m + j, bx * n + i] = acc[i, j]
    if splits > 1:
        sum_parts(out, c)
    return c
