"""Times a cached call from Python beside Triton's and PyTorch's own, on a GPU, and `import wavetile`."""

import statistics
import subprocess
import sys
import timeit

import additions
import torch

ROUNDS = 201
#: Few enough that the driver's queue never fills.
CALLS = 200
STATEMENTS = {
    "wavetile": "add(x, y, out)",
    "Triton": "triton_add[1,](x, y, out, 1000, BLOCK)",
    "torch.add": "torch.add(x, y, out=out)",
    "wavetile, with a new result": "added(x, y)",
    "Triton, with a new result": "triton_add[1,](x, y, torch.empty_like(x), 1000, BLOCK)",
    "torch.add, with a new result": "torch.add(x, y)",
}
IMPORT = "import time; start = time.perf_counter(); import wavetile; print(time.perf_counter() - start)"


def main() -> None:
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(11)]
    print(f"{'import wavetile':30} {statistics.median(imports) * 1e3:6.1f} ms")
    x, y, out = (torch.randn(1000, device="cuda") for _ in range(3))
    names = vars(additions) | {"torch": torch, "x": x, "y": y, "out": out}
    for statement in STATEMENTS.values():
        out.fill_(torch.nan)
        result = eval(statement, names)
        assert "empty_like" in statement or torch.equal(result if torch.is_tensor(result) else out, x + y), (
            statement
        )
    timers = {name: timeit.Timer(statement, globals=names) for name, statement in STATEMENTS.items()}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            torch.cuda.synchronize()
            times[name].append(timer.timeit(CALLS) / CALLS)
    for name, each in times.items():
        print(f"{name:30} {statistics.median(each) * 1e6:6.2f} µs")
    print(f"on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
