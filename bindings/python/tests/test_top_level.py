"""A script's top-level statements, as the command line reads them, against CPython."""

import numpy as np
import pytest

SCRIPT = """
import wavetile.language as T
{}

@T.jit
def kernel():
    y = T.empty((1,))
    with T.Kernel(1):
        y[0] = S
    return y
"""
TAKEN = {
    "sets": "S = 3 if {1, 2} == {2, 1} else 1",
    "+= by another name": "L = [1]\nM = L\nM += [2]\nS = sum(L)",
    "a call in a condition": "L = [1]\ndef more():\n    L.append(2)\nif more():\n    pass\nS = sum(L)",
    "the else of a try": "S = 1\ntry:\n    import math\nexcept ImportError:\n    pass\nelse:\n    S = 3",
    "an import that must work": "try:\n    import os\n    S = 3\nexcept ImportError:\n    raise",
    "a library's setting": "import numpy as np\nnp.own = object()\nnp.sort([1])\nS = np.iinfo(np.int8).bits",
    "sort": "L = [1, 3]\nL.sort(reverse=True)\nS = L[0]",
    ":=": "S = 1\nif (S := 3) > 2:\n    pass",
    "TYPE_CHECKING": "from typing import TYPE_CHECKING\nS = 1 if TYPE_CHECKING else 3",
}
REFUSED = {
    "an attribute": ("import types\nC = types.SimpleNamespace(s=1)\nC.s = 3\nS = C.s", "C.s = 3"),
    "setattr": ("import types\nC = types.SimpleNamespace(s=1)\nsetattr(C, 's', 3)\nS = C.s", "setattr"),
    "add": ("L = {1}\nL.add(2)\nS = len(L)", "add"),
    "match": ("S = 1\nmatch 2:\n    case 2:\n        S = 3", "match 2"),
    "a pattern": ("S = 1\nmatch 3:\n    case S:\n        pass", "match 3"),
    "a handler": ("try:\n    import absent\n    S = 1\nexcept ImportError:\n    S = 3", "`absent`"),
    "a default": ("S = 3\ntry:\n    import absent\n    S = 1\nexcept ImportError:\n    pass", "`absent`"),
}


@pytest.mark.parametrize("name", TAKEN)
def test_it_takes_effect(tmp_path, python, name):
    (tmp_path / "script.py").write_text(SCRIPT.format(TAKEN[name]))
    python("-m", "wavetile", "run", "script.py", "-o", ".")
    assert np.load(tmp_path / "y.npy") == int(python("-c", f"{TAKEN[name]}\nprint(S)").stdout)


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(tmp_path, python, name):
    statements, words = REFUSED[name]
    (tmp_path / "script.py").write_text(SCRIPT.format(statements))
    assert words in python("-m", "wavetile", "run", "script.py", status=1).stderr
