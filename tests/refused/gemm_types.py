# wavetile compile -t amd/mi300x
import wavetile.language as T


@T.jit
def kernel(x):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        a = T.alloc_shared((64, 64), T.float16)
        c = T.alloc_fragment((64, 64), T.int32)
        T.copy(x, a)
        T.gemm(a, a, c)
