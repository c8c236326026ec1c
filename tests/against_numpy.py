"""Holds the interpreter to NumPy, one primitive at a time, and `wavetile run` to every form of its files.

Usage: python tests/against_numpy.py PATH_OF_WAVETILE
"""

import itertools
import math
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

WAVETILE = sys.argv.pop(1)
TESTS = Path(__file__).parent
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
rng = np.random.default_rng(0)


def run(function, inputs, /, save=np.save, **defines):
    """Interprets a function, and gives its outputs by name."""
    with tempfile.TemporaryDirectory() as folder:
        command = [WAVETILE, "run", f"{TESTS}/{function}", "--device", "interpreter", "-o", f"{folder}/out"]
        for name, value in inputs.items():
            if isinstance(value, np.ndarray):
                with open(f"{folder}/{name}.npy", "wb") as file:
                    save(file, value)
                value = f"{folder}/{name}.npy"
            command += ["-i", f"{name}={value}"]
        command += [f"-D{name}={value}" for name, value in defines.items()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return {path.stem: np.load(path) for path in Path(folder, "out").glob("*.npy")}


def normal(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


class Primitives(unittest.TestCase):
    def test_copy_casts_and_reads_zero_past_the_edge(self):
        x = normal(20, 50)
        for shift in [-5, 3]:
            options = dict(rows=8, columns=32, shift=shift, source="float32", middle="float16")
            padded = np.pad(x, [(0, 0), (5, 5)])[:, 5 + shift : 55 + shift]
            assert_array_equal(
                run("kernels/copy.py:through", dict(x=x), **options)["y"], padded.astype("float16")
            )

    def test_copy_and_fill_of_slices(self):
        x = rng.integers(-99, 99, (3, 20, 2, 24), dtype="int32")
        y = np.full((3, 32, 48), -1)
        y[:, 5:25, 8:32] = x[:, :, 1]
        y[:, 16:32, 0:8] = 50
        y[:, 0:8, 32:48] = x[::-1, 0:8, 0, 0:16]
        assert_array_equal(run("kernels/copy.py:slices", dict(x=x))["y"], y)

    def test_gemm(self):
        types = [("float16", "float32"), ("int8", "int32"), ("float64", "float64")]
        for turn_a, turn_b, (dtype, total) in itertools.product([False, True], [False, True], types):
            a, b = (np.clip(normal(*shape) * 40, -128, 127).astype(dtype) for shape in [(5, 13), (13, 7)])
            inputs = dict(a=a.T if turn_a else a, b=b.T if turn_b else b)
            c = run(
                "kernels/gemm.py:tile",
                inputs,
                m=5,
                n=7,
                k=13,
                dtype=dtype,
                total=total,
                turn_a=turn_a,
                turn_b=turn_b,
            )
            assert_allclose(c["c"], wide(a) @ wide(b) + 3, rtol=1e-7 if total == "float32" else 1e-12)

    def test_pipelined_gemm_with_ragged_edges(self):
        a, b = normal(70, 100, dtype="float16"), normal(100, 50, dtype="float16")
        assert_allclose(run("kernels/gemm.py:dynamic", dict(a=a, b=b))["c"], wide(a) @ wide(b), atol=1e-5)

    def test_reductions(self):
        for dim, clear, dtype in itertools.product([0, 1], [True, False], ["float32", "int32"]):
            x = (normal(2, 5, 9) * 4).astype(dtype)
            kinds = dict(sum=(np.add, x), max=(np.fmax, x - 8), min=(np.fmin, x), absmax=(np.fmax, abs(x)))
            for kind, (combine, terms) in kinds.items():
                y = run(
                    "kernels/reduce.py:matrix",
                    dict(x=x),
                    rows=5,
                    columns=9,
                    dim=dim,
                    kind=kind,
                    dtype=dtype,
                    clear=clear,
                )
                expected = combine.reduce(wide(terms), axis=dim + 1)
                assert_allclose(y["y"], expected if clear else combine(expected, 5), rtol=1e-7)
        x = normal(6, 10, 16, dtype="float16")
        for dim in range(3):
            assert_allclose(
                run("kernels/reduce.py:cube", dict(x=x), dim=dim)["y"],
                wide(x).sum(dim, keepdims=True),
                rtol=1e-7,
            )

    def test_reductions_with_a_combiner_keep_the_order(self):
        for (rows, columns), dim, clear in itertools.product([(5, 1), (6, 37)], [0, 1], [True, False]):
            a, b = rng.integers(-7, 8, (2, rows, columns), dtype="int32")
            sizes = dict(rows=rows, columns=columns, dim=dim, clear=clear)
            y = run("kernels/combiners.py:affine", dict(a=a, b=b), **sizes)["y"]
            scale, shift = (np.full(y.shape[1], first, "int32") for first in ((1, 0) if clear else (3, 5)))
            for by, plus in zip(np.moveaxis(2 * a + 1, dim, 0), np.moveaxis(b, dim, 0), strict=True):
                scale, shift = scale * by, shift * by + plus
            assert_array_equal(y, [scale, shift])
        x = normal(3, 1000, dtype="float16")
        expected = (wide(x) - wide(x).mean(1, keepdims=True)) / wide(x).std(1, keepdims=True)
        assert_allclose(run("kernels/combiners.py:welford", dict(x=x))["y"], expected, atol=1e-5)

    def test_reductions_to_an_index_take_the_first(self):
        x = rng.integers(-2, 3, (12, 40)).astype("float32")
        tile = x * 3 // 2
        tile[(tile == 1) | (np.arange(12) == 3)[:, None]] = np.nan
        for kind, dim, nans in itertools.product(["argmax", "argmin"], [0, 1], [False, True]):
            terms = tile if nans else np.nan_to_num(tile, nan=-99 if kind == "argmax" else 99)
            y = run("kernels/combiners.py:index", dict(x=x), kind=kind, dim=dim, nans=nans)["y"]
            assert_array_equal(y, getattr(np, kind)(terms, dim))

    def test_scans(self):
        x = normal(12, 40)
        for dim, reverse in itertools.product([0, 1], [False, True]):
            expected = np.flip(np.flip(wide(x), dim).cumsum(dim), dim) if reverse else wide(x).cumsum(dim)
            assert_allclose(
                run("kernels/scan.py:cumsum", dict(x=x), dim=dim, reverse=reverse)["y"], expected, rtol=1e-7
            )

    def test_atomics_drop_what_is_outside(self):
        x, index = rng.integers(-99, 99, 300, dtype="int32"), rng.integers(-2, 40, 300, dtype="int32")
        inside = (index >= 0) & (index < 37)
        outputs = run("kernels/indirect.py:scatter", dict(x=x, index=index), dtype="int32")
        outputs |= run("kernels/indirect.py:extremes", dict(x=x, index=index), dtype="int32")
        for name, combine in dict(y=np.add, high=np.maximum, low=np.minimum).items():
            expected = np.zeros(37, "int32")
            combine.at(expected, index[inside], x[inside])
            assert_array_equal(outputs[name], expected)

    def test_threads_and_shuffles(self):
        x, t = rng.integers(-9, 9, (96, 4)).astype("float32"), np.arange(96)
        own = x[t, t % 4] * 0.5
        expected = [own[::-1], own[t // 8 * 8 + 5], own.reshape(3, 32).sum(1).repeat(32)]
        assert_array_equal(
            run("kernels/control.py:per_thread", dict(x=x, scale=0.5), threads=96)["y"], expected
        )

    def test_loops_that_threads_leave_at_different_times(self):
        def steps(n):
            return 0 if n <= 1 else 1 + steps(n // 2 if n % 2 == 0 else 3 * n + 1)

        x = rng.integers(1, 30, (128, 12), dtype="int32")
        assert_array_equal(
            run("kernels/control.py:collatz", dict(x=x[:, 0]))["steps"], [steps(n) for n in x[:, 0]]
        )
        totals = [[0, *np.cumsum([n for n in row[: t % 13] if n % 3])] for t, row in enumerate(x)]
        expected = [next((total for total in each if total > 40), each[-1]) for each in totals]
        assert_array_equal(run("kernels/control.py:skipping", dict(x=x, limit=40))["y"], expected)

    def test_integer_operators(self):
        for dtype in INTEGERS:
            limits = np.iinfo(dtype)
            p, q = rng.integers(limits.min, limits.max, (2, 512), dtype=dtype, endpoint=True)
            p[:3], q[:3] = [limits.min, limits.max, 5], np.array([-1, 0, 0]).astype(dtype)
            near = (q.astype("int32") % 80 - 8).astype(dtype)
            with np.errstate(all="ignore"):
                rows = [p + q, p - q, p * q, p // q, p % q, p // near, p % near, p // 7, p % 8, -p]
                rows += [
                    p & q,
                    p | q,
                    p ^ q,
                    ~p,
                    p << near,
                    p >> near,
                    np.minimum(p, q),
                    np.maximum(p, q),
                    abs(p),
                    p < q,
                ]
            assert_array_equal(
                run("kernels/integers.py:operators", dict(a=p, b=q), dtype=dtype)["y"], np.array(rows, dtype)
            )

    def test_casts(self):
        for source, result in itertools.permutations(
            ["bool", "int8", "uint32", "int64", "float16", "float32", "float64"], 2
        ):
            # NumPy leaves a float that does not fit an integer undefined.
            is_truncated = "float" in source and "int" in result
            x = (
                rng.uniform(0, 127, 5)
                if is_truncated
                else normal(5, dtype="float64") * 8.0 ** np.arange(0, 10, 2)
            )
            with np.errstate(all="ignore"):
                x = (x if "float" in source else x.astype("int64")).astype(source)
                y = run("scripts/pitfalls.py:convert", dict(x=x), source=source, result=result)["y"]
                assert_array_equal(y, x.astype(result), strict=True)

    def test_four_bit_integers_wrap(self):
        x = rng.integers(-128, 128, (10, 64), dtype="int8")
        for dtype, expected in dict(int4=x >> 4, uint4=x.view("uint8") >> 4).items():
            outputs = run("kernels/casts.py:packed", dict(x=x), dtype=dtype)
            assert_array_equal(outputs["y"], expected, strict=True)
            assert_array_equal(outputs["z"], expected)

    def test_functions_of_floats(self):
        x = np.concatenate([normal(500) * 5, [0, 0.5, 1.5, -2.5, np.inf, -np.inf, np.nan]], dtype="float32")
        functions = {
            name: getattr(np, name)
            for name in "abs floor ceil trunc round sqrt exp exp2 log log2 tanh sin cos".split()
        }
        functions |= dict(
            rsqrt=lambda x: 1 / np.sqrt(x), sigmoid=lambda x: 1 / (1 + np.exp(-x)), erf=np.vectorize(math.erf)
        )
        for name, function in functions.items():
            with np.errstate(all="ignore"):
                assert_allclose(
                    run("scripts/maths.py:unary", dict(x=x), function=name)["y"], function(wide(x)), rtol=1e-7
                )

    def test_attention(self):
        q, k, v = (normal(150, 2, 64, dtype="float16") for _ in range(3))
        weights = np.tril(np.exp(np.einsum("ihd,jhd->hij", wide(q), wide(k)) / 8))
        expected = np.einsum("hij,jhd->ihd", weights / weights.sum(2, keepdims=True), wide(v))
        assert_allclose(run("kernels/attention.py:attention", dict(q=q, k=k, v=v))["o"], expected, atol=3e-3)


class Files(unittest.TestCase):
    def test_every_form_of_npy(self):
        for dtype, order, layout in itertools.product(
            ["bool", "int8", "uint16", "int64", "float16", "float64"], "<>", "CF"
        ):
            x = np.array(
                rng.integers(0, 2 if dtype == "bool" else 99, (2, 3, 5)),
                np.dtype(dtype).newbyteorder(order),
                order=layout,
            )
            assert_array_equal(run("scripts/files.py:same", dict(x=x))["y"], x.astype(dtype), strict=True)
        for version, shape in itertools.product([(1, 0), (2, 0), (3, 0)], [(2, 0, 3), (1, 4, 2)]):
            x = normal(*shape)
            y = run(
                "scripts/files.py:same",
                dict(x=x),
                lambda file, x, v=version: np.lib.format.write_array(file, x, v),
            )["y"]
            assert_array_equal(y, x, strict=True)

    def test_a_scalar_may_come_from_a_file(self):
        x = normal(32, 4)
        y = run("kernels/control.py:per_thread", dict(x=x, scale=np.array(2.0)), threads=32)["y"]
        assert_array_equal(y[0, -1], x[0, 0] * 2)

    def test_safetensors_in_and_out(self):
        x = np.array([1.5, -2, 0, 3e38, 2.0**-130], "float32").view("uint32") & 0xFFFF0000
        with tempfile.TemporaryDirectory() as folder:
            safetensors.numpy.save_file(
                dict(other=normal(3), x=x.view("float32")), f"{folder}/in.safetensors"
            )
            convert = [
                WAVETILE,
                "run",
                f"{TESTS}/scripts/pitfalls.py:convert",
                "--device",
                "interpreter",
                "-o",
                folder,
            ]
            subprocess.run(
                [*convert, "-Dsource=float32", "-Dresult=bfloat16", f"-ix={folder}/in.safetensors"],
                check=True,
            )
            [(name, y)] = safetensors.deserialize(Path(folder, "y.safetensors").read_bytes())
            self.assertEqual((name, y["dtype"], y["shape"]), ("y", "BF16", [5]))
            assert_array_equal(np.frombuffer(y["data"], "uint16"), x >> 16)
            subprocess.run(
                [*convert, "-Dsource=bfloat16", "-Dresult=float32", f"-ix={folder}/y.safetensors"], check=True
            )
            assert_array_equal(np.load(f"{folder}/y.npy").view("uint32"), x)


unittest.main()
