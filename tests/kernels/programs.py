# Several launches in one function, with scratch memory and work in place.
# case two_kernels: | N=300
# case program: | N=77
# case cropped: start=1,4
import wavetile.language as T


@T.jit
def two_kernels(x):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.float32)
    total = T.empty((1,), T.float32)
    blocks = T.ceildiv(N, 64)
    partial = T.alloc_global((blocks,), T.float32)
    with T.Kernel(blocks, threads=64) as bx:
        tile = T.alloc_fragment((1, 64), T.float32)
        line = T.alloc_fragment((1,), T.float32)
        T.copy(x[bx * 64], tile)
        T.reduce_sum(tile, line, dim=1)
        T.copy(line, partial[bx])
    with T.Kernel(1, threads=64):
        running = T.alloc_var(T.float32)
        for k in T.serial(blocks):
            running += partial[k]
        total[0] = running
    return total


@T.jit
def shifted(x, by):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    y = T.empty((N,), T.int32)
    with T.Kernel(T.ceildiv(N, 32), threads=64) as bx:
        for i in T.Parallel(32):
            y[bx * 32 + i] = x[bx * 32 + i + by] * 2
    return y


@T.jit
def accumulate(x, into):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    into: T.Tensor((N,), T.int32)
    with T.Kernel(T.ceildiv(N, 32), threads=64) as bx:
        for i in T.Parallel(32):
            into[bx * 32 + i] += x[bx * 32 + i]


@T.program
def program(x, state):
    N = T.dynamic("N")
    x: T.Tensor((N,), T.int32)
    state: T.Tensor((N,), T.int32)
    for by in [1, 5, 1]:
        x = shifted(x, by)
        accumulate(x, state)
    return x


@T.program
def cropped(x: T.Tensor((6, 80), T.float16), start=1):
    return x[:, start : start + 64].contiguous(), x.reshape(-1)[start : start + 256].astype(T.float32)
