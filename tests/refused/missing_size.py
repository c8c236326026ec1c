# wavetile compile -t amd/mi300x
import wavetile.language as T


@T.jit
def kernel(x):
    N = T.const("N")
    x: T.Tensor((N, 64), T.float16)
    with T.Kernel(1, threads=128):
        T.clear(x)
