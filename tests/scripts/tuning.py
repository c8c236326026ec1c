import wavetile.language as T
from tilelang.autotuner import autotune

BLOCKS = [{"block": 64}, {"block": 256}, {"block": 1024}]


@T.autotune(configs=BLOCKS)
@T.jit
def in_place(x, total: T.Tensor((1,), T.int32), block):
    n = T.dynamic("n")
    x: T.Tensor((n,), T.int32)
    with T.Kernel(T.ceildiv(n, block), threads=64) as b:
        for i in T.Parallel(block):
            T.atomic_add(total[0], x[b * block + i])
            x[b * block + i] = 2 * x[b * block + i] + 1


def faults(n):
    return [{"fault": fault} for fault in ("none", "wrong", "short", "stray", "huge", "refused", "scratch")]


@autotune(configs=faults)
@T.jit(out_idx=[1])
def flawed(n, fault):
    assert fault != "refused", "not this one"

    @T.prim_func
    def double(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
        through = T.alloc_global((n,), "float32") if fault == "scratch" else y
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((1 << 16 if fault == "huge" else n,), "float32")
            T.copy(x, tile[0:n])
            for i in T.Parallel(n - (fault == "short")):
                far = T.int32(x[i] < 100) << 14 if fault == "stray" else 0
                through[i] = tile[n - 1 - i + far] * (2.01 if fault == "wrong" else 2)
        if fault == "scratch":
            with T.Kernel(1):
                T.copy(through, y)

    return double


@T.jit
def untuned(x: T.Tensor((4,))):
    with T.Kernel(1):
        T.clear(x)


@T.autotune(configs=[{"block": 8}, {"block": 256}, {"block": 4}])
@T.program
def gathered(x, index: T.Tensor((1,), T.int32), block):
    n = T.dynamic("n")
    x: T.Tensor((n,), T.float32)
    T.assume(n % block == 0)
    y = T.empty((n,), T.float32)
    with T.Kernel(n // block, threads=64) as b:
        tile = T.alloc_shared((block,), T.float32)
        T.copy(x[b * block], tile)
        for i in T.Parallel(block):
            y[b * block + i] = tile[i + index[0]] + (block == 4)
    T.io.store(y, "y")


@T.autotune(configs=[{"block": 8}, {"block": 256}])
@T.program
def ragged(x: T.Tensor((T.dynamic("n"),)), block, passes=1):
    """Right only where `block` divides the size."""
    for _ in range(passes):
        with T.Kernel(x.shape[0] // block, threads=64) as b:
            for i in T.Parallel(block):
                x[b * block + i] *= 2


@T.autotune(configs=BLOCKS, ref_prog=lambda x: x)
@T.jit
def judged(x: T.Tensor((4,)), block):
    with T.Kernel(1):
        T.clear(x)
