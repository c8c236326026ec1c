import wavetile.language as T

X = T.Tensor((64, 64), T.float16)


@T.jit
def rank(x: X):
    with T.Kernel(1):
        x[0] = 1


@T.jit
def copy(x: X):
    with T.Kernel(1):
        s = T.alloc_shared((64, 32), T.float16)
        T.copy(x, s)


@T.jit
def gemm(x: X):
    with T.Kernel(1):
        a = T.alloc_shared((64, 32), T.float16)
        c = T.alloc_fragment((64, 64), T.float32)
        T.gemm(a, a, c)


@T.jit
def reduction(x: X):
    with T.Kernel(1):
        a = T.alloc_fragment((64, 32), T.float32)
        s = T.alloc_fragment((64,), T.float32)
        T.reduce_sum(a, s, dim=0)


@T.jit
def dynamic_tile(x: T.Tensor((T.dynamic("n"),))):
    with T.Kernel(1):
        T.alloc_shared(x.shape, T.float32)


@T.jit
def outside_a_tile(x: X):
    with T.Kernel(1):
        s = T.alloc_shared((8,), T.float32)
        s[8] = 1


@T.jit
def reshape(x: X):
    return x.reshape(5, 7)


@T.jit
def _square(x):
    N = T.const("N")
    x: T.Tensor((N, N), T.float16)
    with T.Kernel(1):
        x[0, 0] = N


@T.program
def argument_shape(x: X):
    _square(x[:32])


@T.program
def argument_type(x: T.Tensor((8, 8))):
    _square(x)


@T.program
def dynamic_for_const(x: T.Tensor((T.dynamic("n"), T.dynamic("n")), T.float16)):
    _square(x)


@T.jit
def combiner(x: X):
    with T.Kernel(1):
        a, b = T.alloc_fragment((64,)), T.alloc_fragment((64,))
        T.reduce((x, x), (a, b), lambda p, q, r, s: p + r)


@T.jit
def reduced_together(x: X):
    with T.Kernel(1):
        a, b = T.alloc_fragment((64,)), T.alloc_fragment((64,))
        T.reduce((x, x[:, 0:32]), (a, b), lambda p, q, r, s: (p + r, q + s))


@T.jit
def narrow_index(x: T.Tensor((200,))):
    with T.Kernel(1):
        T.reduce_argmax(x, T.alloc_fragment((1,), T.int8))
