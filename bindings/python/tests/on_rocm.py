"""Calls kernels as a framework for ROCm would, with DLPack and an allocator. HIP is the emulator's."""

import ctypes
import os
from types import SimpleNamespace

import numpy as np
import pytest
import wavetile
import wavetile.language as T
from safetensors.numpy import save_file
from wavetile import _frameworks, kernels

ROCM = _frameworks.ROCM, 0
a, b = np.random.default_rng(0).standard_normal((2, 128, 128)).astype(np.float16)
save_file({"a": a, "b": b}, "inputs.safetensors")
inputs, site = wavetile.Params("inputs.safetensors"), wavetile._native.Site(ROCM, "")
given = [inputs._array(site, name) for name in "ab"]


pointer, new_capsule = ctypes.pythonapi.PyCapsule_GetPointer, ctypes.pythonapi.PyCapsule_New
pointer.argtypes, pointer.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.POINTER(ctypes.c_void_p)
new_capsule.argtypes, new_capsule.restype = (
    [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p],
    ctypes.py_object,
)


def download(array):
    """Reads it through HIP itself. A DLPack tensor starts with its address."""
    capsule, host = array.__dlpack__(), np.empty(array.shape, array.dtype)
    hip, source = ctypes.CDLL(os.environ["WAVETILE_HIP_LIBRARY"]), pointer(capsule, b"dltensor")[0]
    assert array.__dlpack_device__() == ROCM
    assert not hip.hipMemcpyAsync(*map(ctypes.c_void_p, (host.ctypes.data, source, host.nbytes)), 2, None)
    assert not hip.hipStreamSynchronize(None)
    return host


np.testing.assert_allclose(download(kernels.gemm(*given, split_k=2)), a.astype(float) @ b, atol=0.05)


@T.jit
def empty(like, shape, dtype):
    return T.empty(shape, dtype)


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
def describe(tensor, out):
    ctypes.memmove(out, pointer(tensor.capsule, b"dltensor"), 48)
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
def stream(kind, index, out):
    out[0] = None
    return 0


EXCHANGE = (ctypes.c_void_p * 7)(
    1, *[None] * 4, *(ctypes.cast(it, ctypes.c_void_p) for it in (describe, stream))
)
EXCHANGE_NAME = b"dlpack_exchange_api"


class Tensor:
    """Has DLPack's table of C functions, as PyTorch's do, and counts those that are alive."""

    __dlpack_c_exchange_api__ = new_capsule(EXCHANGE, EXCHANGE_NAME, None)
    made = alive = most = version = 0
    requires_grad = is_negated = False

    def __init__(self, array):
        self.array, self.capsule = array, array.__dlpack__()
        Tensor.made, Tensor.alive = Tensor.made + 1, Tensor.alive + 1
        Tensor.most = max(Tensor.most, Tensor.alive)

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def is_neg(self):
        return self.is_negated

    def __del__(self):
        Tensor.alive -= 1


@T.program
def powers(a, b):
    for _ in range(4):
        a = kernels.softmax(kernels.gemm(a, b))
    return a


def increment_version(tensors):
    for tensor in tensors:
        tensor.version += 1


framework, ended = _frameworks.named(__name__), []
framework.autograd = SimpleNamespace(
    is_grad_enabled=lambda: True,
    increment_version=increment_version,
    forward_ad=SimpleNamespace(_current_level=-1),
)
framework.end_gradient = lambda *call: ended.append(call)
framework.allocator = lambda dtype, _: (
    lambda shape, _: Tensor(empty(given[0], shape, dtype)),
    None,
)
result = powers(Tensor(given[0]), given[1])
expected = a.astype(float)
for _ in range(4):
    expected = np.exp(expected @ b)
    expected /= expected.sum(1, keepdims=True)
np.testing.assert_allclose(download(result.array), expected, atol=0.02)
# The argument and the result, and for the seven pieces of scratch no more than one launch's two.
assert (Tensor.made, Tensor.most, Tensor.alive) == (4, 4, 1), vars(Tensor)


SHIFT = 0


@T.jit
def add(x, y, by: T.float32, factors):
    x: T.Tensor((128, 128), T.float16)
    y: T.Tensor((128, 128), T.float16)
    z = T.empty((128, 128))
    with T.Kernel(128) as i:
        for j in T.Parallel(128):
            y[i, j] = x[i, j]
            z[i, j] = T.float32(x[i, j]) * by * factors[0] + SHIFT
    return z


# From the third like call on, only the addresses are new.
sources, spare, factors = (
    [Tensor(array) for array in given],
    Tensor(empty(given[0], (128, 128), "float16")),
    [1],
)
for SHIFT, by, factors[0], kind in [
    (0, 2, 1, tuple),
    (1, 2, 1, tuple),
    (1, 4, 1, tuple),
    (1, 4, 2, list),
    (1, 4, 8, list),
]:
    same = factors if kind is list else (1,)
    for source, values in zip(sources * 3, [a, b] * 3, strict=True):
        z = add(source, spare, by, factors=same)
        np.testing.assert_array_equal(download(z.array), values.astype(np.float32) * by * factors[0] + SHIFT)
        np.testing.assert_array_equal(download(spare.array), values)
    z = add(spare, spare, by, factors=same)
    np.testing.assert_array_equal(download(z.array), b.astype(np.float32) * by * factors[0] + SHIFT)

# A repeated call still marks what it writes, and sees a tensor that needs a gradient or is negated.
for call in (lambda: add(sources[0], spare, 1, (1,)), lambda: add(sources[0], by=1, y=spare, factors=(1,))):
    spare.version, sources[0].is_negated = 0, False
    for _ in range(5):
        call()
    assert (spare.version, sources[0].version, ended) == (5, 0, [])
    sources[0].requires_grad = True
    z = call()
    assert ended.pop()[1:] == ([sources[0]], [spare], [z])
    sources[0].requires_grad, sources[0].is_negated = False, True
    with pytest.raises(wavetile.ArgumentError, match="resolve_neg"):
        call()
