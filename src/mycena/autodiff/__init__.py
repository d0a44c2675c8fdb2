"""Differentiation: reverse passes over a tape, the same for eager and compiled code."""
