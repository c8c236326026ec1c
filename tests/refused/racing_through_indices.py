# wavetile run --device interpreter
import wavetile.language as T


@T.jit
def kernel(x):
    x: T.Tensor((64, 64), T.float16)
    with T.Kernel(1, threads=128):
        places = T.alloc_shared((64,), T.float16)
        T.copy(x[1, :], places)
        for i in T.Parallel(64):
            x[0, T.int32(places[i])] = 1 + i
