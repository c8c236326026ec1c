# wavetile run --device interpreter
import wavetile.language as T


@T.jit
def kernel(x):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        for i, j in T.Parallel(64, 64):
            x[i, 0] = 1 + j
