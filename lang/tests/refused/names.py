import torch

import wavetile.language as T

X = T.Tensor((64, 64), T.float16)


@T.jit
def variable(x: X, block_size=8):
    with T.Kernel(block_sise):
        pass


@T.jit
def in_namespace(x: X):
    with T.Kernel(1):
        T.alloc_shard((8,), T.float16)


@T.jit
def keyword(x: X):
    with T.Kernel(1, thread=64):
        pass


@T.jit
def element_type(x: T.Tensor((8,), "flaot16")):
    pass


@T.jit
def library(x: X):
    torch.manual_seed(0)


@T.jit
def after_its_block(x: X):
    with T.Kernel(1):
        for i in T.Parallel(4):
            last = x[i, 0]
        x[0, 0] = last


@T.jit
def other_kernels_tile(x: X):
    with T.Kernel(1):
        s = T.alloc_shared((64, 64), T.float16)
        T.copy(x, s)
    with T.Kernel(1):
        T.copy(s, x)


@T.jit
def assertion(x: X, tile=48):
    assert 64 % tile == 0, f"{tile} does not divide 64"


@T.jit
def unfixed_size(x: X):
    with T.Kernel(T.dynamic("n")):
        x[0, 0] = 1


@T.program
def weight(weights: T.Params):
    return weights["layer.1.wieght"]


@T.program
def setting(weights: T.Params):
    return weights.config["hidden_dim"]


@T.jit
def outer_variable(x: X):
    with T.Kernel(1):
        total = T.alloc_var(T.int32)

        @T.macro
        def add(n):
            total = total + n

        add(1)
