# GEMMs whose operands have a power of two for each 32 elements along K.
# range of_a: 125 129
# range of_b: 126 128
# targets: all
# case scaled: a_type=float8_e4m3fn,float4_e2m1fn b_type=float8_e5m2,float4_e2m1fn held=shared,fragment
# case scaled: m=40 n=24 depth=96 turn=False,True
import wavetile.language as T


@T.jit
def scaled(
    a,
    b,
    of_a,
    of_b,
    a_type="float8_e4m3fn",
    b_type="float8_e4m3fn",
    held="shared",
    m=64,
    n=32,
    depth=256,
    turn=True,
):
    blocks = depth // 32
    a: T.Tensor((m, 3 * depth), a_type)
    b: T.Tensor((n, 3 * depth) if turn else (3 * depth, n), b_type)
    of_a: T.Tensor((m, 3 * blocks), T.uint8)
    of_b: T.Tensor((n, 3 * blocks), T.uint8)
    c = T.empty((m, n), T.float32)
    allocate = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}[held]
    with T.Kernel(1, threads=128):
        left = T.alloc_shared((m, depth), a_type)
        right = T.alloc_shared((n, depth) if turn else (depth, n), b_type)
        left_scales, right_scales = allocate((m, blocks), T.uint8), allocate((n, blocks), T.uint8)
        acc = T.alloc_fragment((m, n), T.float32)
        T.clear(acc)
        for k in T.Pipelined(3, num_stages=2):
            T.copy(a[0, k * depth], left)
            T.copy(b[0, k * depth] if turn else b[k * depth, 0], right)
            T.copy(of_a[0, k * blocks], left_scales)
            T.copy(of_b[0, k * blocks], right_scales)
            T.gemm(left, right, acc, transpose_B=turn, scale_A=left_scales, scale_B=right_scales)
        T.copy(acc, c)
    return c
