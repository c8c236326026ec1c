"""Functions whose every output needs only a few inputs."""

import wavetile.language as T
from wavetile.kernels.activations import activate
from wavetile.kernels.tiling import check_indices, fit, is_under, known, space, wide_type

SPACE = space(threads=[128, 256, 512], each=[8, 16, 32])


def tile_of(M, N, elements):
    """Rows and columns for about this many elements. Where it can, a tile divides the rows evenly."""
    even = N & -N
    divides = even >= 64 and known(M, elements) * even >= elements
    columns = min(even, elements) if divides else fit(N, elements, 8)
    return max(1, elements // columns), columns


def for_each(M, N, threads, each, body, check=None):
    """Launches a kernel that calls `body(row, column)`, `each` times in a thread, and then `check(row)`."""
    rows, columns = tile_of(M, N, threads * each)
    across = T.ceildiv(N, columns)
    with T.Kernel(T.ceildiv(M, rows) * across, threads=threads) as block:
        for i, j in T.Parallel(rows, columns):
            body(block // across * rows + i, block % across * columns + j)
        if check is not None:
            for i in T.Parallel(rows):
                check(block // across * rows + i)


@T.autotune(configs=SPACE)
@T.jit
def swiglu(x, up=None, activation="silu", dtype=T.float16, threads=256, each=8):
    """`activation(x) * up`. Without `up`, the two are the halves of each row of `x`."""
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), dtype)
    if up is not None:
        up: T.Tensor((M, N), dtype)
    assert up is not None or N % 2 == 0, f"a row of {N} elements has no halves"
    width = N // 2 if up is None else N
    y = T.empty((M, width), dtype)

    def body(i, j):
        gate = activate(activation, T.cast(x[i, j], wide_type(dtype)))
        y[i, j] = gate * (x[i, width + j] if up is None else up[i, j])

    for_each(M, width, threads, each, body)
    return y


@T.autotune(configs=SPACE)
@T.jit
def embedding(table, ids, dtype=T.float16, id_dtype=T.int32, threads=256, each=8):
    """`table[ids]`. A negative id is padding, and gives zeros."""
    (M, V), N = T.dynamic("M, V"), T.const("N")
    table: T.Tensor((V, N), dtype)
    ids: T.Tensor((M,), id_dtype)
    y = T.empty((M, N), dtype)

    def body(i, j):
        y[i, j] = table[ids[i], j]

    def check(i):
        assert (i >= M) | is_under(ids[i], V), f"`ids[{i}]` is {ids[i]}, and the table has {V} rows"

    check_indices("ids", id_dtype)
    for_each(M, N, threads, each, body, check)
    return y


@T.autotune(configs=SPACE)
@T.jit
def batch_norm(
    x, mean, variance, weight, bias, activation=None, epsilon=1e-5, dtype=T.float16, threads=256, each=16
):
    """`activation((x - mean) / sqrt(variance + epsilon) * weight + bias)`, with the channels last."""
    M, C = T.dynamic("M"), T.const("C")
    x: T.Tensor((M, C), dtype)
    mean: T.Tensor((C,), T.float32)
    variance: T.Tensor((C,), T.float32)
    weight: T.Tensor((C,), T.float32)
    bias: T.Tensor((C,), T.float32)
    y = T.empty((M, C), dtype)
    # A thread's elements are in few columns, so that it loads their four numbers once.
    columns = tile_of(M, C, 8 * threads)[1]
    rows, across = max(1, threads * each // columns), T.ceildiv(C, columns)
    with T.Kernel(T.ceildiv(M, rows) * across, threads=threads) as block:
        top, left = block // across * rows, block % across * columns
        centre, scale, shift = [T.alloc_fragment((columns,), wide_type(dtype)) for _ in range(3)]
        for j in T.Parallel(columns):
            centre[j], shift[j] = mean[left + j], bias[left + j]
            scale[j] = T.rsqrt(T.cast(variance[left + j], scale.dtype) + epsilon) * weight[left + j]
        for i, j in T.Parallel(rows, columns):
            y[top + i, left + j] = activate(
                activation, (x[top + i, left + j] - centre[j]) * scale[j] + shift[j]
            )
    return y


@T.autotune(configs=SPACE)
@T.jit
def rotary(x, positions, cos, sin, interleaved=False, dtype=T.float16, threads=256, each=8):
    """Turns the first `R` pairs of each head by the angles of its token's position, and copies the rest.

    A pair is elements `j` and `j + R`, or with `interleaved`, `2 * j` and `2 * j + 1`.
    """
    (M, P), (H, D, R) = T.dynamic("M, P"), T.const("H, D, R")
    x: T.Tensor((M, H, D), dtype)
    positions: T.Tensor((M,), T.int32)
    cos: T.Tensor((P, R), T.float32)
    sin: T.Tensor((P, R), T.float32)
    assert 2 * R <= D, f"{R} pairs do not fit a head of {D}"
    y = T.empty((M, H, D), dtype)
    source, target = x.reshape(M * H, D), y.reshape(M * H, D)
    rows = max(1, threads * each // fit(R, 1 << 20, 1))
    with T.Kernel(T.ceildiv(M * H, rows), threads=threads) as block:
        for i, j in T.Parallel(rows, R):
            row = block * rows + i
            position = positions[row // H]
            first, second = (2 * j, 2 * j + 1) if interleaved else (j, j + R)
            a, b = [T.cast(source[row, at], wide_type(dtype)) for at in (first, second)]
            c, s = cos[position, j], sin[position, j]
            target[row, first], target[row, second] = a * c - b * s, b * c + a * s
        if 2 * R < D:
            for i, j in T.Parallel(rows, D - 2 * R):
                target[block * rows + i, 2 * R + j] = source[block * rows + i, 2 * R + j]
        for i in T.Parallel(rows):
            token = (block * rows + i) // H
            position = positions[token]
            assert (position >= 0) & (position < P), (
                f"token {token} has the position {position}, and `cos` and `sin` have {P} rows"
            )
    return y
