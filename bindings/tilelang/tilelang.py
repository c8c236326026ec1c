"""Makes `import tilelang` mean wavetile, in every process of an environment.

This is a single file and not a package, so installing it overwrites none of TileLang's files, and Python
prefers TileLang's package if both are in one folder. `wavetile.as_tilelang` warns if it hides one elsewhere.
"""

import importlib
import sys

# An import gives whatever is in `sys.modules` once this file has run.
del sys.modules[__name__]
importlib.import_module("wavetile.as_tilelang")
