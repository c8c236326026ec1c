# wavetile compile -t amd/mi300x
import wavetile.language as T


@T.jit
def f(x: T.Tensor((128,), T.int32)):
    with T.Kernel(1, threads=128):
        t = T.thread_binding(0, 64, thread="threadIdx.x")
        x[t] = 1
