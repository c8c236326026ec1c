# Kernels that only some instruction sets could get wrong.
# targets: all
# case bytes_multiplied: dtype=int8,uint8
# case beside_a_gemm:
import wavetile.language as T


@T.jit
def bytes_multiplied(x, dtype):
    """Each is nearly a dot product."""
    x: T.Tensor((5, 256), dtype)
    y = T.empty((4, 256), T.int32)
    with T.Kernel(1, threads=256):
        for i in T.Parallel(256):
            a, b, c, d, e = [T.int32(x[row, i]) for row in range(5)]
            for row, value in enumerate(
                [a * b % 15, a * c + (b * d ^ i), a * d + T.max(b * e, i), a * e + c * d + i]
            ):
                y[row, i] = value
    return y


@T.jit
def beside_a_gemm(a: T.Tensor((32, 8), T.bfloat16), b: T.Tensor((64, 32), T.bfloat16)):
    """With registers short, padding is tried before a swizzle. It would spread `left` over its neighbour."""
    y, z = T.empty((8, 64), T.float32), T.empty((32, 8), T.bfloat16)
    with T.Kernel(1, threads=256):
        left, neighbour = T.Pool().alloc((32, 8), T.bfloat16), T.Pool().alloc((32, 8), T.bfloat16)
        right, acc = T.alloc_fragment((64, 32), T.bfloat16), T.alloc_fragment((8, 64), T.float32)
        held = T.alloc_fragment((256, 160), T.float32)
        T.fill(held, 1)
        T.copy(a, left)
        T.copy(b[0, 0], neighbour)
        T.copy(b, right)
        T.gemm(left, right, acc, transpose_A=True, transpose_B=True, clear_accum=True)
        T.copy(acc, y)
        T.copy(held, y[8, 0])
        for i, j in T.Parallel(32, 8):
            z[i, j] = left[i, j] + neighbour[i, j]
    return y, z
