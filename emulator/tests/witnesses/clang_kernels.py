"""OpenCL C kernels, compiled by clang without and with optimisation for every architecture."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import conditions
import conversions
import expressions
import intrinsics
import matrices
import numpy as np
from case import HERE, case, publish
from programs import LAUNCHES, PROGRAMS

CLANG = os.environ.get("WAVETILE_CLANG", "clang-22")
FLAGS = "-x cl -cl-std=CL2.0 -target amdgcn-amd-amdhsa -nogpulib -gline-tables-only -w -fwrapv"
FLAGS += " -ffp-contract=off -cl-fp32-correctly-rounded-divide-sqrt -fatomic-ignore-denormal-mode"
FLAGS += " -fno-atomic-fine-grained-memory -fno-atomic-remote-memory"


class Target(NamedTuple):
    arch: str
    wave: int
    level: str

    @property
    def label(self):
        return f"{self.level} wave{self.wave}"


WAVES = {"gfx90a": 64, "gfx942": 64, "gfx950": 64, "gfx1100": 32, "gfx1201": 32}
TARGETS = [Target(arch, wave, level) for arch, wave in WAVES.items() for level in ("-O0", "-O3")]
TARGETS += [Target("gfx1151", 64, "-O3"), Target("gfx1201", 64, "-O3")]
# These share their instructions with others above, so they run only the intrinsics.
SIBLINGS = [Target(arch, 32, "-O3") for arch in ("gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200")]


def make_cases(folder):
    all_expressions = list(expressions.kernels(np.random.default_rng(2)))

    def kernels(target):
        """Yields the name, the source, the launch and the arguments of each kernel."""
        if target.level == "-O3":
            for family in (
                (intrinsics,) if target in SIBLINGS else (intrinsics, conditions, conversions, matrices)
            ):
                yield from family.kernels(np.random.default_rng(5), target)
        if target in SIBLINGS:
            return
        for name, arguments in PROGRAMS.items():
            yield name, "", LAUNCHES.get(name, ([2], [128], 0)), arguments(np.random.default_rng(3), target)
        # The other forms would only repeat another target's instructions.
        forms = expressions.FORMS if target.level == "-O3" else ["lanes"]
        if target.wave == WAVES.get(target.arch):
            yield from (kernel for kernel in all_expressions if kernel[0].endswith(tuple(forms)))

    def build(target):
        path = folder / f"{target.arch}{target.level}.{target.wave}.hsaco"
        files = ["programs.cl"] * (target not in SIBLINGS) + ["intrinsics.cl"] * (target.level == "-O3")
        made = list(kernels(target))
        source = path.with_suffix(".cl")
        source.write_text(
            "".join([f'#include "{name}"\n' for name in files] + [kernel[1] for kernel in made])
        )
        wave = ["-mwavefrontsize64"] if target.wave == 64 else []
        options = [*FLAGS.split(), f"-mcpu={target.arch}", target.level, *wave, f"-I{HERE}"]
        subprocess.run([CLANG, *options, source, "-o", path], check=True)
        return path, made

    targets = TARGETS + SIBLINGS
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for target, (path, made) in zip(targets, pool.map(build, targets)):
            for name, _, launch, args in made:
                yield case(f"{name} {target.label}", target.arch, path, name, launch, args)


if __name__ == "__main__":
    sources = sorted(path for path in HERE.glob("*.*") if not path.name.startswith("triton"))
    version = subprocess.run([CLANG, "--version"], check=True, capture_output=True, text=True)
    publish(make_cases, sources, version.stdout)
