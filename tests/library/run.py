"""Runs the kernel library's cases through the command line, and compares each result with NumPy's.

A kernel that spills fails. For an NVIDIA target with no GPU, WAVETILE_PTXAS assembles
the code instead.
"""

import argparse
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import references
from cases import FAMILIES, Typed

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "emulator/tests/witnesses"))
from formats import encode  # noqa: E402

# Sizes of real models, which choose other tiles. These are only compiled, to see that nothing spills.
LARGE = Path(__file__).with_name("large.txt")
AMD = ["gfx942", "gfx950", "gfx1100", "gfx90a", "gfx1201"]
# For each type: its names in safetensors and in `formats`, and the error that a result of it may have,
# as a part of an element's magnitude plus the tensor's root mean square.
FLOATS = {
    "float32": ("F32", "fp32", 2e-5),
    "float16": ("F16", "fp16", 2**-8),
    "bfloat16": ("BF16", "bf16", 2**-5),
    "float8_e4m3fn": ("F8_E4M3", "fp8e4nv", 0),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", "fp8e4b8", 0),
    "float4_e2m1fn": ("F4", "fp4", 0),
}


def save(path, value):
    """Writes a tensor, and returns the file and the values that it holds."""
    if not isinstance(value, Typed):
        np.save(path.with_suffix(".npy"), value)
        return path.with_suffix(".npy"), value
    stored, name, _ = FLOATS[value.dtype]
    codes, values = encode(name, value.values)
    data = (codes[..., ::2] | codes[..., 1::2] << 4 if stored == "F4" else codes).tobytes()
    header = json.dumps({path.name: {"dtype": stored, "shape": codes.shape, "data_offsets": [0, len(data)]}})
    path.with_suffix(".safetensors").write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)
    return path.with_suffix(".safetensors"), values


def load(path):
    if path.suffix == ".npy":
        return np.load(path)
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    [tensor] = json.loads(data[8:end]).values()
    assert tensor["dtype"] == "BF16"
    return (np.frombuffer(data[end:], "u2").astype("u4") << 16).view("f4").reshape(tensor["shape"])


def compare(name, found, expected, tolerance):
    if found.shape != expected.shape:
        raise ValueError(f"`{name}` has shape {found.shape}, not {expected.shape}")
    typical = np.sqrt(np.mean(expected[np.isfinite(expected)] ** 2.0))
    allowed = tolerance * (abs(expected) + typical) if found.dtype.kind == "f" else 0
    wrong = np.argwhere((found != expected) & ~(abs(found - expected) < allowed))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        raise ValueError(
            f"`{name}` is wrong in {len(wrong)} places: {list(at)} is {found[at]}, not {expected[at]}"
        )


def call(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode or re.search("in memory rather than registers", done.stderr):
        raise ValueError(done.stderr or f"exit status {done.returncode}")
    return done


def check(options, target, function, arguments, folder):
    is_scaled = function in ("gemm_fp8", "gemm_mxfp4")
    dtype = "bfloat16" if is_scaled else arguments.get("dtype", "float16")
    flags, values = [f"{options.library}:{function}", "-t", target], {}
    for name, value in arguments.items():
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            value = Typed(value, dtype)
        if isinstance(value, np.ndarray | Typed):
            path, value = save(folder / name, value)
            flags += ["-i", f"{name}={path}"]
        else:
            flags += ["-D", f"{name}={value}"]
        values[name] = value
    if target.startswith("gfx") and "-i" not in flags:
        call(options.wavetile, "compile", *flags, "-o", folder / "code.hsaco")
        return
    if target.startswith("sm_") and options.device == "emulator":
        call(options.wavetile, "compile", *flags, "-o", folder / "code.ptx")
        ptxas = [os.environ["WAVETILE_PTXAS"], "-v", f"-arch={target}"]
        notes = call(*ptxas, folder / "code.ptx", "-o", folder / "cubin").stderr
        if max(map(int, re.findall(r"(\d+) bytes spill stores", notes))):
            raise ValueError(notes)
        return
    report = call(options.wavetile, "run", *flags, "--device", options.device, "-o", folder / "out", "--json")
    reference = getattr(references, function)
    tolerance = FLOATS.get(dtype, FLOATS["float32"])[2]
    with np.errstate(all="ignore"):
        expected = reference(
            **{name: values[name] for name in inspect.signature(reference).parameters & values.keys()}
        )
        expected = expected if isinstance(expected, tuple) else (expected,)
        for output, wanted in zip(json.loads(report.stdout)["outputs"], expected, strict=True):
            compare(output["name"], load(Path(output["path"])), wanted, tolerance)


def jobs(options):
    """With `--quick`, only the first case of each function, and the targets take turns."""
    for turn, target in enumerate(options.targets):
        counts = Counter()
        for family in FAMILIES:
            for function, arguments in family(np.random.default_rng(1), target):
                counts[function] += 1
                its_turn = (
                    counts[function] == 1 and list(counts).index(function) % len(options.targets) == turn
                )
                label = f"{function}.{counts[function]}"
                if (its_turn or not options.quick) and re.search(options.only, label):
                    yield label, target, function, arguments
        for function, *defines in map(str.split, LARGE.read_text().splitlines()):
            label = " ".join([f"{function}.large", *defines])
            if options.device == "emulator" and not options.quick and re.search(options.only, label):
                yield label, target, function, dict(define.split("=") for define in defines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wavetile", default="wavetile", help="the program to test")
    parser.add_argument("--library", default="wavetile.kernels", help="a script that stands for the library")
    parser.add_argument("-t", "--targets", nargs="+", default=[*AMD, "sm_90a"], help="architectures")
    parser.add_argument("--device", default="emulator", help="emulator, hip or cuda")
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    parser.add_argument(
        "--quick", action="store_true", help="one case of each function, on one of the targets"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    def passes(job):
        label, target, *rest = job
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(options, target, *rest, Path(folder))
            except ValueError as failure:
                print(f"FAILED {label} on {target}: {failure}", flush=True)
                return False
        return True

    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(passes, jobs(options)))
    print(f"{sum(results)} of {len(results)} passed")
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main()
