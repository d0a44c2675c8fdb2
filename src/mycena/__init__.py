"""Mycena: MindSpore's Python API on a graph-kernel compiler."""
