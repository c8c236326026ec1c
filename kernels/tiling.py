"""What the library knows of the target, and how it chooses tiles."""

import itertools

import torch
import wavetile.language as T

# The compiler answers this from the target. No PyTorch is involved.
DEVICE = torch.cuda.get_device_properties(0)
UNITS = DEVICE.multi_processor_count
WAVE = DEVICE.warp_size
SHARED_BYTES = DEVICE.shared_memory_per_block_optin
# Hopper's matrix instructions take 64 rows at a time, and deep pipelines.
WARPGROUPS = DEVICE.gcnArchName.startswith("sm_9")
RDNA = DEVICE.gcnArchName.startswith("gfx1")
# Its matrix instructions apply block scales themselves.
SCALES = DEVICE.gcnArchName == "gfx950"


def space(**choices):
    """A tuning space: the function's own choice, and then every combination of these values."""
    return [{}] + [dict(zip(choices.keys(), values)) for values in itertools.product(*choices.values())]


def is_float(dtype):
    return "float" in str(dtype)


def check_single(dtype):
    assert is_float(dtype) and dtype != T.float64, f"this is computed in float32, so it cannot take {dtype}"


def check_indices(name, dtype):
    assert "int" in str(dtype), f"`{name}` must hold integers, and holds {dtype}"


def is_under(index, size):
    """Whether an index of any integer type is less than a size."""
    wide = T.uint64 if index.dtype == T.uint64 else T.int64
    return T.cast(index, wide) < T.cast(size, wide)


def wide_type(dtype):
    """What arithmetic on floats of this type is done in."""
    assert is_float(dtype), f"this is computed in floating point, so it cannot take {dtype}"
    return T.float64 if dtype == T.float64 else T.float32


def known(size, otherwise):
    """A size if it is known when compiling, or else a typical one."""
    return size if isinstance(size, int) else otherwise


def fit(size, most, least=16):
    """The power of two that covers a size, within bounds."""
    return max(least, min(most, T.next_power_of_2(max(1, known(size, most)))))


def digits(index, *sizes):
    """An index as the indices of an array with these last sizes."""
    indices = []
    for size in reversed(list(sizes)):
        indices = [index % size, *indices]
        index = index // size
    return [index, *indices]


def put(result, value, *at):
    """Stores an element of a result, which is a tensor or else an epilogue."""
    if isinstance(result, T.Tensor):
        result[at] = value
    else:
        result(value, *at)


def bounded(epilogue, *shape):
    """An epilogue, or None, that is called only for the elements of a result. Tiles reach past those."""

    def inside(value, *at):
        if all_of([(index >= 0) & (index < size) for index, size in zip(at, shape)]):
            epilogue(value, *at)

    return epilogue and inside


def all_of(conditions):
    return conditions[0] if len(conditions) == 1 else conditions[0] & all_of(conditions[1:])


def product_tile(M, N, copies=1, block_m=None, block_n=None, threads=None, iterations=None):
    """Rows, columns and threads for `copies` products of M by N. What is given is kept.

    With `iterations`, the sum has so many steps, and may be split.
    """
    M, N = known(M, 4096), known(N, 4096)
    tiles = [(128, 128), (128, 64), (64, 128), (64, 64)]
    if WARPGROUPS:
        tiles = [(128, 256), (256, 128), *tiles, (256, 64), (64, 192)]
    elif not RDNA:
        tiles = [(256, 256), (256, 128), *tiles]
    if M <= 32 and not WARPGROUPS:
        tiles = [(fit(M, 32), 128), (fit(M, 32), 64)]

    def time(tile):
        # A tile costs its products, and its loads as if it had 48 more rows and columns.
        m, n = tile
        count, step = copies * T.ceildiv(M, m) * T.ceildiv(N, n), (m + 48) * (n + 48)
        splits = splits_for(count, iterations or 0)
        # Partial sums are written, and read by another launch.
        return T.ceildiv(count, UNITS) * step / splits + (splits > 1) * (13 * m * n + 150000) / (
            iterations or 1
        )

    m, n = sorted(tiles, key=time)[0]
    m, n = block_m or m, block_n or n
    if WARPGROUPS:
        waves = 8 if m >= 128 else 4
    else:
        waves = 8 if m * n >= 512 * WAVE else 4
    return m, n, threads or waves * WAVE


def product_depth(K, dtype):
    """A row of a tile is one 128-byte cache line, or half of one where registers are few."""
    return fit(K, (512 if RDNA else 1024) // T.dtype(dtype).bits, 32)


def stages_for(step_bytes):
    """On Hopper, steps fill shared memory. Small ones leave half of it for a second workgroup."""
    if not WARPGROUPS:
        return 2
    return max(2, min(7, (100000 if step_bytes <= 24576 else 200000) // step_bytes - 1))


def splits_for(tiles, iterations):
    """Into how many parts to cut a long sum, so that few tiles still fill the device."""
    return max(1, min(UNITS // max(1, tiles), iterations // 8, 64))
