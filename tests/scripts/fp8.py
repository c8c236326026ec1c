# `mma.sync` on 8-bit floats, which only `dispatch=` chooses. It needs sm_89 or later.
# case product: dtype=float8_e4m3fn,float8_e5m2 turn_b=True,False
import wavetile.language as T


@T.jit
def product(a, b, dtype, turn_b):
    a: T.Tensor((70, 64), dtype)
    b: T.Tensor((48, 64) if turn_b else (64, 48), dtype)
    c = T.empty((70, 48), T.float32)
    with T.Kernel(2, threads=128) as block:
        left, right = T.alloc_shared((64, 64), dtype), T.alloc_shared(b.shape, dtype)
        acc = T.alloc_fragment((64, 48), T.float32)
        T.copy(a[block * 64, 0], left)
        T.copy(b, right)
        T.gemm(left, right, acc, transpose_B=turn_b, clear_accum=True, dispatch="mma_fp8")
        T.copy(acc, c[block * 64, 0])
    return c
