"""Compiles Triton's kernels and ours for AMD GPUs, and reads both with one inspector. No GPU is needed.

Both sides get the same sizes as constants, and the same tiles, waves and matrix instruction. Everything
printed is a count, a model or a compile time: none of it is a measured speed of a GPU.
"""

import argparse
import dataclasses
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "peers"))

import loop_stats  # noqa: E402
import triton_amd  # noqa: E402
from loop_stats import Json  # noqa: E402

KERNELS = Path(__file__).with_name("kernels.py")
SIDE = 4096
# The sizes that both sides compile in, and those that only our scripts name.
SHARED_SIZES = {"n": SIDE * SIDE, **dict.fromkeys(("cols", "K", "lda", "ldb", "ldc", "seq"), SIDE)}
OWN_SIZES = {
    "vector_add": {},
    "softmax": {"rows": SIDE},
    "rms_norm": {"rows": SIDE},
    "gemm": {"M": SIDE, "N": SIDE},
    "attention": {"heads": 32},
}
# Vector, scalar and memory instructions: all but matrix instructions, waits, barriers and pauses.
COUNTED = "valu salu lds_reads lds_writes lds_other global_loads global_stores scratch_ops other".split()


@dataclasses.dataclass
class Build:
    """One side's code object for one case."""

    path: Path
    stats: Json
    milliseconds: float
    dynamic_lds: int = 0
    megabytes: float = 0


def with_constant_sizes(case: triton_amd.Case) -> triton_amd.Case:
    sizes = {name: SHARED_SIZES[name] for name in case.args if name in SHARED_SIZES}
    args = {name: kind for name, kind in case.args.items() if name not in sizes}
    return dataclasses.replace(case, args=args, constants=case.constants | sizes)


def threads(case: triton_amd.Case, arch: str) -> int:
    return case.options.get("num_warps", 4) * triton_amd.WAVE_SIZES[arch]


def build_triton(case: triton_amd.Case, arch: str, path: Path, repeats: int) -> Build:
    runs = [triton_amd.compile_cold(case, arch) for _ in range(repeats)]
    compiled = runs[0][0]
    path.write_bytes(compiled.asm["hsaco"])
    return Build(path, loop_stats.inspect(path)[0], min(ms for _, ms in runs), compiled.metadata.shared)


def build_ours(program: str, case: triton_amd.Case, arch: str, path: Path, repeats: int) -> Build:
    """The time is that of the whole process, with the system's part."""
    function = case.kernel.__name__
    unused = ("lda", "ldb", "ldc") if function == "vector_add" else ("lda", "ldb", "ldc", "BLOCK")
    values = case.constants | OWN_SIZES[function] | {"threads": threads(case, arch)}
    defines = [f"-D{name}={value}" for name, value in values.items() if name not in unused]
    command = [program, "compile", f"{KERNELS}:{function}", "-t", arch, *defines, "--emit=hsaco", f"-o{path}"]
    # A child's peak memory starts as its parent's, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    cold = os.environ | {"WAVETILE_NO_CACHE": "1"}
    runs = [
        subprocess.check_output([sys.executable, "-c", measure, *command], env=cold) for _ in range(repeats)
    ]
    seconds, kilobytes = min(tuple(map(float, run.split())) for run in runs)
    return Build(path, loop_stats.inspect(path)[0], 1000 * seconds, megabytes=kilobytes / 1024)


def work(build: Build) -> float:
    """The counted instructions of the hot loop for each of its matrix FLOPs, or else of the whole kernel."""
    loop = build.stats["loop"]
    if not loop or not loop["matrix"]:
        return sum(build.stats["whole"][kind] for kind in COUNTED)
    shapes = [(re.search(r"_(\d+)x(\d+)x(\d+)", name), count) for name, count in loop["mnemonics"].items()]
    flops = sum(2 * count * math.prod(map(int, shape.groups())) for shape, count in shapes if shape)
    return sum(loop[kind] for kind in COUNTED) * 1e6 / flops


def profile(program: str, build: Build, case: triton_amd.Case, arch: str, is_triton: bool) -> Json:
    """Runs the first workgroup of a GEMM, or the first three of attention, on the emulator."""
    zeros = build.path.with_name("zeros.npy")
    if not zeros.exists():
        np.save(zeros, np.zeros(SIDE * SIDE, np.float16))
    kinds = {"*": str(zeros), "f": "f32:0.1"}
    arguments = [kinds[kind[0]] for kind in case.args.values()] + ["null"] * (2 if is_triton else 0)
    launch = ["--grid=3" if "attention" in case.name else "--grid=1", f"--block={threads(case, arch)}"]
    command = [program, "profile", str(build.path), f"--kernel={build.stats['kernel']}", *launch, "--json"]
    return json.loads(subprocess.check_output([*command, f"--lds={build.dynamic_lds}", *arguments]))[
        "launches"
    ][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wavetile", default="target/release/wavetile", help="the compiler")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of case names to keep")
    parser.add_argument(
        "--arch", nargs="+", default=list(triton_amd.WAVE_SIZES), choices=triton_amd.WAVE_SIZES
    )
    parser.add_argument("--repeats", type=int, default=3, help="compiles, of which the quickest counts")
    args = parser.parse_args()
    triton_amd.compile_cold(triton_amd.vector_add_case(), args.arch[0])  # Start-up is not compile time.
    headings = ["case", "target", "instructions", "ratio", "vector in loop", "registers", "spills"]
    headings += ["conflict cycles", "modelled matrix use", "compile ms", "ratio", "MB"]
    print("Each cell is wavetile / Triton. Instructions are for a million FLOPs of a hot loop.\n")
    triton_amd.print_row(headings)
    triton_amd.print_row(["---"] * len(headings))
    loop_ratios, time_ratios = [], []
    for arch in args.arch:
        for case in map(with_constant_sizes, triton_amd.cases(arch)):
            if not any(part in case.name for part in args.only):
                continue
            with tempfile.TemporaryDirectory() as folder:
                ours = build_ours(args.wavetile, case, arch, Path(folder, "ours.hsaco"), args.repeats)
                both = [ours, build_triton(case, arch, Path(folder, "triton.hsaco"), args.repeats)]
                has_loop = ours.stats["loop"] is not None
                runs = [
                    profile(args.wavetile, side, case, arch, side is not ours) for side in both if has_loop
                ]
            ratio, time_ratio = work(ours) / work(both[1]), ours.milliseconds / both[1].milliseconds
            loop_ratios += [ratio] * has_loop
            time_ratios.append(time_ratio)
            models = [run["modelled"] for run in runs if run["modelled"] and "256x256" in case.name]
            cells: list[list] = [
                [f"{work(side):.1f}".removesuffix(".0") for side in both],
                [f"{ratio:.2f}"],
                [side.stats["loop"]["valu"] for side in both if has_loop],
                [side.stats["vgpr"] for side in both],
                [side.stats["vgpr_spills"] + side.stats["sgpr_spills"] for side in both],
                [run["total"]["lds_conflict_cycles"] for run in runs],
                [f"{model['loop_matrix_utilisation']:.1%}" for model in models],
                [round(side.milliseconds) for side in both],
                [f"{time_ratio:.2f}"],
                [round(ours.megabytes)],
            ]
            triton_amd.print_row([case.name, arch, *(" / ".join(map(str, cell)) for cell in cells)])
    for what, ratios in (("hot loops", loop_ratios), ("compile times", time_ratios)):
        if ratios:
            print(
                f"\n{what}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
            )


if __name__ == "__main__":
    main()
