# A pipelined GEMM with a bias, at tiles that the tuned paths take and at some that they do not.
# targets: all
# case linear: N=256 K=192 | M=130 | M=1
# case linear: N=72 K=200,36,33 block_m=64 block_n=64 block_k=32 threads=128 | M=77
# case linear: N=64 K=32,64,160 block_m=64 block_n=64 block_k=32 stages=0,1,2,4 threads=128 | M=64
# case linear: N=100 K=64 block_m=16,48 block_n=32,96 block_k=16 threads=64,256 | M=50
import wavetile.language as T


@T.jit
def linear(x, w, bias, block_m=128, block_n=128, block_k=64, stages=3, threads=256):
    M = T.dynamic("M")
    N, K = T.const("N, K")
    x: T.Tensor((M, K), T.float16)
    w: T.Tensor((N, K), T.float16)
    bias: T.Tensor((N,), T.float32)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(M, block_m), threads=threads) as (bx, by):
        xs = T.alloc_shared((block_m, block_k), T.float16)
        ws = T.alloc_shared((block_n, block_k), T.float16)
        acc = T.alloc_fragment((block_m, block_n), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
            T.copy(x[by * block_m, k * block_k], xs)
            T.copy(w[bx * block_n, k * block_k], ws)
            T.gemm(xs, ws, acc, transpose_B=True)
        for i, j in T.Parallel(block_m, block_n):
            acc[i, j] += bias[bx * block_n + j]
        T.copy(acc, y[by * block_m, bx * block_n])
    return y
