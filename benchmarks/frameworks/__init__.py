"""One thin layer for each framework, with the same functions under the same names.

Each uses the framework as its users would: its own fused operators, optimisers and image layout.
"""
