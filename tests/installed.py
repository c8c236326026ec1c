"""Installs wavetile in each of its ways, and does the main job with each outside the checkout.

- `cargo install --git` with a static LLVM gives the command, which compiles and checks a kernel.
- The wheel, in a clean virtual environment, follows docs/tutorial.md.
- The packaged crates are those of the tutorial's build script, whose program must have only the runtime.
- A crate that depends on them builds and runs with the system's LLVM and C++ compiler hidden.

It needs maturin beside this Python. Cargo shares the checkout's target folder, and so most of its work.
"""

import argparse
import contextlib
import glob
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 3_000_000
# The checkout optimises these for the sake of its long tests, which takes most of a build's time.
UNOPTIMISED = [
    f"--config=profile.dev.package.wavetile-{name}.opt-level=0" for name in ("emulator", "ir", "lang")
]
# Cargo takes any earlier build for that of a git checkout, unless a setting differs. All else uses these two.
AFRESH = [
    f"--config=profile.dev.package.wavetile-{name}.codegen-units={256 + os.getpid()}"
    for name in ("ir", "target-tags")
]
# The program as a release build has it, but in the folder where its build script's dependencies already are.
CARGO_CONFIG = """
[build]
target-dir = {target}
[net]
offline = true
[profile.dev]
opt-level = 3
debug = false
debug-assertions = false
overflow-checks = false
incremental = false
codegen-units = 16
strip = true
[profile.dev.build-override]
debug-assertions = true
overflow-checks = true
strip = "debuginfo"
[patch.crates-io]
"""
# A program with these shares the work of that build script.
LIKE_A_BUILD_SCRIPT = [
    f"--config=profile.dev.{setting}"
    for setting in ("opt-level=0", "debug-assertions=true", "overflow-checks=true", "strip='debuginfo'")
]
SYSTEM_LLVM = [
    "/usr/lib*/llvm*",
    "/usr/include/llvm*",
    "/usr/lib*/libLLVM*",
    "/usr/lib/*-gnu/libLLVM*",
    "/usr/bin/*++",
]
RUSTS_LLVM = [f"{os.environ.get('RUSTUP_HOME', Path.home() / '.rustup')}/toolchains/*/lib/libLLVM*"]


def run(folder: Path, *command: str | Path, fails: bool = False, **variables: str) -> str:
    start = time.monotonic()
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    title = re.sub(r"unshare .*\$@. sh", "(hiding LLVM)", " ".join(" ".join(map(str, command)).split()))
    if bool(done.returncode) != fails:
        sys.exit(f"{title}\n{done.stdout}")
    print(f"{time.monotonic() - start:6.1f} s  {title[:100]}", flush=True)
    return done.stdout


def expect(part: str, text: str) -> None:
    assert part in text, f"`{part}` is not in:\n{text}"


