# wavetile compile -t amd/mi300x -D blok=32
import wavetile.language as T


@T.jit
def kernel(x, block=16):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        T.clear(x[0:block, :])
