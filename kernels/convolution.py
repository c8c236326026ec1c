"""Two-dimensional convolution and its gradients, as matrix products whose tiles are gathered from the images.

Images are (batch, height, width, channels), and filters are (output channels, height, width, channels).
`stride`, `padding` and `dilation` are each a number, or a pair for height and width.
"""

import math

import wavetile.language as T
from wavetile.kernels.activations import activate
from wavetile.kernels.matmul import TILES, along, multiply, sum_parts
from wavetile.kernels.tiling import fit, known, product_depth, product_tile, space, splits_for


def axes(stride, padding, dilation):
    """The three settings for the height, and for the width."""
    pairs = [(value, value) if isinstance(value, int) else value for value in (stride, padding, dilation)]
    assert all([len(pair) == 2 for pair in pairs]), "`stride`, `padding` and `dilation` are numbers or pairs"
    assert min(*pairs[0], *pairs[2]) >= 1, "`stride` and `dilation` must be at least 1"
    assert min(*pairs[1]) >= 0, "`padding` cannot be negative"
    return list(zip(*pairs))


def output_size(size, taps, axis):
    stride, padding, dilation = axis
    reach = dilation * (taps - 1) + 1
    assert size + 2 * padding >= reach, f"a filter that spans {reach} does not fit {size} with its padding"
    return (size + 2 * padding - reach) // stride + 1


def digits(index, *sizes):
    """An index as the indices of an array with these last sizes."""
    indices = []
    for size in reversed(list(sizes)):
        indices = [index % size, *indices]
        index = index // size
    return [index, *indices]


def pixel(first, i, sizes):
    """The image, row and column of a tile's `i`th pixel. Counting from the first keeps offsets small."""
    image, rest = digits(first, sizes[0] * sizes[1])
    further, row, column = digits(rest + i, *sizes)
    return image + further, row, column


def window(output, taps, both):
    """The pixel that an output pixel reads at a tap of the filter."""
    image, *place = output
    return [image] + [at * axis[0] - axis[1] + tap * axis[2] for at, tap, axis in zip(place, taps, both)]


def channel_depth(channels, dtype, block_k):
    """Where it can, a tile stays within one tap, so that all its lanes move alike from trip to trip."""
    most = product_depth(1 << 20, dtype)
    return block_k or (math.gcd(channels, most) if channels % 32 == 0 else 32)


def tap_of(first, j, depth, S, channels):
    """The tap and the channel of element `j` of the tile that starts at `first`."""
    if channels % depth:
        return digits(first + j, S, channels)
    r, s, channel = digits(first, S, channels)
    return r, s, channel + j


@T.autotune(configs=space(**TILES))
@T.jit
def conv2d(
    x, w, bias=None, stride=1, padding=0, dilation=1, activation=None, dtype=T.float16,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None,
):  # fmt: skip
    """`activation(correlate(x, w) + bias)`."""
    B, (H, W, C, K, R, S) = T.dynamic("B"), T.const("H, W, C, K, R, S")
    x: T.Tensor((B, H, W, C), dtype)
    w: T.Tensor((K, R, S, C), dtype)
    if bias is not None:
        bias: T.Tensor((K,), dtype)
    both = axes(stride, padding, dilation)
    P, Q = output_size(H, R, both[0]), output_size(W, S, both[1])
    y = T.empty((B, P, Q, K), dtype)
    pixels, filters = y.reshape(B * P * Q, K), w.reshape(K, R * S * C)
    m, n, threads = product_tile(known(B, 32) * P * Q, K, 1, block_m, block_n, threads)
    depth = channel_depth(C, dtype, block_k)
    with T.Kernel(T.ceildiv(B * P * Q, m), T.ceildiv(K, n), threads=threads) as (bx, by):

        def gather(k, tile):
            for i, j in T.Parallel(m, depth):
                r, s, channel = tap_of(k * depth, j, depth, S, C)
                inside = channel if R * S * C % depth == 0 else T.Select(r < R, channel, C)
                tile[i, j] = x[(*window(pixel(bx * m, i, (P, Q)), (r, s), both), inside)]

        load_filters = along(filters, (), by * n, 0, depth, False)
        acc = multiply(gather, load_filters, T.ceildiv(R * S * C, depth), (m, n, depth), dtype, stages)
        if bias is not None or activation:
            for i, j in T.Parallel(m, n):
                acc[i, j] = activate(activation, acc[i, j] if bias is None else acc[i, j] + bias[by * n + j])
        T.copy(acc, pixels[bx * m, by * n])
    return y


