"""Functions of each row of a matrix. A row that fits in a workgroup's registers is read once."""

import math

import wavetile.language as T
from wavetile.kernels.online import LOG2_E, inverse
from wavetile.kernels.tiling import WAVE, check_indices, check_single, fit, is_under, space

SPACE = space(threads=[64, 128, 256, 512, 1024], rows=[1, 2, 4, 8])
# The most elements that one thread holds.
HELD = 32


def plan(N, rows, threads):
    """The rows of a workgroup, the columns that it holds at a time, and its threads."""
    assert N > 0, "a row cannot be empty"
    threads = threads or fit(T.ceildiv(N, HELD), 1024 if N <= 1024 * HELD else 512, 256)
    # A short row stays in one wave, so that reducing it needs no barrier.
    rows = rows or (threads // fit(T.ceildiv(N, 8), WAVE, 1) if N <= WAVE * HELD else 1)
    most = max(8, threads * HELD // rows)
    return rows, N if N <= most else max(8, most // 2), threads


def reader(N, rows, columns, element):
    """A tile, and `each(body)`, which calls `body(first)` with each run of columns in the tile in turn."""
    tile = T.alloc_fragment((rows, columns), T.float32)

    def fill(first):
        for i, j in T.Parallel(rows, columns):
            tile[i, j] = element(i, first + j)

    def each(body):
        if columns == N:
            body(0)
        else:
            for chunk in T.Pipelined(T.ceildiv(N, columns), num_stages=2):
                fill(chunk * columns)
                body(chunk * columns)

    if columns == N:
        fill(0)
    return tile, each


def within(N, columns, column, value, otherwise):
    return value if N % columns == 0 else T.Select(column < N, value, otherwise)


def row_sums(N, tile, each, term):
    """The sum of `term(i, element)` over each row."""
    rows, columns = tile.shape
    terms, total = T.alloc_fragment((rows, columns), T.float32), T.alloc_fragment((rows,), T.float32)

    def add(first):
        for i, j in T.Parallel(rows, columns):
            value = within(N, columns, first + j, term(i, tile[i, j]), 0.0)
            terms[i, j] = value if columns == N else terms[i, j] + value

    if columns != N:
        T.clear(terms)
    each(add)
    T.reduce_sum(terms, total, dim=1)
    return total


def exponentials(N, tile, each):
    """Each row's largest element, and the sum of the exponentials of the differences from it.

    A tile that holds whole rows is left with those exponentials.
    """
    rows, columns = tile.shape
    peak, total = T.full(rows, T.min_value(T.float32)), T.zeros(rows)

    def add(first):
        if N % columns:
            tile[:] = T.where(first + T.arange(columns) < N, tile, -T.infinity(T.float32))
        before = peak.copy()
        T.reduce_max(tile, peak, dim=1, clear=False)
        tile[:] = T.exp2((tile - peak[:, None]) * LOG2_E)
        if columns != N:
            total[:] *= T.exp2((before - peak) * LOG2_E)
        T.reduce_sum(tile, total, dim=1, clear=False)

    each(add)
    return peak, total


def write_softmax(N, tile, each, statistics, write):
    """Calls `write(i, column, probability)`. A row that is all minus infinity gives zeros."""
    (rows, columns), (peak, total) = tile.shape, statistics
    total[:] = inverse(total)

    def body(first):
        for i, j in T.Parallel(rows, columns):
            power = tile[i, j] if columns == N else T.exp2((tile[i, j] - peak[i]) * LOG2_E)
            write(i, first + j, power * total[i])

    each(body)


@T.autotune(configs=SPACE)
@T.jit
def softmax(x, dtype=T.float16, rows=None, threads=None):
    """The softmax of each row."""
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), dtype)
    y = T.empty((M, N), dtype)
    check_single(dtype)
    rows, columns, threads = plan(N, rows, threads)
    with T.Kernel(T.ceildiv(M, rows), threads=threads) as block:

        def write(i, column, probability):
            y[block * rows + i, column] = probability

        tile, each = reader(N, rows, columns, lambda i, column: x[block * rows + i, column])
        write_softmax(N, tile, each, exponentials(N, tile, each), write)
    return y


@T.autotune(configs=SPACE)
@T.jit
def cross_entropy(
    logits, labels, gradient=False, dtype=T.float16, label_dtype=T.int32, rows=None, threads=None
):
    """Each row's loss, and with `gradient` that of its logits. A negative label gives zeros."""
    M, N = T.dynamic("M"), T.const("N")
    logits: T.Tensor((M, N), dtype)
    labels: T.Tensor((M,), label_dtype)
    check_single(dtype)
    check_indices("labels", label_dtype)
    loss = T.empty((M,), T.float32)
    dlogits = T.empty((M, N), dtype) if gradient else None
    rows, columns, threads = plan(N, rows, threads)
    with T.Kernel(T.ceildiv(M, rows), threads=threads) as block:
        tile, each = reader(N, rows, columns, lambda i, column: logits[block * rows + i, column])
        peak, total = exponentials(N, tile, each)
        wanted = T.alloc_fragment((rows,), T.int32)
        for i in T.Parallel(rows):
            row = block * rows + i
            label = labels[row]
            wanted[i] = T.Select((label >= 0) & is_under(label, N), T.int32(label), N)
            own = peak[i] - logits[row, wanted[i]] + T.log(total[i])
            # The NaN is for a caller who reads the loss before anything has reported the failure.
            loss[row] = T.Select(wanted[i] < N, own, T.Select(label < 0, 0.0, math.nan))

        def write(i, column, probability):
            slope = probability - T.float32(column == wanted[i])
            dlogits[block * rows + i, column] = T.Select(wanted[i] < N, slope, 0.0)

        if gradient:
            write_softmax(N, tile, each, (peak, total), write)
        for i in T.Parallel(rows):
            row = block * rows + i
            assert is_under(labels[row], N), (
                f"row {row} has the label {labels[row]}, and there are {N} classes"
            )
    return (loss, dlogits) if gradient else loss


def normalize(M, N, element, centred, factor, write, rows=None, threads=None):
    """Launches a norm of the rows of `element(row, column)`, about their means if they are `centred`.

    `factor(row, mean, variance)` is what multiplies a row, and `write(normalised, row, column, element)`
    takes the results.
    """
    rows, columns, threads = plan(N, rows, threads)
    with T.Kernel(T.ceildiv(M, rows), threads=threads) as block:
        tile, each = reader(N, rows, columns, lambda i, column: element(block * rows + i, column))
        sums = row_sums(N, tile, each, lambda i, value: value) if centred else None

        def deviation(i, value):
            return value - sums[i] * (1 / N) if centred else value

        scale = row_sums(N, tile, each, lambda i, value: deviation(i, value) * deviation(i, value))
        for i in T.Parallel(rows):
            scale[i] = factor(block * rows + i, sums[i] * (1 / N) if centred else 0.0, scale[i] * (1 / N))

        def body(first):
            for i, j in T.Parallel(rows, columns):
                write(deviation(i, tile[i, j]) * scale[i], block * rows + i, first + j, tile[i, j])

        each(body)


def norm_of(x, residual, weight, bias, centred, epsilon, rows, threads):
    check_single(x.dtype)
    y = T.empty(x.shape, x.dtype)
    summed = None if residual is None else T.empty(x.shape, x.dtype)

    def element(*at):
        return x[at] if residual is None else T.float32(x[at]) + residual[at]

    def write(value, i, j, unchanged):
        y[i, j] = value * weight[j] if bias is None else value * weight[j] + bias[j]
        if residual is not None:
            summed[i, j] = unchanged

    normalize(
        *x.shape,
        element,
        centred,
        lambda i, mean, variance: T.rsqrt(variance + epsilon),
        write,
        rows,
        threads,
    )
    return y if residual is None else (y, summed)


@T.autotune(configs=SPACE)
@T.jit
def rms_norm(x, weight, residual=None, epsilon=1e-6, dtype=T.float16, rows=None, threads=None):
    """Divides each row by its root mean square. A `residual` is added first, and the sum is returned too."""
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), dtype)
    weight: T.Tensor((N,), dtype)
    if residual is not None:
        residual: T.Tensor((M, N), dtype)
    return norm_of(x, residual, weight, None, False, epsilon, rows, threads)


