"""Linear algebra on matrices along the last two axes, computed by NumPy's LAPACK.

Integers become float32. Gradients are written in ordinary operators, and so nest to any order.
"""
