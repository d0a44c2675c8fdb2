"""Dtypes under MindSpore's names, and conversions to and from those of NumPy and Python."""

from __future__ import annotations

import builtins
from typing import Any

from mycena.ir.dtypes import (
    DType,
    as_dtype,
    bfloat16,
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
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)

# `bool`, `int` and `float` are left out, so that a star import does not hide Python's.
__all__ = [
    "Type", "bool_", "string",
    "int8", "int16", "int32", "int64", "byte", "short", "intc", "intp", "long", "int_",
    "uint8", "uint16", "uint32", "uint64", "ubyte", "ushort", "uintc", "uintp", "uint",
    "float16", "bfloat16", "float32", "float64", "half", "single", "double", "float_",
    "complex64", "complex128", "cfloat", "cdouble",
    "dtype_to_nptype", "dtype_to_pytype", "pytype_to_dtype", "get_py_obj_dtype",
]  # fmt: skip

Type = DType

bool, int, float = bool_, int32, float32
byte, short, intc = int8, int16, int32
intp = long = int_ = int64
ubyte, ushort, uintc = uint8, uint16, uint32
uintp = uint = uint64
half, single = float16, float32
double = float_ = float64
cfloat, cdouble = complex64, complex128

int_type = (int8, int16, int32, int64)
uint_type = (uint8, uint16, uint32, uint64)
float_type = (float16, float32, float64, bfloat16)
complex_type = (complex64, complex128)
signed_type = (*int_type, *float_type, *complex_type)
number_type = (*int_type, *uint_type, *float_type, *complex_type)
all_types = (bool_, *number_type)

_PYTHON_TYPES: dict[str, type] = {
    "bool": builtins.bool,
    "signed": builtins.int,
    "unsigned": builtins.int,
    "float": builtins.float,
    "complex": complex,
    "string": str,
}


def dtype_to_nptype(type_: DType) -> type:
    """NumPy's scalar type for a dtype. That of bfloat16 comes from `ml_dtypes`."""
    return as_dtype(type_).numpy.type


def dtype_to_pytype(type_: DType) -> type:
    """The type of what `item` gives for a tensor of this dtype."""
    return _PYTHON_TYPES[as_dtype(type_).kind]


def pytype_to_dtype(obj: Any) -> DType:
    """The dtype for a NumPy or Python type. Python's `int` and `float` have 64 bits."""
    return as_dtype(obj)


def get_py_obj_dtype(obj: Any) -> DType:
    """The dtype of a tensor, an array or a number."""
    return as_dtype(obj if isinstance(obj, type) else getattr(obj, "dtype", type(obj)))


def type_size_in_bytes(dtype: DType) -> builtins.int:
    return as_dtype(dtype).itemsize
