"""Importing this makes `import tilelang` mean wavetile, in this process.

`python -m wavetile.as_tilelang SCRIPT [ARGUMENT]...` does the same for a script that is not to be edited, and
the `wavetile-tilelang` wheel for every process. `_modules` lists the names.
"""

from wavetile.as_tilelang._importer import install

install()
