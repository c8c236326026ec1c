"""Runs TileLang's own examples, unchanged, through `wavetile run --check`.

    python tests/tilelang/run.py [--quick] [--device DEVICE] [PART_OF_A_FILE_NAME ...]

A file passes if each of its kernel functions compiles, agrees with the interpreter, and gives
finite results that are not all zero. The examples come from TileLang's source package, which is
fetched once into `target/tilelang`; `--examples` names a copy that is already here.
"""

import argparse
import ast
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases
import inputs
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = "tilelang==0.1.16"


class Failed(Exception):
    pass


def fetch():
    examples = ROOT / "target/tilelang/examples"
    if not examples.is_dir():
        examples.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=examples.parent) as folder:
            # With no build back end in a fresh environment, pip unpacks the package and then fails.
            subprocess.run([sys.executable, "-m", "venv", f"{folder}/venv"], check=True)
            flags = "--no-deps --no-binary tilelang --no-build-isolation --no-clean"
            command = [f"{folder}/venv/bin/pip", "download", *flags.split(), PACKAGE]
            pip = subprocess.run(
                command, env=os.environ | {"TMPDIR": folder}, cwd=folder, capture_output=True
            )
            unpacked = next(Path(folder).glob("pip-download-*/tilelang_*/examples"), None)
            if unpacked is None:
                sys.exit(f"cannot fetch {PACKAGE}:\n{pip.stderr.decode()}")
            shutil.move(unpacked, examples)
    return examples


def settings(text):
    return dict(word.split("=", 1) for word in text.split())


def kernel_functions(path):
    """Each function that launches a kernel, with the names that it can take and those that it needs."""
    tree = ast.parse(path.read_text())
    for function in tree.body:
        if not isinstance(function, ast.FunctionDef) or function.name in cases.DRIVERS:
            continue
        calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
        if all(ast.unparse(call.func) != "T.Kernel" for call in calls):
            continue
        tensors = {
            node.target.id for node in function.body if isinstance(node, ast.AnnAssign) and not node.value
        }
        signature = function.args
        defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults
        pairs = zip(signature.args + signature.kwonlyargs, defaults + signature.kw_defaults, strict=True)
        parameters = {parameter.arg: default for parameter, default in pairs if parameter.arg not in tensors}
        for call in calls:
            if ast.unparse(call.func) == "T.const":
                parameters |= dict.fromkeys(call.args[0].value.replace(",", " ").split())
        needed = {
            name for name, default in parameters.items() if not default or ast.unparse(default) == "None"
        }
        yield function.name, set(parameters), needed


def wavetile(options, *arguments):
    command = [str(argument) for argument in (options.wavetile, *arguments, "-t", options.target)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout)
    except subprocess.TimeoutExpired:
        raise Failed(f"{shlex.join(command)}\ntook more than {options.timeout} s") from None
    if done.returncode:
        raise Failed(f"{shlex.join(command)}\n{done.stdout}{done.stderr}")
    return done.stdout


def input_flags(plan, given, folder):
    """Writes the inputs that the command line would not make well by itself."""
    rng = np.random.default_rng(0)
    scalars = [ast.literal_eval(given[scalar["name"]]) for scalar in plan["scalars"]]
    flags = [f"-i{scalar['name']}={value}" for scalar, value in zip(plan["scalars"], scalars, strict=True)]
    for tensor in plan["tensors"]:
        name, dtype = tensor["name"], tensor["dtype"]
        is_made = name not in given and (tensor["written"] or dtype.startswith(("float8", "float4")))
        if tensor["storage"] == "argument" and not is_made:
            recipe = given.get(name, "normal()" if "float" in dtype else "below(256)")
            shape = [inputs.size(extent, scalars) for extent in tensor["shape"]]
            inputs.save(folder / f"{name}.safetensors", dtype, inputs.make(recipe, shape, rng))
            flags.append(f"-i{name}={folder}/{name}.safetensors")
    return flags


def check_function(options, case, function, folder):
    name, takes, needs = function
    row, defaults = settings(cases.CASES[case]), settings(cases.DEFAULTS)
    row |= {key.removeprefix(f"{name}."): value for key, value in row.items() if key.startswith(f"{name}.")}
    defined = {key: defaults[key] for key in sorted(needs) if key in defaults}
    defined |= {key.lstrip("$"): value for key, value in row.items() if key in takes or key[0] == "$"}
    source = [f"{options.examples / case}.py:{name}", *(f"-D{key}={value}" for key, value in defined.items())]
    (plan,) = json.loads(wavetile(options, "compile", *source, "--emit", "ir-json"))["unit"]["plans"]
    tensors = {tensor["name"] for tensor in plan["tensors"]}
    given = {key: value for key, value in defaults.items() if key not in tensors or "[" in value} | row
    flags = input_flags(plan, {key: value for key, value in given.items() if key not in takes}, folder)
    flags += ["--device", options.device, "--check", "--json", "-o", folder / "out"]
    has_values = False
    for output in json.loads(wavetile(options, "run", *source, *flags))["outputs"]:
        values = inputs.load(Path(output["path"]))
        odd = np.isnan(values) if name in cases.MASKING else ~np.isfinite(values)
        # Elements that the kernel does not write are not compared, and hold the emulator's poison.
        if odd.sum() > np.prod(output["shape"]) - output["check"]["compared"]:
            raise Failed(f"{name}: `{output['name']}` is not finite")
        has_values |= output["check"]["compared"] > 0 and values[~odd].any()
    if not has_values:
        raise Failed(f"{name}: every result is zero")


def check_file(options, case, folder):
    failures = []
    functions = list(kernel_functions(options.examples / f"{case}.py"))
    for function in functions:
        place = folder / case / function[0]
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)
        try:
            check_function(options, case, function, place)
        except Failed as failure:
            failures.append(str(failure))
    return failures if functions else ["it has no kernel function"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="run only the files whose names hold one of these")
    parser.add_argument("--quick", action="store_true", help="run a small part")
    parser.add_argument("--wavetile", default=ROOT / "target/debug/wavetile", help="the program to test")
    parser.add_argument("--examples", type=Path, help="TileLang's `examples` folder")
    parser.add_argument("--device", default="emulator")
    parser.add_argument("--target", default="amd/mi300x")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=int, default=300, help="seconds for one command")
    options = parser.parse_args()
    options.examples = options.examples or fetch()
    chosen = cases.QUICK if options.quick else list(cases.CASES)
    chosen = [case for case in chosen if any(name in case for name in options.names or [""])]
    # Inputs stay here, so that a failed command can be run again by hand.
    folder = ROOT / "target/tilelang/runs"
    passed = surprises = 0
    known = cases.UNSUPPORTED
    by_chance = {} if options.device == "emulator" else cases.ONLY_ON_THE_EMULATOR
    with ThreadPoolExecutor(options.jobs) as pool:
        for case, failures in zip(
            chosen, pool.map(lambda case: check_file(options, case, folder), chosen), strict=True
        ):
            passed += not failures
            if failures and case in by_chance:
                print(f"known  {case}: {by_chance[case]}", flush=True)
                continue
            surprises += bool(failures) != (case in known)
            if case in known:
                print(
                    f"known  {case}: {known[case] if failures else 'it passes after all'}",
                    flush=True,
                )
            else:
                print(f"{'FAILED' if failures else 'ok':6} {case}", *failures, sep="\n", flush=True)
    print(f"{passed} of {len(chosen)} files pass on the {options.device}")
    return 1 if surprises or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
