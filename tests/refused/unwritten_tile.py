# wavetile run --device interpreter
import wavetile.language as T


@T.jit
def kernel(x):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        s = T.alloc_shared((64, 64), T.float16)
        T.clear(s[0:60, :])
        T.copy(s, x)
