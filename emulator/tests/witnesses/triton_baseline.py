"""Every case of the Triton baseline in benches/peers, on every architecture, with random data."""

import sys
from importlib.metadata import version

import numpy as np
from case import PEERS, Out, case, publish

F16, F32, I32 = np.float16, np.float32, np.int32


def vector_add(rng, _):
    n = 5008
    x, y = rng.standard_normal((2, n), F32)
    return {"n": n}, [x, y, Out(x + y), I32(n)]


def softmax(rng, _):
    x = 4 * rng.standard_normal((5, 3024), F32)
    weights = np.exp(x.astype(float) - x.max(1, keepdims=True))
    expected = weights / weights.sum(1, keepdims=True)
    return {"rows": 5}, [x, Out(expected.astype(F32), rtol=1e-5), I32(3024)]


def rms_norm(rng, _):
    x, weight = rng.standard_normal((5, 3024)).astype(F16), rng.standard_normal(3024).astype(F16)
    wide = x.astype(float)
    expected = wide * weight / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5)
    return {"rows": 5}, [x, weight, Out(expected.astype(F16), 1e-3, 1e-7), I32(3024), F32(1e-5)]


def gemm(rng, constants):
    m, n, k = 2 * constants["BM"], constants["BN"], 320
    a, b = (rng.standard_normal(shape).astype(F16) for shape in ((m, k), (k, n)))
    c = Out((a.astype(float) @ b.astype(float)).astype(F16), 1e-3, 1e-4)
    b = b.T if constants["TRANSPOSE_B"] else b
    return {"M": m, "N": n}, [a, b, c, I32(k), I32(k), I32(b.shape[1]), I32(n)]


def attention(rng, _):
    heads, seq, scale = 2, 384, 128**-0.5
    q, k, v = rng.standard_normal((3, heads, seq, 128)).astype(F16)
    scores = scale * q.astype(float) @ k.astype(float).transpose(0, 2, 1)
    weights = np.exp(np.where(np.tri(seq, dtype=bool), scores, -np.inf))
    out = Out((weights / weights.sum(2, keepdims=True) @ v).astype(F16), 1e-3, 1e-3)
    return {"seq": seq, "heads": heads}, [q, k, v, out, I32(seq), F32(scale)]


def make_cases(folder):
    sys.path.insert(0, str(PEERS))
    import triton_amd

    triton_amd.WAVE_SIZES["gfx1151"] = 32
    for arch in triton_amd.WAVE_SIZES:
        for peer in triton_amd.cases(arch):
            built = triton_amd.build(peer, arch, folder)
            sizes, args = globals()[built["kernel"]](np.random.default_rng(1), peer.constants)
            grid = [eval(size, sizes | peer.constants) for size in peer.grid]
            launch = grid, built["workgroup_size"], built["dynamic_lds_bytes"]
            code_object = folder / f"{peer.name}.{arch}.hsaco"
            null = np.uint64(0)
            yield case(peer.name, arch, code_object, built["kernel"], launch, [*args, null, null])


if __name__ == "__main__":
    publish(make_cases, sorted(PEERS.glob("*.py")), version("triton"))
