"""Runs random scripts under CPython and through wavetile. Each must agree or be refused."""

import argparse
import multiprocessing
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

# The package is found from its parent, which must not hide any other.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from witness.arithmetic import Undefined  # noqa: E402
from witness.judge import AGREED, CRASHED, REFUSED, WRONG, Verdict, judge  # noqa: E402
from witness.language import Script, meaning  # noqa: E402
from witness.shrink import shrunk  # noqa: E402
from witness.themes import script_of  # noqa: E402

PATIENCE_S = 60


def serve(connection: Connection, device: str) -> None:
    """Answers a seed or a script: first with the script, if it has a meaning, and then with the verdict."""
    while True:
        task = connection.recv()
        try:
            script, expected = script_of(task) if isinstance(task, int) else (task, meaning(task))
        except (Undefined, TypeError, ValueError, AttributeError):
            # Shrinking may leave any nonsense, but a seed must not.
            if isinstance(task, int):
                raise
            connection.send(None)
            continue
        connection.send(script)
        connection.send(judge(script, expected, device))


class Worker:
    """A process that judges scripts, so that a crash or a hang costs only the one."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, self._device), daemon=True)
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def judge(self, task: int | Script) -> tuple[Script, Verdict] | None:
        self._connection.send(task)
        script = self._connection.recv()
        if script is None:
            return None
        try:
            has_answered = self._connection.poll(PATIENCE_S)
            verdict = self._connection.recv() if has_answered else Verdict(CRASHED, "it hangs")
        except EOFError:
            has_answered, verdict = False, Verdict(CRASHED, "the process died")
        # A fault loses a GPU to its process.
        if not has_answered or (verdict.kind == CRASHED and self._device != "emulator"):
            self.stop()
            self._start()
        return script, verdict

    def shrink(self, script: Script, verdict: Verdict) -> tuple[Script, Verdict]:
        verdicts = {script.text: verdict}

        def fails(smaller: Script) -> bool:
            answer = self.judge(smaller)
            if answer is None or (answer[1].kind, answer[1].reason) != (verdict.kind, verdict.reason):
                return False
            verdicts[smaller.text] = answer[1]
            return True

        script = shrunk(script, fails)
        return script, verdicts[script.text]


class Tally:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._lock = threading.Lock()
        self.counts: Counter[tuple[str, str]] = Counter()
        self._refusals: dict[str, list[int]] = {}

    def work(self, seeds: Iterator[int]) -> None:
        worker = Worker(self._options.device)
        for seed in seeds:
            answer = worker.judge(seed)
            assert answer is not None
            script, verdict = answer
            is_shown = verdict.is_failure or self._options.show
            if is_shown and verdict.kind != AGREED and self.total(WRONG, CRASHED) < self._options.shrink:
                script, verdict = worker.shrink(script, verdict)
            with self._lock:
                self.counts[script.theme, verdict.kind] += 1
                if verdict.kind == REFUSED:
                    self._refusals.setdefault(verdict.reason, []).append(seed)
                if is_shown:
                    self._show(seed, script, verdict)
        worker.stop()

    def _show(self, seed: int, script: Script, verdict: Verdict) -> None:
        notes = [f"seed {seed}, {script.theme}: {verdict.kind}", *verdict.details.splitlines()]
        notes += [f"{name} = {it}" for name, it in script.arguments.items() if not isinstance(it, np.ndarray)]
        notes += [f"{name} = {size}" for name, size in script.sizes.items()]
        text = "".join(f"# {note}\n" for note in notes) + script.text
        print(text, flush=True)
        if verdict.is_failure:
            self._options.out.mkdir(parents=True, exist_ok=True)
            (self._options.out / f"seed_{seed}.py").write_text(text)
            np.savez(self._options.out / f"seed_{seed}.npz", **script.arguments)

    def total(self, *kinds: str) -> int:
        return sum(count for (_, kind), count in self.counts.copy().items() if kind in kinds)

    def report(self) -> None:
        for reason, seeds in sorted(self._refusals.items(), key=lambda it: -len(it[1]))[
            : self._options.reasons
        ]:
            print(f"{len(seeds):6} refused, as seed {seeds[0]}: {reason}")
        kinds = (AGREED, REFUSED, WRONG, CRASHED)
        print(f"\n{'':12}" + "".join(f"{kind:>9}" for kind in kinds))
        for theme in sorted({theme for theme, _ in self.counts}):
            print(f"{theme:12}" + "".join(f"{self.counts[theme, kind]:9}" for kind in kinds))
        print(f"{'all':12}" + "".join(f"{self.total(kind):9}" for kind in kinds))


def seed_range(text: str) -> range:
    first, _, end = text.partition("..")
    return range(int(first), int(end) if end else int(first) + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0..200", help="A..B, without B; or one seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--device", default="emulator", help="or PyTorch's name for a GPU, such as cuda")
    parser.add_argument("--target", help="the GPU that the emulator is, such as gfx1100")
    parser.add_argument(
        "--accept", type=float, default=0.75, help="the least share of scripts that must agree"
    )
    parser.add_argument("--shrink", type=int, default=20, help="how many failing scripts to shrink")
    parser.add_argument("--reasons", type=int, default=8, help="how many reasons for refusals to list")
    parser.add_argument("--show", action="store_true", help="print every script, and shrink those refused")
    parser.add_argument("--out", type=Path, default=Path("target/witness"), help="where failures are saved")
    options = parser.parse_args()
    if options.target:
        os.environ["WAVETILE_EMULATOR"] = options.target

    tally, seeds = Tally(options), iter(options.seeds)
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            list(pool.map(tally.work, [seeds] * options.jobs))
        finally:
            # After an error or Ctrl-C, this leaves the other jobs nothing more to start.
            for _ in seeds:
                pass
    tally.report()
    if tally.total(WRONG, CRASHED):
        sys.exit(f"error: some scripts failed; they are in {options.out}, with their arguments")
    if tally.total(AGREED) < options.accept * len(options.seeds):
        sys.exit(f"error: fewer than {options.accept:.0%} of the scripts were accepted")


if __name__ == "__main__":
    main()
