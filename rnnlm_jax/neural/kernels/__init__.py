"""Compiled CPU kernels that JAX calls from inside a jitted function.

Use `loading` and `calls`. With `signatures` they are all that a run imports: the other modules need Numba,
and run in the subprocess that compiles them.
"""
