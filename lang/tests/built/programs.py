import wavetile.language as T
from layers import _adder


# The callee's `n` is not the caller's, and that the halves are equal is checked at each call.
@T.program
def halves(x: T.Tensor((T.dynamic("n"), 8)), z: T.Tensor((T.dynamic("m"),))):
    T.assume(x.shape[0] % 2 == 0)
    total = _adder(128)(x.reshape(-1), z)
    return total


# A tensor that is made from weights and then changed by an input is no weight.
@T.program
def changed(x: T.Tensor((64,)), weights: T.Params):
    total = _adder(64)(weights["layer.0.bias"], weights["layer.1.bias"])
    with T.Kernel(1):
        T.atomic_add(total, x)
    return _adder(64)(total, total)
