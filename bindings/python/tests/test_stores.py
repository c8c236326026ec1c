"""What a store leaves on the disk when its process is killed."""

import os
import signal

STORE = """
import resource, signal, sys
import numpy as np
import wavetile.language as T

@T.program
def keep(x: T.Tensor((1 << 18,))):
    T.io.store(x, "x")

if sys.argv[1] == "killed":
    # The system ends a process whose file passes this size.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
keep(np.ones(1 << 18, np.float32), store_in="kept/x.safetensors")
"""


def test_a_killed_store_leaves_the_old_file_and_in_the_end_nothing_else(python, tmp_path):
    (tmp_path / "store.py").write_text(STORE)
    (tmp_path / "kept").mkdir()
    path = tmp_path / "kept/x.safetensors"
    path.write_text("old")
    python("store.py", "killed", status=-signal.SIGXFSZ)
    assert path.read_text() == "old"
    python("store.py", "whole")
    assert os.listdir(path.parent) == [path.name] and path.stat().st_size > 1 << 20
