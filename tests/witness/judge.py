"""Runs a script through the `wavetile` package, and compares what it gives with the script's meaning."""

import linecache
import logging
import os
import re
import runpy
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from witness.language import Script

AGREED, REFUSED, WRONG, CRASHED = "agreed", "refused", "WRONG", "crashed"


@dataclass(frozen=True)
class Verdict:
    kind: str
    #: The error's message, or both answers.
    details: str = ""

    @property
    def is_failure(self) -> bool:
        return self.kind in (WRONG, CRASHED)

    @property
    def reason(self) -> str:
        """The first line without its names and numbers, which is the same for the same cause."""
        return re.sub(r"`[^`]*`|-?\d+", "_", self.details.partition("\n")[0])


def differences(name: str, expected: np.ndarray, found: np.ndarray) -> list[str]:
    places = np.argwhere((expected != found) & ~(np.isnan(expected) & np.isnan(found)))
    lines = [f"`{name}` differs in {len(places)} of {expected.size} elements"] if len(places) else []
    for place in map(tuple, places[:4].tolist()):
        lines.append(f"at {place}, Python gives {expected[place].item()} and wavetile {found[place].item()}")
    return lines


def call(script: Script, device: str) -> dict[str, np.ndarray]:
    """The tensors after wavetile has run a script."""
    tensors: dict[str, Any] = {
        name: it.copy() for name, it in script.arguments.items() if isinstance(it, np.ndarray)
    }
    scalars = {name: it.item() for name, it in script.arguments.items() if name not in tensors}
    if device != "emulator":
        import torch

        tensors = {name: torch.from_numpy(it).to(device) for name, it in tensors.items()}
    # The compiler reads a function's text from its file.
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        file.write(script.text)
        file.flush()
        try:
            runpy.run_path(file.name)["kernel"](**tensors, **scalars)
        finally:
            linecache.clearcache()
    return {name: it if device == "emulator" else it.cpu().numpy() for name, it in tensors.items()}


def judge(script: Script, expected: dict[str, np.ndarray], device: str) -> Verdict:
    # A cached kernel would prove nothing of this build, and thousands of them would crowd out the user's.
    os.environ["WAVETILE_NO_CACHE"] = "1"
    import wavetile

    logging.getLogger("wavetile").setLevel(logging.ERROR)
    try:
        found = call(script, device)
    except (wavetile.CompileError, wavetile.ArgumentError) as error:
        # A refusal names the script's line. Anything else is the compiler failing in its own terms.
        is_refusal = error.lineno is not None and "a bug in wavetile" not in str(error)
        return Verdict(REFUSED if is_refusal else CRASHED, str(error))
    except Exception as error:
        # The script has no race and no stray index, so a fault on the device is the compiler's too.
        return Verdict(CRASHED, f"{type(error).__name__}: {error}")
    for name, values in expected.items():
        if lines := differences(name, values, found[name]):
            return Verdict(WRONG, "\n".join(lines))
    return Verdict(AGREED)
