"""GEMMs in workgroups that are not whole waves."""

# case product: threads=16,32,96 | K=100
# case own_values:
# targets: all
import wavetile.language as T


@T.jit
def product(a, b, counts, threads):
    """What each thread does by itself must be done once."""
    K = T.dynamic("K")
    a: T.Tensor((40, K), T.float16)
    b: T.Tensor((K, 24), T.float16)
    counts: T.Tensor((threads + 2,), T.int32)
    c = T.empty((40, 24), T.float32)
    with T.Kernel(1, threads=threads):
        t = T.get_thread_binding()
        xs, ws = T.alloc_shared((40, 32), T.float16), T.alloc_shared((32, 24), T.float16)
        acc = T.alloc_fragment((40, 24), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, 32), num_stages=2):
            T.copy(a[0, k * 32], xs)
            T.copy(b[k * 32, 0], ws)
            T.gemm(xs, ws, acc)
        T.copy(acc, c)
        counts[t] += T.shfl_xor(t, 3, width=16)
        T.atomic_add(counts[threads], 1)
        if t % 5 == 0:
            T.atomic_add(counts[threads + 1], t)
    return c


@T.jit
def own_values(a):
    """Each thread sums its own iterations, so more threads would change the parts."""
    a: T.Tensor((32, 32), T.float16)
    c, total = T.empty((32, 32), T.float32), T.empty((1,), T.float32)
    with T.Kernel(1, threads=32):
        xs, acc = T.alloc_shared((32, 32), T.float16), T.alloc_fragment((32, 32), T.float32)
        own = T.alloc_local((1,), T.float32)
        T.copy(a, xs)
        T.gemm(xs, xs, acc, clear_accum=True)
        T.copy(acc, c)
        own[0] = 0
        total[0] = 0
        for i, j in T.Parallel(32, 32):
            own[0] += acc[i, j]
        T.atomic_add(total[0], own[0])
    return c, total
