"""Runs a script in which `import tilelang` means wavetile."""

import os
import runpy
import sys

if len(sys.argv) < 2:
    sys.exit("usage: python -m wavetile.as_tilelang SCRIPT [ARGUMENT]...")
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
