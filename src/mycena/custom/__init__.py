"""Operators that users define: loop-level kernels, Python and native functions, and their registry."""
