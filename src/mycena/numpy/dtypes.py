"""Dtypes under NumPy's names. Python's `int` and `float` stand for those of 32 bits."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from mycena.common.errors import bad_call
from mycena.ir.dtypes import (
    DType,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from mycena.ops import promotion
from mycena.ops.parsing import dtype_of

__all__ = [
    "bool_", "complex128", "complex64", "float16", "float32", "float64", "float_", "int16", "int32", "int64",
    "int8", "int_", "numeric_types", "promote_types", "result_type", "uint", "uint16", "uint32", "uint64",
    "uint8",
]  # fmt: skip

int_, uint, float_ = int32, uint32, float32
numeric_types = [
    "int_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float_", "float16",
    "float32", "float64", "bool_",
]  # fmt: skip

_NARROW = {int: int32, "int": int32, float: float32, "float": float32, complex: complex64, "uint": uint32}
_NUMBERS = bool, int, float, complex


def parsed(spelling: Any, operator: str, default: DType | None = None) -> DType:
    """A dtype, from any spelling that `ops` takes or from one of NumPy's codes such as "i2"."""
    if isinstance(spelling, str | type) and spelling in _NARROW:
        return _NARROW[spelling]
    if isinstance(spelling, str) and len(spelling) == 2 and spelling[0] in "iufc" and spelling[1] in "1248":
        spelling = np.dtype(spelling)
    return dtype_of(spelling, operator, default)


def promote_types(type1: Any, type2: Any) -> DType:
    """The dtype of arithmetic between two dtypes. A float of any width wins over an integer."""
    return promotion.promote_types(parsed(type1, "promote_types"), parsed(type2, "promote_types"))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """`promote_types` over any number of tensors, numbers and dtypes."""
    if not arrays_and_dtypes:
        raise bad_call(ValueError, "result_type", "at least one tensor or dtype is needed.")
    return functools.reduce(promote_types, map(_described, arrays_and_dtypes))


def _described(thing: Any) -> DType:
    if isinstance(thing, tuple | list):
        return result_type(*thing) if thing else float32
    if type(thing) in _NUMBERS:
        return parsed(type(thing), "result_type")
    return parsed(thing if isinstance(thing, type) else getattr(thing, "dtype", thing), "result_type")
