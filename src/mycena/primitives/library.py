"""Primitives that only a GPU's programs hold, and that its libraries compute: see `passes.libraries`."""

from __future__ import annotations

from typing import Any

from mycena.ir.dtypes import DType
from mycena.ir.extents import Shape
from mycena.ir.graph import TensorType
from mycena.primitives.base import Primitive, common_dtype


def _product_type(left: TensorType, right: TensorType, *, batch: int, depth: int, dtype: DType) -> TensorType:
    common_dtype([left, right])
    return TensorType(dtype, (*left.shape[:-depth], *right.shape[batch:-depth]))


def _convolution_type(first: TensorType, second: TensorType, *, shape: Shape, **_: Any) -> TensorType:
    return TensorType(common_dtype([first, second]), shape)


product = Primitive("library_product", _product_type)
"""`contract`, whose operands may also be of half precision, with a result of `dtype`."""

convolution = Primitive("library_convolution", _convolution_type)
"""The tensor `wanted`, of `shape`, from the other two. See `loops.library.Convolution`."""

PRIMITIVES = (product, convolution)
