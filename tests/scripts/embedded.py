"""Functions whose names, parameters and results are awkward in Rust."""

import wavetile.language as T
from layers import layer  # noqa: F401


@T.jit
def type(self, move: T.int8, stream: T.bool):
    self: T.Tensor((1, 3), T.float32)
    up = T.empty((3,), T.float32)
    down = T.empty((3,), T.float32)
    with T.Kernel(1, threads=64):
        for j in T.Parallel(3):
            by = T.if_then_else(stream, T.cast(move, T.float32), 0.0)
            up[j] = self[0, j] + by
            down[j] = self[0, j] - by
    return up, down


@T.program
def save(x: T.Tensor((3,), T.float32)):
    T.io.store(x, "x")