def phase_of(phase, size, taps, axis):
    """The places `phase`, `phase + stride` and so on are all reached by the same, evenly spaced, taps.

    Gives their number, the number of taps, and a function from a place's and a tap's numbers to the tap
    and to the output's place.
    """
    stride, padding, dilation = axis
    reaching = [tap for tap in range(taps) if (phase + padding - tap * dilation) % stride == 0]
    first, step = (reaching or [0])[0], stride // math.gcd(stride, dilation)

    def source(place, tap):
        start = (phase + padding - first * dilation) // stride
        return first + tap * step, place + start - tap * (step * dilation // stride)

    return T.ceildiv(size - phase, stride), len(reaching), source


@T.autotune(configs=space(**TILES))
@T.jit
def conv2d_data_gradient(
    dy, w, H, W, stride=1, padding=0, dilation=1, dtype=T.float16,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None,
):  # fmt: skip
    """The gradient of images of `H` by `W`. Each phase of a stride has a launch, to skip the zeros."""
    B, (P, Q, C, K, R, S) = T.dynamic("B"), T.const("P, Q, C, K, R, S")
    dy: T.Tensor((B, P, Q, K), dtype)
    w: T.Tensor((K, R, S, C), dtype)
    both = axes(stride, padding, dilation)
    expected = output_size(H, R, both[0]), output_size(W, S, both[1])
    assert (P, Q) == expected, f"images of {H} by {W} give outputs of {expected}, and `dy` has {(P, Q)}"
    dx = T.empty((B, H, W, C), dtype)
    depth = channel_depth(K, dtype, block_k) if K > 16 else block_k or 16
    chunks = T.ceildiv(K, depth)

    def launch(top, left):
        height, row_taps, row_source = phase_of(top, H, R, both[0])
        width, column_taps, column_source = phase_of(left, W, S, both[1])
        m, n, count = product_tile(known(B, 32) * height * width, C, 1, block_m, block_n, threads)
        with T.Kernel(T.ceildiv(B * height * width, m), T.ceildiv(C, n), threads=count) as (bx, by):

            def gather(k, tile):
                r, s, chunk = digits(k, column_taps, chunks)
                for i, j in T.Parallel(m, depth):
                    image, row, column = pixel(bx * m, i, (height, width))
                    tile[i, j] = dy[
                        image, row_source(row, r)[1], column_source(column, s)[1], chunk * depth + j
                    ]

            def load_filters(k, tile):
                r, s, chunk = digits(k, column_taps, chunks)
                tap = row_source(0, r)[0], column_source(0, s)[0]
                T.copy(w[chunk * depth : (chunk + 1) * depth, tap[0], tap[1], by * n : (by + 1) * n], tile)

            trips = row_taps * column_taps * chunks
            if trips:
                acc = multiply(gather, load_filters, trips, (m, n, depth), dtype, stages, (False, False))
            for i, j in T.Parallel(m, n):
                image, row, column = pixel(bx * m, i, (height, width))
                dx[image, row * both[0][0] + top, column * both[1][0] + left, by * n + j] = (
                    acc[i, j] if trips else 0
                )

    for top, left in [(i, j) for i in range(min(both[0][0], H)) for j in range(min(both[1][0], W))]:
        launch(top, left)
    return dx


@T.autotune(configs=space(block_m=[64, 128], block_n=[64, 128], split_k=[1, 4, 16, 32]))
@T.jit
def conv2d_weight_gradient(
    x, dy, R, S, stride=1, padding=0, dilation=1, dtype=T.float16, out_dtype=None,
    block_m=None, block_n=None, block_k=None, threads=None, stages=None, split_k=None,
):  # fmt: skip
    """The gradient of filters of `R` by `S`."""
    B, (H, W, C, P, Q, K) = T.dynamic("B"), T.const("H, W, C, P, Q, K")
    x: T.Tensor((B, H, W, C), dtype)
    dy: T.Tensor((B, P, Q, K), dtype)
    both = axes(stride, padding, dilation)
    expected = output_size(H, R, both[0]), output_size(W, S, both[1])
    assert (P, Q) == expected, f"images of {H} by {W} give outputs of {expected}, and `dy` has {(P, Q)}"
    dw = T.empty((K, R, S, C), out_dtype or dtype)
    N, pixels = R * S * C, dy.reshape(B * P * Q, K)
    m, n, threads = product_tile(K, N, 1, block_m or fit(K, 128, 64), block_n or fit(N, 128, 64), threads)
    # Few channels are gathered an element at a time, and each element in flight takes a register.
    depth = block_k or (16 if C % 8 else product_depth(1 << 20, dtype))
    splits = split_k or splits_for(T.ceildiv(K, m) * T.ceildiv(N, n), known(B, 32) * P * Q // depth)
    trips = T.ceildiv(B * P * Q, depth * splits)
    out = T.empty((splits, K, N), T.float32) if splits > 1 else dw.reshape(1, K, N)
    with T.Kernel(T.ceildiv(N, n), T.ceildiv(K, m), splits, threads=threads) as (bx, by, part):

        def gather(k, tile):
            for i, j in T.Parallel(depth, n):
                r, s, channel = tap_of(bx * n, j, n, S, C)
                tile[i, j] = x[(*window(pixel((part * trips + k) * depth, i, (P, Q)), (r, s), both), channel)]

        load_dy = along(pixels, (), by * m, part * trips, depth, True)
        acc = multiply(load_dy, gather, trips, (m, n, depth), dtype, stages, (True, False))
        T.copy(acc, out[part, by * m, bx * n])
    if splits > 1:
        sum_parts(out, dw.reshape(K, N))
    return dw
