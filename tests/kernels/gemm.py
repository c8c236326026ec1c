# One GEMM with its operands in either space and order, in each type, and with every size dynamic.
# targets: all
# case tile: a_in=shared,fragment b_in=shared,fragment turn_a=False,True turn_b=False,True
# case tile: dtype=bfloat16,float32,float8_e4m3fn,float8_e4m3fnuz,float8_e5m2 turn_b=False,True
# case tile: dtype=int8 total=int32 turn_b=False,True
# case tile: dtype=float64 total=float64 m=16 n=16 k=8
# case tile: m=3,40 n=1,2,24 k=5,40
# case tile: m=128 n=64 k=16 threads=32,192,512
# case dynamic: | M=70 N=50 K=100 | M=64 N=64 K=64 | M=5 N=3 K=0
# case chained:
# case staged:
# case both_ways: depth=64,448
import wavetile.language as T


@T.jit
def tile(
    a,
    b,
    m=64,
    n=32,
    k=32,
    dtype="float16",
    total="float32",
    a_in="shared",
    b_in="shared",
    turn_a=False,
    turn_b=False,
    threads=128,
):
    a_shape = (k, m) if turn_a else (m, k)
    b_shape = (n, k) if turn_b else (k, n)
    a: T.Tensor(a_shape, dtype)
    b: T.Tensor(b_shape, dtype)
    c = T.empty((m, n), total)
    allocate = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}
    with T.Kernel(1, threads=threads):
        left = allocate[a_in](a_shape, dtype)
        right = allocate[b_in](b_shape, dtype)
        acc = T.alloc_fragment((m, n), total)
        T.copy(a, left)
        T.copy(b, right)
        T.fill(acc, 3)
        T.gemm(left, right, acc, transpose_A=turn_a, transpose_B=turn_b)
        T.copy(acc, c)
    return c


@T.jit
def dynamic(a, b):
    M, N, K = T.dynamic("M, N, K")
    a: T.Tensor((M, K), T.float16)
    b: T.Tensor((K, N), T.float16)
    c = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(N, 64), T.ceildiv(M, 64), threads=128) as (bx, by):
        left = T.alloc_shared((64, 32), T.float16)
        right = T.alloc_shared((32, 64), T.float16)
        acc = T.alloc_fragment((64, 64), T.float32)
        T.fill(acc, 1)
        for k in T.Pipelined(T.ceildiv(K, 32), num_stages=2):
            T.copy(a[by * 64, k * 32], left)
            T.copy(b[k * 32, bx * 64], right)
            T.gemm(left, right, acc, clear_accum=k == 0)
        T.copy(acc, c[by * 64, bx * 64])
    return c


@T.jit
def chained(a, b):
    """An accumulator becomes the left operand of one GEMM and the right of another."""
    a: T.Tensor((64, 32), T.float16)
    b: T.Tensor((32, 64), T.float16)
    c = T.empty((64, 32), T.float32)
    d = T.empty((32, 64), T.float32)
    with T.Kernel(1, threads=128):
        left = T.alloc_shared((64, 32), T.float16)
        right = T.alloc_shared((32, 64), T.float16)
        product = T.alloc_fragment((64, 64), T.float32)
        narrow = T.alloc_fragment((64, 64), T.float16)
        first = T.alloc_fragment((64, 32), T.float32)
        second = T.alloc_fragment((32, 64), T.float32)
        T.copy(a, left)
        T.copy(b, right)
        T.gemm(left, right, product, clear_accum=True)
        T.copy(product, narrow)
        T.gemm(narrow, left, first, clear_accum=True)
        T.gemm(right, narrow, second, clear_accum=True)
        T.copy(first, c)
        T.copy(second, d)
    return c, d


@T.jit
def staged(a, b):
    """The operands are slices of larger tiles."""
    a: T.Tensor((2, 64, 64), T.float16)
    b: T.Tensor((96, 64), T.float16)
    c = T.empty((64, 32), T.float32)
    with T.Kernel(1, threads=128):
        left = T.alloc_shared((2, 64, 64), T.float16)
        right = T.alloc_shared((96, 64), T.float16)
        acc = T.alloc_fragment((64, 32), T.float32)
        T.copy(a, left)
        T.copy(b, right)
        T.clear(acc)
        for k in T.serial(2):
            T.gemm(left[k, :, 32:64], right[k * 40 : k * 40 + 32, 8:40], acc)
        T.copy(acc, c)
    return c


@T.jit
def both_ways(a, b, depth):
    """One tile is B both ways. The larger leaves most GPUs no room for a second copy."""
    a: T.Tensor((32, depth), T.float16)
    b: T.Tensor((48, depth), T.float16)
    c = T.empty((32, depth), T.float32)
    with T.Kernel(1, threads=128):
        left = T.alloc_fragment((32, depth), T.float16)
        right = T.alloc_shared((48, depth), T.float16)
        product = T.alloc_fragment((32, 48), T.float32)
        narrow = T.alloc_shared((32, 48), T.float16)
        acc = T.alloc_fragment((32, depth), T.float32)
        T.copy(a, left)
        T.copy(b, right)
        T.gemm(left, right, product, transpose_B=True, clear_accum=True)
        T.copy(product, narrow)
        T.gemm(narrow, right, acc, clear_accum=True)
        T.copy(acc, c)
    return c
