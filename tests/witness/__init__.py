"""Random scripts, run by CPython over NumPy and by wavetile, which must agree or refuse.

The interpreter shares the front end and the builder with the compiler, so it cannot see their mistakes. This
shares nothing with them: it is written from the manual, and only its runners import wavetile.
"""
