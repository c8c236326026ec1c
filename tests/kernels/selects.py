# Branches that only choose a value, and small arrays with a run-time index. Both become selects.
# case lower_triangle: n=64,50
# case two_sources: source=tensor,shared,written
# case codebook: entries=5,300 n=512,300
# case ladder:
# case running_best: n=7
# case own_rows: collide=False,True
# case guarded_array:
# case in_scopes:
# case carried: n=512,300
# case rotated_rows: dtype=float8_e4m3fn,float16,int32,int64
# case histogram: bins=3,8,40 dtype=int32,int8
import wavetile.language as T


@T.jit
def lower_triangle(x, y, n=64):
    x: T.Tensor((n, n), T.float16)
    y: T.Tensor((n, n), T.float16)
    with T.Kernel(1, threads=128):
        f = T.alloc_fragment((n, n), T.float16)
        T.copy(x, f)
        for i, j in T.Parallel(n, n):
            if j <= i:
                y[i, j] = f[i, j]
            else:
                y[i, j] = 0


@T.jit
def two_sources(x: T.Tensor((512,), T.int32), y: T.Tensor((512,), T.int32), source="tensor"):
    """Each side loads what the other must not: an element outside the tile, or one that is being written."""
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((256,), T.int32)
        T.copy(x[:256], s)
        for i in T.Parallel(256):
            if source == "tensor":
                if i < 100:
                    y[i] = x[i] + x[i - 3]
                else:
                    y[i] = x[i] * x[x[i]]
            elif source == "shared":
                if i < 200:
                    y[i] = s[i + 56]
                else:
                    y[i] = s[i - 200]
            elif i < 100:
                y[i] = y[i + 256]
            else:
                y[i] = y[i] + 1


@T.jit
def codebook(x, y, entries=256, n=2048):
    x: T.Tensor((n,), T.int32)
    y: T.Tensor((n,), T.float32)
    with T.Kernel(1):
        for j in T.Parallel(n):
            code, value = x[j] * 15 + j % 200, T.alloc_var(T.float32)
            for entry in list(range(entries)):
                if code == entry:
                    value = entry * entry * 0.25
            y[j] = value


@T.jit
def ladder(x: T.Tensor((16, 40), T.int32), y: T.Tensor((16, 40), T.int32)):
    with T.Kernel(1, threads=64):
        for i, j in T.Parallel(16, 40):
            a, b = T.alloc_var(T.int32, init=1), T.alloc_var(T.int32, init=2)
            if x[i, j] < -3:
                a = b
                b = a + x[i, j + 1]
            elif x[i, j] < 0:
                b = 5
            elif j % 3 == 0:
                a = a + b
                a = a * 3
            y[i, j] = a * 100 + b


@T.jit
def running_best(x: T.Tensor((9, 64), T.int32), y: T.Tensor((2, 64), T.int32), n):
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        best, place = T.alloc_var(T.int32, init=-9), T.alloc_var(T.int32)
        for k in T.serial(n + x[0, 0] % 3):
            if x[k, t] > best:
                best = x[k, t]
                place = k
            if k % 2 == 1:
                best -= 1
        y[0, t] = best
        y[1, t] = place


@T.jit
def own_rows(x: T.Tensor((256, 8), T.float16), y: T.Tensor((256, 8), T.float16), collide=False):
    """Where a thread of each side stores to one element, the second side's value stays."""
    with T.Kernel(1, threads=256):
        t = T.get_thread_binding()
        row = t % 128 if collide else t
        for j in T.vectorized(8):
            if (t < 128) if collide else (j <= t % 8):
                y[row, j] = x[t, j]
            else:
                y[row, j] = -x[t, j]


@T.jit
def guarded_array(x: T.Tensor((64,), T.int32), y: T.Tensor((64, 4), T.int32)):
    """Only the branch keeps the index inside the array."""
    with T.Kernel(1, threads=64):
        t, own = T.get_thread_binding(), T.alloc_local((4,), T.int32)
        for j in T.unroll(4):
            own[j] = j
        place = x[t]
        if place >= 0 and place < 4:
            own[place] = t
        for j in T.unroll(4):
            y[t, j] = own[j]


@T.jit
def carried(x, y, n):
    """One variable is each iteration's own, and the other is set before the loop and only read in it."""
    x: T.Tensor((n,), T.int32)
    y: T.Tensor((n,), T.int32)
    with T.Kernel(1, threads=64):
        base, own = T.alloc_var(T.int32, init=x[0]), T.alloc_var(T.int32)
        for i in T.Parallel(n):
            own = x[i] + base
            before = own
            own = own * own
            y[i] = own - before


@T.jit
def in_scopes(x: T.Tensor((4, 96), T.int32), y: T.Tensor((4, 96), T.int32)):
    with T.Kernel(1, threads=128), T.scope(32) as row:
        for j in T.Parallel(96):
            if x[row, j] > j % 5:
                y[row, j] = x[row, j] + row
            else:
                y[row, j] = -j


@T.jit
def rotated_rows(x, y, dtype=T.float8_e4m3fn):
    x: T.Tensor((256, 4, 4), dtype)
    y: T.Tensor((256, 4, 4), dtype)
    with T.Kernel(1, threads=256):
        t, own = T.get_thread_binding(), T.alloc_local((4, 4), dtype)
        for i in T.unroll(4):
            for j in T.vectorized(4):
                own[j, i] = x[t, i, j]
        for i in T.unroll(4):
            for j in T.vectorized(4):
                y[t, (i + t) % 4, j] = own[(i + t) % 4, j]


@T.jit
def histogram(x, y, bins=8, dtype=T.int32):
    x: T.Tensor((20, 64), T.int32)
    y: T.Tensor((64, bins, 2), dtype)
    with T.Kernel(1, threads=64):
        t, own = T.get_thread_binding(), T.alloc_local((bins, 2), dtype)
        for b in T.unroll(bins):
            own[b, 0] = 0
            own[b, 1] = b
        for k in T.serial(18 + x[0, 0] % 3):
            own[x[k, t] % bins, 1] += 1
        for b in T.unroll(bins):
            for j in T.unroll(2):
                y[t, b, j] = own[b, j]
