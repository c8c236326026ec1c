# Copies between every pair of spaces, with casts, ragged edges and starts that are not aligned.
# case through: N=128,75 rows=32 columns=64 shift=0 source=float16 middle=float16,float32 | M=45
# case through: N=200 rows=3,17 columns=200,7 shift=0,3 source=float32 middle=bfloat16 | M=20
# case through: N=96 rows=8 columns=32 shift=-5 source=int8,float64 middle=int32 | M=9
# case direct: N=64,33 | M=50
# case slices:
import wavetile.language as T


@T.jit
def through(x, rows, columns, shift, source, middle):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), source)
    y = T.empty((M, N), source)
    with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=128) as (bx, by):
        first = T.alloc_shared((rows, columns), source)
        second = T.alloc_fragment((rows, columns), middle)
        third = T.alloc_fragment((rows, columns), source)
        fourth = T.alloc_shared((rows, columns), middle)
        fifth = T.alloc_shared((rows, columns), middle)
        T.copy(x[by * rows, bx * columns + shift], first)
        T.copy(first, second)
        T.copy(second, third)
        T.copy(third, fourth)
        T.copy(fourth, fifth)
        T.copy(fifth, y[by * rows, bx * columns])
    return y


@T.jit
def direct(x):
    M, N = T.dynamic("M"), T.const("N")
    x: T.Tensor((M, N), T.float32)
    y = T.empty((M, N), T.float16)
    with T.Kernel(T.ceildiv(M, 16), threads=64) as bx:
        T.copy(x[bx * 16 : bx * 16 + 16, :], y[bx * 16 : bx * 16 + 16, :])
    return y


@T.jit
def slices(x):
    x: T.Tensor((3, 20, 2, 24), T.int32)
    y = T.empty((3, 32, 48), T.int32)
    with T.Kernel(3, threads=128) as bx:
        s = T.alloc_shared((32, 48), T.int32)
        f = T.alloc_fragment((32, 48), T.int32)
        T.fill(s, -1)
        T.copy(x[bx, 0:20, 1, 0:24], s[5:25, 8:32])
        T.copy(s, f)
        T.fill(f[16:32, 0:8], 50)
        T.copy(x[2 - bx, 0:8, 0, 0:16], f[0:8, 32:48])
        T.copy(f, y[bx, 0, 0])
    return y
