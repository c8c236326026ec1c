"""Kernels that several tests use."""

import wavetile.language as T


@T.jit
def axpy(a: T.float32, x, y, dtype=T.float32, block=256):
    n = T.dynamic("n")
    x: T.Tensor((n,), dtype)
    y: T.Tensor((n,), dtype)
    with T.Kernel(T.ceildiv(n, block), threads=64) as b:
        for i in T.Parallel(block):
            y[b * block + i] += a * x[b * block + i]


@T.jit
def apply(x, function):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float32)
    y = T.empty((M, N), T.float32)
    with T.Kernel(M, threads=64) as row:
        for j in T.Parallel(N):
            y[row, j] = function(x[row, j])
    return y


@T.program
def chain(x, count=3):
    """Each step but the last writes scratch memory, and the results are views."""
    x: T.Tensor((T.dynamic("M"), 8), T.float32)
    y = x
    for _ in range(count):
        y = apply(y, lambda value: value * 2 + 1)
    return y.reshape(-1, 2, 4)[:, 1], x.T


def line_of(text):
    """The number of the calling file's one line that ends in this comment."""
    import inspect

    lines = inspect.getsource(inspect.getmodule(inspect.currentframe().f_back)).splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {text}")]
    return number
