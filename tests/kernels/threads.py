# Per-thread code, whose accesses are joined and whose barriers are left out only where that changes nothing.
# targets: all
# case vectors: step=8,6 | M=5
# case overlapping: step=2,3,4
# case gathered: masked=False,True | M=90
# case halves: dtype=float16,bfloat16
# case streamed: workers=1,4,7,40
# range rows: -3 100
# case dealt:
import wavetile.language as T
from wavetile import schedulers


@T.jit
def vectors(x, y, step):
    M = T.dynamic("M")
    x: T.Tensor((M, 500), T.float16)
    y: T.Tensor((M, 512), T.float16)
    with T.Kernel(M, threads=64) as b:
        t = T.get_thread_binding()
        own = T.alloc_local((step,), T.float16)
        s = T.alloc_shared((2, 64 * step), T.float16)
        for k in T.vectorized(step):
            own[k] = x[b, t * step + k] * 2
        for half in T.serial(2):
            for k in T.serial(step):
                s[half, t * step + k] = own[k] + half
        for k in T.vectorized(step):
            y[b, t * step + k] += s[k % 2, (63 - t) * step + k]


@T.jit
def overlapping(x: T.Tensor((600,), T.int32), y: T.Tensor((600,), T.int32), step):
    """Unless `step` is 4, a thread's later statements meet its neighbour's earlier ones."""
    with T.Kernel(1, threads=128):
        t = T.get_thread_binding()
        s = T.alloc_shared((600,), T.int32)
        T.clear(s)
        for k in T.unroll(4):
            s[t * step + k] = x[t * 4 + k]
        for k in T.unroll(4):
            y[t * step + k] = y[t * step + k] * 2 + s[t * step + k]


@T.jit
def gathered(a, b, rows, masked):
    """Rows that a table chooses, some of them outside the tensor."""
    M = T.dynamic("M")
    a: T.Tensor((M if masked else 90, 192), T.float16)
    b: T.Tensor((M, 192), T.float16)
    rows: T.Tensor((64,), T.int32)
    c = T.empty((64, 32), T.float32)
    with T.Kernel(1, threads=128):
        left, right = T.alloc_shared((64, 32), T.float16), T.alloc_shared((32, 32), T.float16)
        chosen = T.alloc_fragment((64,), T.int32)
        acc = T.alloc_fragment((64, 32), T.float32)
        T.copy(rows, chosen)
        T.clear(acc)
        for k in T.Pipelined(6, num_stages=2):
            for i, j in T.Parallel(64, 32):
                left[i, j] = a[chosen[i], k * 32 + j]
            for i, j in T.Parallel(32, 32):
                if masked:
                    right[i, j] = T.if_then_else(i + k < 30, b[i, k * 32 + j], 0)
                else:
                    right[i, j] = T.if_then_else(i != j, b[rows[k * 4 + i], k * 32 + j] * 2, 1)
            T.gemm(left, right, acc, transpose_B=True)
        T.copy(acc, c)
    return c


@T.jit
def halves(x, y, dtype):
    """Neighbouring atomics, which some targets pack."""
    x: T.Tensor((3, 20, 64), dtype)
    y: T.Tensor((20, 64), dtype)
    with T.Kernel(3, threads=128) as b:
        tile = T.alloc_fragment((32, 64), dtype)
        T.copy(x[b, 0, 0], tile)
        T.atomic_add(y[0, 0], tile)


@T.jit
def streamed(x: T.Tensor((3, 2, 5, 32), T.int32), y: T.Tensor((3, 2, 32), T.int32), workers):
    """Stream-K, over tiles in bands: every trip of every tile is added once."""
    with T.Kernel(workers, threads=32) as worker:
        total = T.alloc_fragment((32,), T.int32)
        count, share = schedulers.stream_k(6, 5, workers, worker)
        for number in T.serial(count):
            tile, first, trips = schedulers.part(share, number)
            row, column = schedulers.banded(tile, 3, 2, band=2)
            T.clear(total)
            for k in T.serial(trips):
                for i in T.Parallel(32):
                    total[i] += x[row, column, first + k, i]
            T.atomic_add(y[row, column, :], total)


@T.jit
def dealt(x: T.Tensor((6, 4, 2), T.int32)):
    """Each order reaches every tile, or a result would stay unwritten."""
    y, z = T.empty((6, 4, 2), T.int32), T.empty((6, 4), T.int32)
    with T.Kernel(48, threads=32) as tile:
        at = schedulers.banded_parts(tile, 6, 4, 2, band=4)
        y[at] = x[at] + tile
    with T.Kernel(24, threads=32) as tile:
        z[schedulers.remote_first(tile, 6, 4, rank=1, ranks=3)] = tile
    return y, z
