# Element-wise work straight on global memory, with a ragged last block.
# case add: dtype=float32,float16,int8,int64 block=256 threads=128 | N=1000 | N=1 | N=0
# case add: dtype=bfloat16 block=100,1024 threads=32,96 | N=1031
import wavetile.language as T


@T.jit
def add(a, b, dtype, block, threads):
    N = T.dynamic("N")
    a: T.Tensor((N,), dtype)
    b: T.Tensor((N,), dtype)
    c = T.empty((N,), dtype)
    with T.Kernel(T.ceildiv(N, block), threads=threads) as bx:
        for i in T.Parallel(block):
            c[bx * block + i] = a[bx * block + i] + b[bx * block + i]
    return c
