# wavetile compile -t amd/mi300x
import wavetile.language as T


@T.jit
def kernel(x):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        s = T.alloc_shard((64, 64), T.float16)
        T.copy(x, s)
