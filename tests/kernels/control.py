# Branches and loops that depend on loaded values and on the thread.
# range x: 1 30
# case collatz: | N=200
# case skipping: | limit=40 | limit=0
# case per_thread: threads=32,96,256 | scale=0.5
# case block_branch:
# case serial_rows:
import wavetile.language as T


@T.jit
def collatz(x):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    steps = T.empty((N,), T.int32)
    with T.Kernel(T.ceildiv(N, 150), threads=64) as bx:
        for i in T.Parallel(150):
            n = T.alloc_var(T.int32)
            count = T.alloc_var(T.int32)
            n = x[bx * 150 + i]
            while n > 1:
                n = T.if_then_else(n % 2 == 0, n // 2, 3 * n + 1)
                count += 1
            steps[bx * 150 + i] = count
    return steps


@T.jit
def skipping(x, limit: T.int32):
    x: T.Tensor((128, 12), T.int32)
    y = T.empty((128,), T.int32)
    with T.Kernel(1, threads=128):
        t = T.get_thread_binding()
        total = T.alloc_var(T.int32)
        for k in T.serial(t % 13):
            if x[t, k] % 3 == 0:
                continue
            if total > limit:
                break
            total += x[t, k]
        y[t] = total
    return y


@T.jit
def per_thread(x, scale: T.float32, threads):
    x: T.Tensor((threads, 4), T.float32)
    y = T.empty((3, threads), T.float32)
    with T.Kernel(1, threads=threads):
        t = T.get_thread_binding()
        own = T.alloc_local((4,), T.float32)
        s = T.alloc_shared((threads,), T.float32)
        total = T.alloc_var(T.float32)
        for k in T.vectorized(4):
            own[k] = x[t, k] * scale
        total = own[t % 4]
        s[t] = total
        y[0, t] = s[threads - 1 - t]
        y[1, t] = T.shfl_sync(total, 5, width=8)
        for step in T.unroll(5):
            total += T.shfl_xor(total, 1 << step)
        y[2, t] = total
    return y


@T.jit
def block_branch(x):
    x: T.Tensor((6, 8, 32), T.int32)
    y = T.empty((6, 8), T.int32)
    with T.Kernel(6, threads=128) as bx:
        s = T.alloc_shared((8, 32), T.int32)
        line = T.alloc_fragment((8,), T.int32)
        T.copy(x[bx, 0, 0], s)
        if s[3, 3] % 2 == 0:
            T.reduce_sum(s, line, dim=1)
        else:
            T.reduce_max(s, line, dim=1)
        line[2] += line[5]
        T.copy(line, y[bx, 0])
    return y


@T.jit
def serial_rows(x):
    x: T.Tensor((40, 12), T.int32)
    y = T.empty((40,), T.int32)
    with T.Kernel(1, threads=64):
        f = T.alloc_fragment((40, 12), T.int32)
        line = T.alloc_fragment((40,), T.int32)
        T.copy(x, f)
        for i in T.Parallel(40):
            line[i] = 0
            for j in T.serial(12):
                line[i] = line[i] * 3 + f[i, j]
        T.copy(line, y)
    return y
