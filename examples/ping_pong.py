# A·Bᵀ for CDNA, written wholly at the lower level: every register, read and barrier is the script's own.
# `wavetile profile examples/ping_pong.py -t amd/mi300x -D M=256 -D N=256 -D K=1024` shows its timeline.
import wavetile.language as T
from wavetile import rocm, schedulers

TILE, DEPTH = 256, 64


@T.macro
def load(staged, x, row, k):
    """Each thread takes 16 bytes from each of four rows."""
    t = T.get_thread_binding()
    for i in T.unroll(4):
        for j in T.vectorized(8):
            staged[i, j] = x[row + i * 64 + t // 8, k * DEPTH + t % 8 * 8 + j]


@T.macro
def store(staged, tile):
    t = T.get_thread_binding()
    for i in T.unroll(4):
        for j in T.vectorized(8):
            tile[i * 64 + t // 8, t % 8 * 8 + j] = staged[i, j]


@T.macro
def read(operands, tile, row, step, blocks):
    """For each of these blocks of 16 rows, a lane reads the K of two instructions."""
    lane = T.get_thread_binding() % 64
    for block in T.unroll(*blocks):
        for j in T.vectorized(8):
            operands[block, j] = tile[row + block * 16 + lane % 16, step * 32 + lane // 16 * 8 + j]


@T.macro
def multiply(acc, xs, ws, blocks):
    """B goes first, so that a lane ends up with four neighbouring columns."""
    rocm.hand_over(to_matrix_work=True)
    for k in T.unroll(0, 8, 4):
        for i in T.unroll(*blocks):
            for j in T.unroll(4):
                acc[i, j, :] = T.rocm.mfma_f32_16x16x16_f16(ws[j, k : k + 4], xs[i, k : k + 4], acc[i, j, :])
    rocm.hand_over(to_matrix_work=False)


@T.jit
def gemm(a, b, workers=304):
    M, N, K = T.const("M, N, K")
    a: T.Tensor((M, K), T.float16)
    b: T.Tensor((N, K), T.float16)
    c = T.empty((M, N), T.float16)
    rows, columns = T.ceildiv(M, TILE), T.ceildiv(N, TILE)
    workers = min(workers, rows * columns)
    with T.Kernel(workers, threads=512) as worker:
        pool = T.Pool()
        left, right = [rocm.operand_tile((TILE, DEPTH), T.float16, pool) for _ in range(2)]
        next_a, next_b, ws = [T.alloc_local((4, 8), T.float16) for _ in range(3)]
        xs = T.alloc_local((8, 8), T.float16)
        acc = T.alloc_local((8, 4, 4), T.float32)
        # A wave has 128 rows and 64 columns of the tile.
        t = T.get_thread_binding()
        down, across = t // 256 * 128, t // 64 % 4 * 64
        upper, lower = (0, 4), (4, 8)
        for turn in T.serial(schedulers.turns(rows * columns, workers, worker)):
            row, column = schedulers.banded(worker + turn * workers, rows, columns)
            T.clear(acc)
            load(next_a, a, row * TILE, 0)
            load(next_b, b, column * TILE, 0)
            store(next_a, left)
            store(next_b, right)
            rocm.begin_ping_pong()
            for k in T.serial(T.ceildiv(K, DEPTH)):
                load(next_a, a, row * TILE, k + 1)
                read(ws, right, across, 0, upper)
                read(xs, left, down, 0, upper)
                multiply(acc, xs, ws, upper)
                load(next_b, b, column * TILE, k + 1)
                read(xs, left, down, 0, lower)
                multiply(acc, xs, ws, lower)
                read(ws, right, across, 1, upper)
                read(xs, left, down, 1, (0, 8))
                multiply(acc, xs, ws, upper)
                store(next_a, left)
                store(next_b, right)
                multiply(acc, xs, ws, lower)
            rocm.end_ping_pong()
            for i in T.unroll(8):
                for j in T.unroll(4):
                    for n in T.vectorized(4):
                        m = row * TILE + down + i * 16 + t % 16
                        c[m, column * TILE + across + j * 16 + t % 64 // 16 * 4 + n] = acc[i, j, n]
    return c
