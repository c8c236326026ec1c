"""Two-dimensional convolution and its gradients, as matrix products whose tiles are gathered from the images.

Images are (batch, height, width, channels), and filters are (output channels, height, width, channels of a
group). `stride`, `padding` and `dilation` are each a number, or a pair for height and width.
"""

import math

import wavetile.language as T
from wavetile.kernels.activations import activate, check_activation
from wavetile.kernels.matmul import TILES, along, deliver, multiply, result_type, sum_parts, total_type
from wavetile.kernels.tiling import (
    WARPGROUPS,
    bounded,
    digits,
    fit,
    known,
    product_depth,
    product_tile,
    put,
    space,
    splits_for,
)

SPACE = space(**TILES)
SPLITS = space(block_m=[64, 128], block_n=[64, 128], split_k=[1, 4, 16, 32])
# A group with fewer channels than this would leave most of a matrix instruction idle.
NARROW = 16


def pair(value):
    both = (value, value) if isinstance(value, int) else value
    assert len(both) == 2, "`stride`, `padding` and `dilation` are numbers or pairs"
    return both


def axes(sizes, stride, padding, dilation):
    """The size, stride, padding before, padding after and dilation, of the height and of the width."""
    before, after = zip(*map(pair, pair(padding)))
    assert min(*pair(stride), *pair(dilation)) >= 1, "`stride` and `dilation` must be at least 1"
    assert min(*before, *after) >= 0, "`padding` cannot be negative"
    return list(zip(sizes, pair(stride), before, after, pair(dilation)))


def output_size(taps, axis):
    size, stride, before, after, dilation = axis
    reach = dilation * (taps - 1) + 1
    assert before + size + after >= reach, f"a filter that spans {reach} does not fit {size} with its padding"
    return (before + size + after - reach) // stride + 1


def check_outputs(filters, both, dy):
    images, expected = (both[0][0], both[1][0]), tuple(map(output_size, filters, both))
    assert dy == expected, f"images of {images} give outputs of {expected}, and `dy` has {dy}"


def unwrapped(index, axis):
    """A stride longer than the image can make an index always negative, which would count from the end."""
    size, stride, before, after, _ = axis
    return T.Select(index < 0, before + size + after, index) if stride > size else index


def share(channels, groups):
    assert groups >= 1 and channels % groups == 0, f"{channels} channels do not make {groups} equal groups"
    return channels // groups


def is_dense(tensor):
    """Whether a tensor is contiguous, and so can be reshaped."""
    steps = [math.prod(tensor.shape[axis + 1 :]) for axis in range(4)]
    return all(
        [known(tensor.shape[axis], 2) == 1 or tensor.strides[axis] == steps[axis] for axis in range(4)]
    )


def is_planar(tensor):
    """Whether neighbours in memory are pixels, as in NCHW. A tile is then loaded along them."""
    return tensor.strides[3] != 1 and tensor.shape[3] > 1


def fill(tile, is_transposed, element):
    """Sets a tile to `element(i, j)`, or to its transpose."""
    for i, j in T.Parallel(*tile.shape):
        tile[i, j] = element(j, i) if is_transposed else element(i, j)


def pixel(first, i, sizes):
    """The image, row and column of a tile's `i`th pixel. Counting from the first keeps offsets small."""
    image, rest = digits(first, sizes[0] * sizes[1])
    further, row, column = digits(rest + i, *sizes)
    return image + further, row, column


def window(output, taps, both):
    """The pixel that an output pixel reads at a tap of the filter."""

    def source(place, tap, axis):
        _, stride, before, _, dilation = axis
        return unwrapped(place * stride - before + tap * dilation, axis)

    return [output[0], *map(source, output[1:], taps, both)]


def flipped(r, s, R, S, flip):
    return (R - 1 - r, S - 1 - s) if flip else (r, s)


def channel_depth(channels, dtype, block_k):
    """Where it can, a tile stays within one tap, so that all its lanes move alike in each iteration."""
    most = product_depth(1 << 20, dtype)
    return block_k or (math.gcd(channels, most) if channels % 32 == 0 else 32)


def tap_of(first, j, depth, S, channels):
    """The tap and the channel of element `j` of the tile that starts at `first`."""
    if channels % depth:
        return digits(first + j, S, channels)
    r, s, channel = digits(first, S, channels)
    return r, s, channel + j


def member(group, index, size, groups, tile):
    """The `index`th channel of a group. Where a tile passes the group's end, it is past all channels."""
    if groups == 1 or size % tile == 0:
        return group * size + index
    return T.Select(index < size, group * size + index, groups * size)


