# targets: all
# case last_ticket: | N=5
# case look_back: dtype=int32,float16,float64 | N=4
# case set_bits: dtype=int32,uint16,int64
# case votes: threads=96,256
import wavetile.language as T


@T.jit
def last_ticket(x):
    """The workgroup that takes the last ticket sees what all the threads of the others wrote."""
    N = T.dynamic("N")
    x: T.Tensor((N, 128), T.int32)
    parts, ticket, y = T.empty((N, 128), T.int32), T.empty((1,), T.int32), T.empty((128,), T.int32)
    with T.Kernel(1, threads=64):
        T.clear(ticket)
    with T.Kernel(N, threads=128) as block:
        before = T.alloc_shared((1,), T.int32)
        total = T.alloc_fragment((128,), T.int32)
        for i in T.Parallel(128):
            parts[block, i] = x[block, i] * 2
        if T.get_thread_binding() == 0:
            before[0] = T.atomic_add(ticket[0], 1, memory_order="acq_rel", return_prev=True)
        if before[0] == N - 1:
            T.clear(total)
            for n in T.serial(N):
                for i in T.Parallel(128):
                    total[i] += parts[n, 127 - i]
            T.copy(total, y)
    return y


@T.jit
def look_back(x, dtype):
    """Each workgroup spins until the one before it has published its sums."""
    N = T.dynamic("N")
    x: T.Tensor((N, 128), T.int32)
    y, flags = T.empty((N, 128), T.int32), T.empty((N,), dtype)
    with T.Kernel(1, threads=64):
        T.clear(flags)
    with T.Kernel(N, threads=128) as block:
        thread = T.get_thread_binding()
        if thread == 0 and block > 0:
            while T.atomic_load(flags[block - 1], memory_order="acquire") == 0:
                pass
        for i in T.Parallel(128):
            y[block, i] = x[block, i] + y[block - 1, 127 - i]
        if thread == 0:
            T.atomic_store(flags[block], 3)
    return y, flags


@T.jit
def set_bits(x, dtype):
    x: T.Tensor((3, 50), T.int32)
    y, sums = T.empty((3,), dtype), T.empty((50,), T.int32)
    with T.Kernel(1, threads=64):
        T.clear(y)
        T.clear(sums)
    with T.Kernel(3, threads=64) as block:
        for i in T.Parallel(50):
            T.atomic_or(y[i % 3], 1 << (x[block, i] + 7), memory_order="release")
        T.atomic_add(sums, x[block, :], memory_order="seq_cst")
    return y, sums


@T.jit
def votes(x, threads):
    x: T.Tensor((4, threads), T.int32)
    y = T.empty((4, 3, threads), T.int32)
    with T.Kernel(1, threads=threads):
        thread = T.get_thread_binding()
        for k in T.serial(4):
            y[k, 0, thread] = T.syncthreads_count(x[k, thread] > 0)
            y[k, 1, thread] = T.syncthreads_and(x[k, thread] > 2 * k - 10)
            if T.syncthreads_or(x[k, thread] > 4 + k):
                T.fill(y[k, 2, :], 1)
            else:
                T.clear(y[k, 2, :])
    return y
