"""Dense matrix products."""

import math

import wavetile.language as T
from wavetile.kernels.activations import activate, check_activation
from wavetile.kernels.tiling import (
    UNITS,
    WAVE,
    bounded,
    digits,
    fit,
    is_float,
    known,
    product_depth,
    product_tile,
    put,
    space,
    splits_for,
    stages_for,
    wide_type,
)

TILES = {
    "block_m": [64, 128, 256],
    "block_n": [64, 128, 256],
    "block_k": [32, 64],
    "threads": [4 * WAVE, 8 * WAVE],
}
# With `split_k=1` there is always a choice that needs no scratch memory.
SPLITS = space(**TILES) + space(block_m=[32, 64, 128], split_k=[2, 4, 8])[1:] + [{"split_k": 1}]


def total_type(dtype):
    assert dtype == T.int8 or is_float(dtype), f"a product takes floats or int8, and not {dtype}"
    return T.int32 if dtype == T.int8 else wide_type(dtype)


def result_type(dtype):
    return total_type(dtype) if dtype == T.int8 else T.bfloat16 if T.dtype(dtype).bits <= 8 else dtype


def multiply(load_a, load_b, iterations, tile, dtype, stages, transposed=(False, True)):
    """Sums the products of a loop's tiles. `load_a(k, shared)` fills the tile of iteration `k`."""
    m, n, depth = tile
    a_tile = T.alloc_shared((depth, m) if transposed[0] else (m, depth), dtype)
    b_tile = T.alloc_shared((n, depth) if transposed[1] else (depth, n), dtype)
    acc = T.alloc_fragment((m, n), total_type(dtype))
    T.clear(acc)
    for k in T.Pipelined(
        iterations, num_stages=stages or stages_for((m + n) * depth * T.dtype(dtype).bits // 8)
    ):
        load_a(k, a_tile)
        load_b(k, b_tile)
        T.gemm(a_tile, b_tile, acc, transpose_A=transposed[0], transpose_B=transposed[1])
    return acc


def along(tensor, batch, start, first, depth, depth_first):
    """Loads a matrix's tiles along K, from the tile `first` on."""

    def load(k, tile):
        at = ((first + k) * depth, start) if depth_first else (start, (first + k) * depth)
        T.copy(tensor[(*batch, *at)], tile)

    return load


def finished(value, i, j, bias, residual, activation):
    value = activate(activation, value if bias is None else value + bias[j])
    return value if residual is None else value + residual[i, j]


def sum_parts(parts, c, finish=None):
    """Adds up a split sum, always in the same order."""
    count, M, N = parts.shape
    columns = fit(N, 1024)
    rows = 1024 // columns
    with T.Kernel(T.ceildiv(M, rows), T.ceildiv(N, columns), threads=256) as (bx, by):
        for i, j in T.Parallel(rows, columns):
            at = (bx * rows + i, by * columns + j)
            total = sum([parts[(part, *at)] for part in range(count)])
            put(c, finish(total, *at) if finish else total, *at)


def deliver(acc, c, batch, top, left, finish=None):
    """Stores a tile of sums in a tensor, or hands it to an epilogue. `finish(sum, row, column)` is first."""
    # Integer sums cannot hold what `finish` makes of them.
    is_copied = isinstance(c, T.Tensor) and not (finish and acc.dtype == T.int32)
    if finish or not is_copied:
        for i, j in T.Parallel(*acc.shape):
            value = finish(acc[i, j], top + i, left + j) if finish else acc[i, j]
            if is_copied:
                acc[i, j] = value
            else:
                put(c, value, *batch, top + i, left + j)
    if is_copied:
        T.copy(acc, c[(*batch, top, left)])


def product(
    a, b, c, transposed, finish=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None, split_k=None, at_edges=None,
):  # fmt: skip
    """Launches `c = a @ b`, for each index of any leading axes.

    Where an operand has fewer such indices than the other, each serves a run of the other's.
    `at_edges` takes the place of an epilogue `c` in the tiles that reach past the result.
    """
    M, K = reversed(a.shape[-2:]) if transposed[0] else a.shape[-2:]
    N, dtype = b.shape[-2 if transposed[1] else -1], a.dtype
    sizes = [max(x, y) if isinstance(x, int) else x for x, y in zip(a.shape[:-2], b.shape[:-2])]
    copies = known(math.prod(sizes), 16) if sizes else split_k or 1
    depth = block_k or product_depth(K, dtype)
    m, n, threads = product_tile(
        M, N, copies, block_m, block_n, threads, None if sizes or split_k else K // depth
    )
    tiles = T.ceildiv(known(M, 4096), m) * T.ceildiv(N, n)
    splits = 1 if sizes else split_k or splits_for(tiles, K // depth)
    iterations = T.ceildiv(K, depth * splits)
    parts = T.empty((splits, M, N), total_type(dtype)) if splits > 1 else None
    with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), splits * math.prod(sizes), threads=threads) as (
        bx,
        by,
        bz,
    ):
        batch, part = (digits(bz, *sizes[1:]), 0) if sizes else ([], bz)

        def own(operand):
            places = zip(batch, sizes, operand.shape)
            return [at // (size // has) if isinstance(has, int) else at for at, size, has in places]

        load_a = along(a, own(a), by * m, part * iterations, depth, transposed[0])
        load_b = along(b, own(b), bx * n, part * iterations, depth, not transposed[1])
        acc = multiply(load_a, load_b, iterations, (m, n, depth), dtype, stages, transposed)
        if splits > 1:
            T.copy(acc, parts[part, by * m, bx * n])
        elif at_edges is not None and ((by + 1) * m > M) | ((bx + 1) * n > N):
            deliver(acc, at_edges, batch, by * m, bx * n, finish)
        else:
            deliver(acc, c, batch, by * m, bx * n, finish)
    if splits > 1:
        sum_parts(parts, at_edges or c, finish)


@T.autotune(configs=SPLITS)
@T.jit
def gemm(
    a, b, bias=None, residual=None, transpose_a=False, transpose_b=False, activation=None,
    dtype=T.float16, out_dtype=None, epilogue=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None, split_k=None,
):  # fmt: skip
    """`activation(a @ b + bias) + residual`."""
    M, (N, K) = T.dynamic("M"), T.const("N, K")
    out_dtype = out_dtype or result_type(dtype)
    a: T.Tensor((K, M) if transpose_a else (M, K), dtype)
    b: T.Tensor((N, K) if transpose_b else (K, N), dtype)
    if bias is not None:
        bias: T.Tensor((N,), out_dtype)
    if residual is not None:
        residual: T.Tensor((M, N), out_dtype)
    c = None if epilogue else T.empty((M, N), out_dtype)
    check_activation(activation, c)

    def finish(value, i, j):
        return finished(value, i, j, bias, residual, activation)

    is_plain = bias is None and residual is None and not activation
    tiling = block_m, block_n, block_k, threads, stages, split_k
    at_edges = bounded(epilogue, M, N)
    product(a, b, epilogue or c, (transpose_a, transpose_b), None if is_plain else finish, *tiling, at_edges)
    return c


@T.autotune(configs=space(**TILES))
@T.jit
def batched_gemm(
    a, b, transpose_a=False, transpose_b=False, dtype=T.float16, out_dtype=None, epilogue=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None,
):  # fmt: skip
    """`a[i] @ b[i]` for each `i`."""
    (B, M), (N, K) = T.dynamic("B, M"), T.const("N, K")
    a: T.Tensor((B, K, M) if transpose_a else (B, M, K), dtype)
    b: T.Tensor((B, N, K) if transpose_b else (B, K, N), dtype)
    c = None if epilogue else T.empty((B, M, N), out_dtype or result_type(dtype))
    tiling, at_edges = (block_m, block_n, block_k, threads, stages, None), bounded(epilogue, B, M, N)
    product(a, b, epilogue or c, (transpose_a, transpose_b), None, *tiling, at_edges)
    return c


@T.autotune(configs=space(block_n=[2, 4, 8, 16], lanes=[32, 64, 128], threads=[128, 256]))
@T.jit
def gemv(
    x, w, bias=None, residual=None, gate=None, norm_weight=None, activation=None, epsilon=1e-6,
    dtype=T.float16, out_dtype=None, block_n=None, lanes=None, threads=256,
):  # fmt: skip
    """`activation(x @ w.T + bias) + residual` for a few rows of `x`, at the speed of memory.

    With `gate`, it is `activation(x @ gate.T) * (x @ w.T + bias) + residual`. With `norm_weight`, `x` first
    goes through an RMS norm.
    """
    M, N, K = T.const("M, N, K")
    out_dtype, summed = out_dtype or result_type(dtype), total_type(dtype)
    assert norm_weight is None or summed != T.int32, "`norm_weight` needs floats"
    x: T.Tensor((M, K), dtype)
    w: T.Tensor((N, K), dtype)
    if bias is not None:
        bias: T.Tensor((N,), out_dtype)
    if residual is not None:
        residual: T.Tensor((M, N), out_dtype)
    if gate is not None:
        gate: T.Tensor((N, K), dtype)
    if norm_weight is not None:
        norm_weight: T.Tensor((K,), dtype)
    assert 1 <= M <= 8, f"`gemv` takes 1 to 8 rows, and `x` has {M}; `gemm` takes any number"
    y = T.empty((M, N), out_dtype)
    check_activation(activation, y)
    # Each of a row's lanes reads 16 bytes at a time, and keeps one sum.
    width = 128 // T.dtype(dtype).bits
    lanes = lanes or fit(T.ceildiv(K, 2 * width), threads, 8)
    n = block_n or max(1, threads // lanes) * (2 if N * lanes >= 8 * UNITS * threads else 1)
    matrices = [w] if gate is None else [w, gate]
    iterations = T.ceildiv(K, lanes * width)
    # Several iterations' loads are in flight at once.
    unrolled = [count for count in (4, 3, 2, 1) if iterations % count == 0][0]
    with T.Kernel(T.ceildiv(N, n), threads=threads) as block:
        count = len(matrices) + (norm_weight is not None)
        sums = [[T.alloc_fragment((n, lanes), summed) for _ in range(count)] for _ in range(M)]
        weights = [T.alloc_fragment((n, lanes, width), dtype) for _ in matrices]
        terms = [T.alloc_fragment((n, lanes, width), summed) for _ in range(count)]
        for tile in [tile for tiles in sums for tile in tiles]:
            T.clear(tile)
        for iteration in T.serial(iterations // unrolled):
            for step in T.unroll(unrolled):
                first = (iteration * unrolled + step) * lanes * width
                for tile, matrix in zip(weights, matrices):
                    for i, j, e in T.Parallel(n, lanes, width):
                        tile[i, j, e] = matrix[block * n + i, first + j * width + e]
                for row, tiles in zip(range(M), sums):
                    for i, j, e in T.Parallel(n, lanes, width):
                        k = first + j * width + e
                        value = T.cast(x[row, k], summed)
                        if norm_weight is not None:
                            terms[-1][i, j, e] = value * value
                        scaled = value if norm_weight is None else value * norm_weight[k]
                        for term, tile in zip(terms, weights):
                            term[i, j, e] = scaled * tile[i, j, e]
                    for term, tile in zip(terms, tiles):
                        T.reduce_sum(term, tile, dim=2, clear=False)
        for row, tiles in zip(range(M), sums):
            totals = [T.alloc_fragment((n,), summed) for _ in tiles]
            for tile, total in zip(tiles, totals):
                T.reduce_sum(tile, total, dim=1)
            for i in T.Parallel(n):
                column = block * n + i
                scale = 1 if norm_weight is None else T.rsqrt(totals[-1][i] * (1 / K) + epsilon)
                if gate is None:
                    y[row, column] = finished(totals[0][i] * scale, row, column, bias, residual, activation)
                else:
                    value = finished(totals[0][i] * scale, row, column, bias, None, None)
                    value = value * activate(activation, totals[1][i] * scale)
                    y[row, column] = finished(value, row, column, None, residual, None)
    return y