@T.autotune(configs=SPACE)
@T.jit
def layer_norm(x, weight, bias, residual=None, epsilon=1e-5, dtype=T.float16, rows=None, threads=None):
    """Standardises each row. A `residual` is added first, and the sum is returned too."""
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), dtype)
    weight: T.Tensor((N,), dtype)
    bias: T.Tensor((N,), dtype)
    if residual is not None:
        residual: T.Tensor((M, N), dtype)
    return norm_of(x, residual, weight, bias, True, epsilon, rows, threads)


@T.autotune(configs=SPACE)
@T.jit
def argmax(x, dtype=T.float16, rows=None, threads=None):
    """The first place of each row's largest element. NaNs are ignored."""
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), dtype)
    y = T.empty((M,), T.int32)
    check_single(dtype)
    rows, columns, threads = plan(N, rows, threads)
    with T.Kernel(T.ceildiv(M, rows), threads=threads) as block:
        tile, each = reader(N, rows, columns, lambda i, column: x[block * rows + i, column])
        best, places = T.full((rows, columns), -T.infinity(T.float32)), T.zeros((rows, columns), T.int32)

        def compare(first):
            for i, j in T.Parallel(rows, columns):
                better = within(N, columns, first + j, tile[i, j] > best[i, j], False)
                places[i, j] = T.Select(better, first + j, places[i, j])
                best[i, j] = T.Select(better, tile[i, j], best[i, j])

        each(compare)
        T.copy(T.where(best == best.max(1, keepdims=True), places, N).min(1), y[block * rows])
    return y
