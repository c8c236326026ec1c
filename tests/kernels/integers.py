# Integer operators on every bit pattern, where they wrap, floor and shift out.
# data: bits
# case operators: dtype=int8,uint8,int16,uint16,int32,uint32,int64,uint64
import wavetile.language as T


@T.jit
def operators(a, b, dtype):
    a: T.Tensor((512,), dtype)
    b: T.Tensor((512,), dtype)
    y = T.empty((20, 512), dtype)
    with T.Kernel(1, threads=128):
        for i in T.Parallel(512):
            p, q = a[i], b[i]
            near = T.cast(T.cast(q, T.int32) % 80 - 8, dtype)
            results = [p + q, p - q, p * q, p // q, p % q, p // near, p % near, p // 7, p % 8, -p]
            results += [
                p & q,
                p | q,
                p ^ q,
                ~p,
                p << near,
                p >> near,
                T.min(p, q),
                T.max(p, q),
                T.abs(p),
                p < q,
            ]
            for n, result in enumerate(results):
                y[n, i] = result
    return y
