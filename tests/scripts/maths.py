"""One function of floats at a time."""

import wavetile.language as T

OTHERS = {
    "divide": lambda x: 3 / x,
    "round_away": lambda x: T.round(x, "ties-away-from-zero"),
    "one_plus_erf": lambda x: 1 + T.erf(x),
    "normal_erf": lambda x: 0.5 + 0.5 * T.erf(x),
}


@T.jit
def unary(x, function, dtype="float32"):
    N = T.dynamic("N")
    x: T.Tensor((N,), dtype)
    y = T.empty((N,), dtype)
    with T.Kernel(T.ceildiv(N, 1024), threads=256) as bx:
        for i in T.Parallel(1024):
            value = x[bx * 1024 + i]
            y[bx * 1024 + i] = (OTHERS.get(function) or getattr(T, function))(value)
    return y
