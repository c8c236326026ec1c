# wavetile compile -t amd/mi300x
import wavetile.language as T


@T.jit
def kernel(x):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        xs = T.alloc_shared((256, 128), T.float16)
        ws = T.alloc_shared((128, 128), T.float16)
        T.copy(x[0, 0], xs)
        T.copy(x[0, 0], ws)
        T.rocm.s_barrier()
        for i, j in T.Parallel(64, 64):
            x[i, j] = xs[j, i] + ws[j, i]
