"""MindSpore's rules for the dtype of a result whose operands differ."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from mycena.ir.dtypes import DType, bool_, complex64, complex128, float32, float64, integer
from mycena.ops import core

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

_RANKS = {"bool": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3, "string": 4}


def promote_types(first: DType, second: DType) -> DType:
    """A higher kind wins whatever its width, so int64 with float16 is float16."""
    if first is second:
        return first
    low, high = sorted((first, second), key=lambda dtype: (_RANKS[dtype.kind], dtype.bits))
    if high is complex64 and low is float64:
        return complex128
    if low.is_half and high.is_half:
        return float32
    if {low.kind, high.kind} != {"signed", "unsigned"}:
        return high
    signed, unsigned = (low, high) if low.kind == "signed" else (high, low)
    if unsigned.bits == 64:
        raise TypeError(f"no integer dtype holds both {first} and {second}; cast one of them.")
    return integer(max(signed.bits, 2 * unsigned.bits), signed=True)


def result_dtype(*operands: Tensor) -> DType:
    """A Python number counts only if it is of a higher kind than every tensor; a float is then float32."""
    types = [operand._data.type for operand in operands]
    result = functools.reduce(promote_types, (type.dtype for type in types if not type.weak), bool_)
    for type in types:
        if type.weak and _RANKS[type.dtype.kind] > _RANKS[result.kind]:
            result = float32 if type.dtype.is_float else type.dtype
    return result


def promoted(*operands: Tensor) -> list[Tensor]:
    """The operands of a composite, in their common dtype."""
    dtype = result_dtype(*operands)
    return [core.converted(operand, dtype) for operand in operands]


def floating(*operands: Tensor) -> list[Tensor]:
    """The operands of a composite in their common dtype, or in float32 if that is not a float."""
    dtype = result_dtype(*operands)
    return [core.converted(operand, dtype if dtype.is_float else float32) for operand in operands]
