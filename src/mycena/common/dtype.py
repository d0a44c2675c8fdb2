"""Dtypes under MindSpore's names."""

from mycena.ir.dtypes import float32, int32

__all__ = ["float32", "int32"]
