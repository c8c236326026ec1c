# wavetile run --device interpreter
import wavetile.language as T


@T.jit
def kernel(x):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        x[0, 0] = 1
        if T.get_thread_binding() < 40:
            T.sync_threads()
