# wavetile run --device interpreter
import wavetile.language as T


@T.jit
def kernel(x, places):
    x: T.Tensor((64, 64), T.float16)
    places: T.Tensor((64,), T.float16)
    with T.Kernel(1, threads=128):
        for i in T.Parallel(64):
            x[0, T.int32(places[i])] = 1 + i