def hiding(patterns: list[str]) -> list[str]:
    """The start of a command that runs the rest in a mount namespace where these files are empty."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], stderr=subprocess.DEVNULL).returncode:
        print("skipped: hiding LLVM, for want of user namespaces")
        return []
    paths = {os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern)}
    # A folder's files come before the folder.
    mounts = [
        f"mount {'-t tmpfs none' if os.path.isdir(path) else '--bind /dev/null'} {shlex.quote(path)}"
        for path in sorted(filter(os.path.exists, paths), reverse=True)
    ]
    return [*unshare, "sh", "-ec", "; ".join([*mounts, 'exec "$@"']), "sh"]


def from_git(work: Path, target: Path, llvm: str) -> None:
    """Installs from a commit of the files as they are now. Cargo takes `debug/wavetile` away with it."""
    repository, prefix = work / "wavetile.git", work / "prefix"
    git = ["git", f"--git-dir={repository}", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(work, "git", "init", "--quiet", "--bare", repository)
    run(ROOT, *git, f"--work-tree={ROOT}", "add", "--all")
    run(ROOT, *git, f"--work-tree={ROOT}", "commit", "--quiet", "--no-gpg-sign", "--message=now")
    install = ["cargo", "install", "--git", repository.as_uri(), "--locked", "--debug"]
    install += ["--root", str(prefix), "--target-dir", str(target), *UNOPTIMISED, *AFRESH]
    printed = run(work, *install, WAVETILE_STATIC_LLVM=llvm, CARGO_INCREMENTAL="0", CARGO_TERM_COLOR="never")
    expect("Compiling wavetile v", printed)
    command = [*hiding(SYSTEM_LLVM + RUSTS_LLVM), str(prefix / "bin/wavetile")]
    gemm = "wavetile.kernels:gemm -D N=72 -D K=40".split()
    expect("matches the interpreter", run(work, *command, "run", *gemm, "-i", "M=33", "--check"))
    run(work, *command, "compile", *gemm, "-t", "amd/mi300x", "nvidia/h100", "-o", "gemm.wtb")


def build_wheel(work: Path, target: Path) -> Path:
    quickly = ["--profile=dev", "--auditwheel=skip", "--compression-method=stored"]
    run(
        ROOT,
        Path(sys.executable).with_name("maturin"),
        "build",
        *quickly,
        "--target-dir",
        target,
        "--out",
        work,
    )
    return next(work.glob("*.whl"))


def unpack_crates(work: Path, target: Path) -> Path:
    """Packages every crate that is published, and lays out the two that users name as a checkout has them."""
    packages = json.loads(run(ROOT, "cargo", "metadata", "--quiet", "--no-deps", "--format-version=1"))[
        "packages"
    ]
    published = [package for package in packages if package["publish"] != []]
    names = [f"--package={package['name']}" for package in published]
    run(ROOT, "cargo", "package", *names, "--no-verify", "--allow-dirty", "--target-dir", work)
    checkout, config = work / "wavetile", CARGO_CONFIG.format(target=json.dumps(str(target)))
    for package in sorted(published, key=lambda package: package["name"]):
        name, stem = package["name"], f"{package['name']}-{package['version']}"
        with tarfile.open(work / f"package/{stem}.crate") as crate:
            crate.extractall(work, filter="data")
        folder = (work / stem).rename(checkout / name.removeprefix("wavetile").lstrip("-"))
        for file in ("README.md", "LICENSE-MIT", "LICENSE-APACHE"):
            assert (folder / file).read_text() == (ROOT / file).read_text(), f"{name} lacks {file}"
        assert package["description"] and package["license"], f"{name} lacks metadata"
        config += f"{name} = {{ path = {json.dumps(str(folder))} }}\n"
    (checkout / "target").symlink_to(target)
    (work / ".cargo").mkdir()
    (work / ".cargo/config.toml").write_text(config)
    return checkout


def follow_tutorial(folder: Path, checkout: Path, path: str) -> None:
    """Saves the blocks that are files, runs those of shell, and finds those of text in what was printed."""
    page, printed = (ROOT / "docs/tutorial.md").read_text(), ""
    for name, language, code in re.findall(r"(?:\sas\s`([^`]+)`:\n\n)?```(\w+)\n(.*?)```", page, re.DOTALL):
        if name:
            (folder / name).write_text(code)
        elif language == "sh":
            printed = run(folder, "bash", "-euc", code, WAVETILE=str(checkout), PATH=path)
        else:
            assert language == "text", f"nothing runs this:\n{code}"
            for line in code.splitlines():
                expect(line, printed)


def check_program(service: Path, program: Path) -> None:
    linked = re.findall(
        r"^(\S+) v", run(service, "cargo", "tree", "--edges=normal", "--prefix=none"), re.MULTILINE
    )
    assert {name for name in linked if re.search("wavetile|llvm", name)} == {
        "wavetile-runtime",
        "wavetile-ir",
    }
    code = program.read_bytes()
    print(f"the program has {len(code)} bytes")
    assert len(code) < MOST_BYTES and b"LLVM ERROR" not in code
    assert "llvm" not in run(service, "ldd", program).lower()


def with_rust_alone(work: Path, checkout: Path, program: Path) -> None:
    """Runs the README's kernel on Rust's own LLVM, and then sees what is said without even that."""
    crate, alone, bare = work / program.name, hiding(SYSTEM_LLVM), hiding(SYSTEM_LLVM + RUSTS_LLVM)
    run(work, "cargo", "new", crate)
    run(crate, "cargo", "add", "--path", checkout, "wavetile")
    (crate / "src/main.rs").write_text((ROOT / "README.md").read_text().split("```")[1].removeprefix("rust"))
    build = ["cargo", "build", *LIKE_A_BUILD_SCRIPT]
    # It looks for LLVM again, since the variable has changed.
    run(crate, *alone, *build, WAVETILE_LLVM_LIBRARY="")
    run(crate, *alone, program, WAVETILE_NO_CACHE="1")
    if bare:
        expect("rustup toolchain install", run(crate, *bare, program, fails=True, WAVETILE_NO_CACHE="1"))
    build.append("--package=wavetile-llvm")
    expect("must name a libLLVM", run(crate, *build, fails=True, WAVETILE_LLVM_LIBRARY="absent"))
    run(crate, *build, WAVETILE_LLVM_LIBRARY="absent", DOCS_RS="1")


@contextlib.contextmanager
def tidying(target: Path) -> Iterator[None]:
    """Removes what cargo keeps of the copies of wavetile, which are in a new place at each run."""
    git = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "git"

    def kept() -> set[Path]:
        return {*target.glob("debug/*/*wavetile*"), *git.glob("*/wavetile-*")}

    before = kept()
    try:
        yield
    finally:
        for path in kept() - before:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=Path, default=ROOT / "target", help="cargo's folder, after a build")
    parser.add_argument("--static-llvm", default="/usr/lib/llvm-22", help="the folder of a static LLVM 22")
    arguments = parser.parse_args()
    target = arguments.target.resolve()
    for name in [
        name for name in os.environ if name.startswith(("WAVETILE_", "PYTHONPATH", "CARGO_TARGET_DIR"))
    ]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as name, tidying(target):
        work = Path(name)
        os.environ["WAVETILE_CACHE_DIR"] = str(work / "cache")
        from_git(work, target, arguments.static_llvm)
        checkout, folder, environment = unpack_crates(work, target), work / "tutorial", work / "environment"
        run(work, sys.executable, "-m", "venv", environment)
        run(work, environment / "bin/pip", "install", "--no-compile", build_wheel(work, target), "numpy")
        folder.mkdir()
        follow_tutorial(folder, checkout, f"{environment}/bin:{os.environ['PATH']}")
        check_program(folder / "service", target / "debug/service")
        with_rust_alone(work, checkout, target / "debug/wavetile-user")


if __name__ == "__main__":
    main()
