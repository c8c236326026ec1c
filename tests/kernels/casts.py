# Casts from random bit patterns to every type. Each rounds once, so all must agree exactly.
# data: bits
# case casts: source=float32,float16,bfloat16,float64,int32,uint32,int64,uint64,int8,uint8
# case casts: source=float8_e4m3fn,float8_e5m2,float8_e4m3fnuz,float8_e5m2fnuz,bool
import wavetile.language as T


@T.jit
def casts(x, source):
    x: T.Tensor((1024,), source)
    names = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float16", "bfloat16"]
    names += ["float32", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    results = [T.empty((1024,), name) for name in names]
    with T.Kernel(4, threads=128) as bx:
        for i in T.Parallel(256):
            for result in results:
                result[bx * 256 + i] = x[bx * 256 + i]
    return tuple(results)
