# Casts from random bit patterns to every type. Each rounds once, so all must agree exactly.
# data: bits
# targets: all
# case casts: source=float32,float16,bfloat16,float64,int32,uint32,int64,uint64,int8,uint8
# case casts: source=float8_e4m3fn,float8_e5m2,float8_e4m3fnuz,float8_e5m2fnuz,float8_e8m0fnu
# case casts: source=float4_e2m1fn,int4,uint4,bool
# case packed: dtype=int4,uint4,float4_e2m1fn
# case lone: dtype=int4,uint4,float4_e2m1fn
import wavetile.language as T


@T.jit
def casts(x, source):
    x: T.Tensor((1024,), source)
    names = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float16", "bfloat16"]
    names += ["float32", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    results = [T.empty((1024,), name) for name in [*names, "float8_e8m0fnu"]]
    with T.Kernel(4, threads=128) as bx:
        for i in T.Parallel(256):
            for result in results:
                result[bx * 256 + i] = x[bx * 256 + i]
    return tuple(results)


@T.jit
def packed(x, dtype):
    x: T.Tensor((10, 64), T.int8)
    y = T.empty((10, 64), dtype)
    z = T.empty((10, 64), T.float16)
    with T.Kernel(2, threads=64) as bx:
        s = T.alloc_shared((8, 64), dtype)
        for i, j in T.Parallel(8, 64):
            s[i, j] = x[bx * 8 + i, j] >> 4
        T.copy(s, y[bx * 8, 0])
        T.copy(s, z[bx * 8, 0])
    return y, z


@T.jit
def lone(x, kept, dtype):
    """Elements that are stored without their neighbours: in odd rows, scattered, and by every thread."""
    x: T.Tensor((6, 37), T.int8)
    kept: T.Tensor((2, 37), dtype)
    y = T.empty((37, 6), dtype)
    with T.Kernel(2, threads=128) as bx:
        for i, j in T.Parallel(3, 37):
            y[j * 5 % 37, bx * 3 + i] = x[bx * 3 + i, j] >> 4
        for j in T.Parallel(12):
            kept[bx, 3 * j] = x[0, j] >> 4
        kept[bx, 36] = 3
    return y