def plain_tile(channels, planar):
    """Pixels, channels and threads for sums that take no matrix instruction."""
    n = fit(channels, 4 if planar else 64, 1)
    return 2048 // n, n, 256


def plain_sums(m, n, planar, iterations, dtype, term, write):
    """Calls `write(sum, i, j)` with the sum of `term(i, j, k)`, for each pixel `i` and channel `j`."""
    acc = T.alloc_fragment((n, m) if planar else (m, n), total_type(dtype))
    T.clear(acc)
    for k in T.serial(iterations):
        fill(acc, planar, lambda i, j: acc[(j, i) if planar else (i, j)] + term(i, j, k))
    for i, j in T.Parallel(*acc.shape):
        write(acc[i, j], *((j, i) if planar else (i, j)))


@T.autotune(configs=SPACE)
@T.jit
def conv2d(
    x, w, bias=None, stride=1, padding=0, dilation=1, activation=None, dtype=T.float16,
    groups=1, flip=False, epilogue=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None,
):  # fmt: skip
    """`activation(correlate(x, w) + bias)`."""
    B, (H, W, C, K, R, S) = T.dynamic("B"), T.const("H, W, C, K, R, S")
    x: T.Tensor((B, H, W, C * groups), dtype)
    w: T.Tensor((K, R, S, C), dtype)
    if bias is not None:
        bias: T.Tensor((K,), result_type(dtype))
    both, B, N, planar = axes((H, W), stride, padding, dilation), x.shape[0], share(K, groups), is_planar(x)
    P, Q = map(output_size, (R, S), both)
    y = None if epilogue else T.empty((B, P, Q, K), result_type(dtype))
    epilogue = bounded(epilogue, B, P, Q, K)
    check_activation(activation, y)

    def finish(value, _, k):
        return activate(activation, value if bias is None else value + bias[k])

    def write(value, first, i, k):
        put(epilogue or y, finish(value, i, k), *pixel(first, i, (P, Q)), k)

    if groups > 1 and N < NARROW:
        m, n, threads = plain_tile(K, planar)
        with T.Kernel(T.ceildiv(B * P * Q, m), T.ceildiv(K, n), threads=threads) as (bx, by):

            def term(i, j, iteration):
                (r, s, c), k = digits(iteration, S, C), by * n + j
                seen = x[(*window(pixel(bx * m, i, (P, Q)), (r, s), both), k // N * C + c)]
                return T.cast(seen, total_type(dtype)) * w[(k, *flipped(r, s, R, S, flip), c)]

            plain_sums(
                m, n, planar, R * S * C, dtype, term, lambda value, i, j: write(value, bx * m, i, by * n + j)
            )
        return y
    pixels = y.reshape(B * P * Q, K) if groups == 1 and not epilogue else None
    filters = w.reshape(K, R * S * C) if is_dense(w) and not flip else None
    m, n, threads = product_tile(known(B, 32) * P * Q, N, groups, block_m, block_n, threads)
    # Elements that are gathered one at a time take a register each while they are in flight.
    depth = block_k or 32 if planar or is_planar(w) else channel_depth(C, dtype, block_k)
    with T.Kernel(T.ceildiv(B * P * Q, m), T.ceildiv(N, n), groups, threads=threads) as (bx, by, group):

        def gather(k, tile):
            def element(i, j):
                r, s, c = tap_of(k * depth, j, depth, S, C)
                channel = (
                    group * C + c if R * S * C % depth == 0 else T.Select(r < R, group * C + c, groups * C)
                )
                return x[(*window(pixel(bx * m, i, (P, Q)), (r, s), both), channel)]

            fill(tile, planar, element)

        def gather_filters(k, tile):
            for i, j in T.Parallel(n, depth):
                r, s, c = tap_of(k * depth, j, depth, S, C)
                tile[i, j] = w[(group * N + by * n + i, *flipped(r, s, R, S, flip), c)]

        load = gather_filters if filters is None else along(filters, (), group * N + by * n, 0, depth, False)
        acc = multiply(
            gather, load, T.ceildiv(R * S * C, depth), (m, n, depth), dtype, stages, (planar, True)
        )
        if pixels is not None:
            deliver(acc, pixels, (), bx * m, by * n, finish if bias is not None or activation else None)
        else:
            for i, j in T.Parallel(m, n):
                write(acc[i, j], bx * m, i, member(group, by * n + j, N, groups, n))
    return y


def phase_of(phase, taps, axis):
    """The places `phase`, `phase + stride` and so on are all reached by the same, evenly spaced, taps.

    Gives the number of those taps, and a function from a place's and a tap's numbers to the tap and to the
    output's place.
    """
    _, stride, padding, _, dilation = axis
    shared = math.gcd(stride, dilation)
    step, jump, padded = stride // shared, dilation // shared, phase + padding
    inverse = [factor for factor in range(step) if (factor * jump - 1) % step == 0][0]
    first = padded // shared % step * inverse % step
    count = taps // step if taps % step == 0 else (taps + step - 1 - first) // step

    def source(place, tap):
        start = (padded - first * dilation) // stride
        return first + tap * step, unwrapped(place + start - tap * jump, axis)

    return count if shared == 1 else T.Select(padded % shared == 0, count, 0), source


@T.autotune(configs=SPACE)
@T.jit
def conv2d_data_gradient(
    dy, w, H, W, stride=1, padding=0, dilation=1, dtype=T.float16, groups=1, flip=False, epilogue=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None,
):  # fmt: skip
    """The gradient of images of `H` by `W`. Each phase of a stride has its own tiles, to skip the zeros."""
    B, (P, Q, C, K, R, S) = T.dynamic("B"), T.const("P, Q, C, K, R, S")
    dy: T.Tensor((B, P, Q, K), dtype)
    w: T.Tensor((K, R, S, C), dtype)
    both, B, N, planar = axes((H, W), stride, padding, dilation), dy.shape[0], share(K, groups), is_planar(dy)
    check_outputs((R, S), both, (P, Q))
    dx = None if epilogue else T.empty((B, H, W, C * groups), result_type(dtype))
    epilogue = bounded(epilogue, B, H, W, C * groups)
    down, across, is_narrow = min(both[0][1], H), min(both[1][1], W), groups > 1 and C < NARROW
    sizes = T.ceildiv(H, down), T.ceildiv(W, across)
    count = sizes[0] * sizes[1]
    pixels = dx.reshape(B * count, C) if down * across * groups == 1 and not epilogue else None
    if is_narrow:
        (m, n, threads), depth = plain_tile(C * groups, planar), 1
    else:
        m, n, threads = product_tile(
            known(B, 32) * count, C, groups * down * across, block_m, block_n, threads
        )
        depth = block_k or (
            16 if N <= 16 else 32 if planar or is_planar(w) else channel_depth(N, dtype, None)
        )
    chunks, columns = T.ceildiv(N, depth), T.ceildiv(C * groups, n) if is_narrow else groups * T.ceildiv(C, n)
    with T.Kernel(T.ceildiv(B * count, m), columns, down * across, threads=threads) as (bx, by, phase):
        top, left = digits(phase, across) if down * across > 1 else (0, 0)
        (row_taps, row_source), (column_taps, column_source) = map(phase_of, (top, left), (R, S), both)
        group, first = (
            (0, by * n)
            if groups == 1 or is_narrow
            else (by // (columns // groups), by % (columns // groups) * n)
        )

        def tap_and_chunk(k):
            return digits(k, T.max(column_taps, 1), chunks)

        def slope(i, k, channel):
            (r, s, _), (image, row, column) = tap_and_chunk(k), pixel(bx * m, i, sizes)
            return dy[image, row_source(row, r)[1], column_source(column, s)[1], channel]

        def tap(k):
            r, s, _ = tap_and_chunk(k)
            return flipped(row_source(0, r)[0], column_source(0, s)[0], R, S, flip)

        def write(value, i, j):
            image, row, column = pixel(bx * m, i, sizes)
            channel = first + j if is_narrow else member(group, first + j, C, groups, n)
            put(epilogue or dx, value, image, row * down + top, column * across + left, channel)

        def term(i, j, k):
            own, c = digits(first + j, C)
            return T.cast(slope(i, k, own * N + k % N), total_type(dtype)) * w[(own * N + k % N, *tap(k), c)]

        def summed(k, j):
            return member(group, k % chunks * depth + j, N, groups, depth)

        def gather(k, tile):
            fill(tile, planar, lambda i, j: slope(i, k, summed(k, j)))

        def load_filters(k, tile):
            if groups == 1:
                start, (r, s) = k % chunks * depth, tap(k)
                T.copy(w[start : start + depth, r, s, first : first + n], tile)
            else:
                fill(tile, False, lambda i, j: w[(summed(k, i), *tap(k), first + j)])

        iterations = row_taps * column_taps * chunks
        if is_narrow:
            plain_sums(m, n, planar, iterations, dtype, term, write)
        else:
            acc = multiply(gather, load_filters, iterations, (m, n, depth), dtype, stages, (planar, False))
            if pixels is not None:
                T.copy(acc, pixels[bx * m, first])
            else:
                # Through shared memory, a thread gets 16 bytes of a row to write, rather than 4.
                sums = T.alloc_shared((m, n), dtype) if WARPGROUPS and not epilogue else acc
                if sums is not acc:
                    T.copy(acc, sums)
                for i, j in T.Parallel(m, n):
                    write(sums[i, j], i, j)
    return dx


@T.autotune(configs=SPLITS)
@T.jit
def conv2d_weight_gradient(
    x, dy, R, S, stride=1, padding=0, dilation=1, dtype=T.float16, out_dtype=None,
    groups=1, flip=False, epilogue=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None, split_k=None,
):  # fmt: skip
    """The gradient of filters of `R` by `S`.

    Narrow groups are multiplied several at a time, as if they were one, and the sums across them are dropped.
    """
    B, (H, W, C, P, Q, K) = T.dynamic("B"), T.const("H, W, C, P, Q, K")
    x: T.Tensor((B, H, W, C * groups), dtype)
    dy: T.Tensor((B, P, Q, K), dtype)
    both, B, own = axes((H, W), stride, padding, dilation), x.shape[0], share(K, groups)
    check_outputs((R, S), both, (P, Q))
    dw = None if epilogue else T.empty((K, R, S, C), out_dtype or result_type(dtype))
    epilogue = bounded(epilogue, K, R, S, C)
    joined = min(groups, max(1, 2 * NARROW // max(C, own)))
    bundles, M, width = T.ceildiv(groups, joined), joined * own, joined * C
    N, pixels = R * S * width, dy.reshape(B * P * Q, K) if is_dense(dy) else None
    # Few channels are gathered an element at a time, and each element in flight takes a register.
    depth = block_k or (
        16 if width % 8 else 32 if is_planar(x) or is_planar(dy) else product_depth(1 << 20, dtype)
    )
    steps = known(B, 32) * P * Q // depth
    # Only Hopper's producer gathers large tiles with no cost in registers.
    if not (WARPGROUPS and depth == 64):
        block_m, block_n = block_m or fit(M, 128, 64), block_n or fit(N, 128, 64)
    m, n, threads = product_tile(M, N, bundles, block_m, block_n, threads, steps)
    rows, columns = T.ceildiv(M, m), T.ceildiv(N, n)
    splits = split_k or splits_for(bundles * rows * columns, steps)
    iterations = T.ceildiv(B * P * Q, depth * splits)
    is_whole = groups == 1 and not flip and not epilogue
    parts = T.empty((splits, K, R * S * C), total_type(dtype)) if splits > 1 else None
    matrix = dw.reshape(K, N) if is_whole else None

    def write(value, k, column):
        r, s, c = digits(column, S, C)
        put(epilogue or dw, value, k, *flipped(r, s, R, S, flip), c)

    with T.Kernel(columns, bundles * rows, splits, threads=threads) as (bx, by, part):
        bundle, top = (by // rows, by % rows * m) if bundles > 1 else (0, by * m)

        def place(k, i):
            return pixel((part * iterations + k) * depth, i, (P, Q))

        def gather(k, tile):
            def element(i, j):
                r, s, c = tap_of(bx * n, j, n, S, width)
                return x[(*window(place(k, i), (r, s), both), bundle * width + c)]

            fill(tile, is_planar(x), element)

        def gather_dy(k, tile):
            fill(tile, is_planar(dy), lambda i, j: dy[(*place(k, i), bundle * M + top + j)])

        load = (
            gather_dy
            if pixels is None
            else along(pixels, (), bundle * M + top, part * iterations, depth, True)
        )
        acc = multiply(
            load, gather, iterations, (m, n, depth), dtype, stages, (not is_planar(dy), is_planar(x))
        )
        if groups == 1 and splits > 1:
            T.copy(acc, parts[part, top, bx * n])
        elif is_whole:
            T.copy(acc, matrix[top, bx * n])
        else:
            for i, j in T.Parallel(m, n):
                tap, c = digits(bx * n + j, width)
                k = bundle * M + top + i
                k = k if groups == 1 else T.Select((top + i) // own == c // C, k, K)
                if splits > 1:
                    parts[part, k, tap * C + c % C] = acc[i, j]
                else:
                    write(acc[i, j], k, tap * C + c % C)
    if splits > 1:
        sum_parts(parts, matrix if is_whole else write)
    return dw
