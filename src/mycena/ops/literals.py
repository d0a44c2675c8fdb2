"""Python's numbers and nested lists, and NumPy's arrays, as operands."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from mycena.common import modes
from mycena.common.data import Handle
from mycena.common.errors import bad_call
from mycena.common.trees import leaves
from mycena.ir.dtypes import DType, bool_, float32, from_numpy, int64, string, uint64
from mycena.ir.extents import Polynomial
from mycena.ops import core
from mycena.ops.conversion import cast
from mycena.ops.joining import stack


def from_literal(data: Any, dtype: DType | None, operator: str) -> Any:
    """An array, which may be `data` itself. A tensor instead, if a tape or graph must see parts of `data`.

    Unless `dtype` says otherwise, NumPy's data keeps its dtype, and Python's is float32, int64 or bool.
    """
    if modes.entered and any(isinstance(leaf, Handle | Polynomial) for leaf in leaves(data)):
        kinds = [_leaf_dtype(leaf) for leaf in leaves(data)]
        return _stacked(data, dtype or (kinds[0] if isinstance(data, Handle) else _default(kinds)))
    try:
        array = np.asarray(data)
        found = from_numpy(array.dtype.newbyteorder("="))
    except (TypeError, ValueError):
        message = (
            "the data must be an array, a number of at most 64 bits, or nested lists of those with "
            f"equal lengths, but got {reprlib.repr(data)}."
        )
        raise bad_call(TypeError, operator, message) from None
    if dtype is None:
        dtype = found if isinstance(data, np.ndarray | np.generic | Handle) else _default([found])
    if dtype is not found and found is string:
        raise bad_call(TypeError, operator, f"{found} cannot be converted to {dtype}.")
    if found.is_complex and not dtype.is_complex and dtype is not bool_:
        array = array.real
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype.numpy)


def _default(found: list[DType]) -> DType:
    for dtype in found:
        if dtype.kind in ("complex", "string"):
            return dtype
    if any(dtype.is_float for dtype in found):
        return float32
    return uint64 if uint64 in found else int64 if any(dtype.is_integer for dtype in found) else bool_


def _leaf_dtype(leaf: Any) -> DType:
    if isinstance(leaf, Handle):
        return leaf._data.type.dtype
    return int64 if isinstance(leaf, Polynomial) else from_numpy(np.asarray(leaf).dtype)


def _stacked(data: Any, dtype: DType) -> Any:
    if isinstance(data, tuple | list):
        return stack([_stacked(item, dtype) for item in data])
    return core.copy(data) if isinstance(data, Handle) and _leaf_dtype(data) is dtype else cast(data, dtype)
