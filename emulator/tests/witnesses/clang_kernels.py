"""OpenCL C kernels, compiled by clang without and with optimisation for every architecture."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import expressions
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


def make_cases(folder):
    all_generated = list(expressions.kernels(np.random.default_rng(2)))

    def generated(target):
        """Leaves out the forms that would only repeat another target's instructions."""
        forms = expressions.FORMS if target.level == "-O3" else ["lanes"]
        forms = forms if target.wave == WAVES.get(target.arch) else []
        return [kernel for kernel in all_generated if kernel[0].endswith(tuple(forms))]

    def build(target):
        path = folder / f"{target.arch}{target.level}.{target.wave}.hsaco"
        source = path.with_suffix(".cl")
        texts = (text for _, text, _, _ in generated(target))
        source.write_text('#include "programs.cl"\n' + "".join(texts))
        wave = ["-mwavefrontsize64"] if target.wave != WAVES.get(target.arch) else []
        options = [*FLAGS.split(), f"-mcpu={target.arch}", target.level, *wave, f"-I{HERE}"]
        subprocess.run([CLANG, *options, source, "-o", path], check=True)
        return path

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        paths = list(pool.map(build, TARGETS))
    for target, path in zip(TARGETS, paths):
        kernels = [(name, launch, args) for name, _, launch, args in generated(target)]
        for name, arguments in PROGRAMS.items():
            launch = LAUNCHES.get(name, ([2], [128], 0))
            kernels.append((name, launch, arguments(np.random.default_rng(3), target)))
        for name, launch, args in kernels:
            yield case(f"{name} {target.label}", target.arch, path, name, launch, args)


if __name__ == "__main__":
    names = ("prelude.h", "programs.cl", "programs.py", "expressions.py")
    version = subprocess.run([CLANG, "--version"], check=True, capture_output=True, text=True)
    publish(make_cases, [HERE / name for name in names], version.stdout)
