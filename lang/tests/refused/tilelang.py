# Text that would give other numbers in TileLang than in Python.
import tilelang.language as T

X = T.Tensor((64,), T.uint32)


@T.jit
def value_bound_anew(x: X):
    with T.Kernel(2) as b:
        at = b * 32
        for k in range(4):
            at = at + k
            x[at] = 0


@T.jit
def index_that_is_always_negative(x: X):
    with T.Kernel(1):
        for i in T.Parallel(4):
            x[i] = x[i - 4]


@T.jit
def mixed_hash(x: X, seed: T.int32):
    with T.Kernel(1):
        x[0] = x[0] * seed >> 16


@T.jit
def narrow_sum(x: T.Tensor((2,), T.uint8)):
    with T.Kernel(1):
        x[0] = (x[0] + x[1]) >> 1
