"""`wavetile.rocm`: the parts of a kernel for CDNA that is written by hand."""

import wavetile.language as T


def wave():
    """The thread's wave, in a scalar register."""
    return T.rocm.readfirstlane(T.get_thread_binding() // T.wave_size())


def operand_tile(shape, dtype, pool=None):
    """A shared tile with rows of 128 bytes, after any dimension of stages.

    Each row's 16-byte chunks are swizzled by its number modulo 8, so that neither a 16×16 matrix
    instruction's reads nor 16-byte writes along the rows have bank conflicts.
    """
    assert shape[-1] * T.dtype(dtype).bytes == 128 and shape[-2] % 8 == 0, "rows come in eights, of 128 bytes"
    chunk = (shape[-1] // 8).bit_length() - 1
    bits = " ".join([f"{chunk + 3 + bit}>{chunk + bit}" for bit in range(3)])
    layout = f"[{', '.join([f'{extent}@addr' for extent in shape])}] xor({bits})"
    if pool is None:
        return T.alloc_shared(shape, dtype, layout=layout)
    return pool.alloc(shape, dtype, layout=layout, align=1024)


@T.macro
def fetch(tensor, row, column, tile, stage, waves):
    """On gfx950, starts copying part of a matrix into a stage of an `operand_tile`, with no registers.

    Rows past the matrix give zero. Its rows must be a multiple of 16 bytes, and the tile's must end within
    them. Gives the count of instructions, for `landed`.
    """
    lane, pitch = T.get_thread_binding() % 64, tensor.shape[1] * tensor.dtype.bytes
    size = T.min(tensor.shape[0] - row, tile.shape[1]) * pitch
    assert tile.shape[1] % (8 * waves) == 0, "each wave fetches 8 rows at a time"
    for first in T.unroll(0, tile.shape[1], 8 * waves):
        top = first + wave() * 8
        offset = (top + lane // 8) * pitch + (lane % 8 ^ lane // 8) * 16
        T.rocm.buffer_load_lds_b128(tensor[row, column], size, offset, tile[stage, top, 0])
    return tile.shape[1] // (8 * waves)


@T.macro
def landed(pending):
    """Waits until all but the last `pending` instructions of every wave's fetches are in LDS."""
    T.rocm.wait_global(pending)
    T.sync_threads()


@T.macro
def begin_ping_pong():
    """Has waves 4 to 7 fall one barrier behind waves 0 to 3, which share their SIMDs."""
    T.sync_threads()
    if wave() >= 4:
        T.rocm.s_barrier()


@T.macro
def end_ping_pong():
    """Has waves 4 to 7 catch up again."""
    if wave() < 4:
        T.rocm.s_barrier()


@T.macro
def hand_over(to_matrix_work):
    """Ends a region of ping-pong. Regions of memory work and of matrix work must alternate."""
    T.rocm.sched_barrier(0)
    T.rocm.s_setprio(1 if to_matrix_work else 0)
    T.sync_threads()
    T.rocm.sched_barrier(0)
