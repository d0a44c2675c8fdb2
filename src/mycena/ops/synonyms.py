"""Older names for functions, and MindSpore's names for Python's arithmetic on numbers."""

import math
import operator

from mycena.ops import conversion, creation, elementwise, shapes

__all__ = [
    "accumulate_n", "floordiv", "floormod", "pows", "range", "reshape_", "scalar_add", "scalar_div",
    "scalar_eq", "scalar_floordiv", "scalar_ge", "scalar_gt", "scalar_le", "scalar_log", "scalar_lt",
    "scalar_max", "scalar_min", "scalar_mod", "scalar_mul", "scalar_pow", "scalar_sub", "scalar_uadd",
    "scalar_usub", "shape_", "shape_mul", "tensor_exp", "tensor_expm1", "tensor_floordiv", "tensor_ge",
    "tensor_gt", "tensor_le", "tensor_lt", "tensor_mod", "tensor_muls", "tensor_range", "tensor_slice",
]  # fmt: skip

range = creation.range_
accumulate_n = elementwise.addn
floordiv = tensor_floordiv = elementwise.floor_div
floormod = tensor_mod = elementwise.floor_mod
pows = elementwise.pow
tensor_exp, tensor_expm1, tensor_muls = elementwise.exp, elementwise.expm1, elementwise.mul
tensor_ge, tensor_gt = elementwise.ge, elementwise.gt
tensor_le, tensor_lt = elementwise.le, elementwise.lt
tensor_range, tensor_slice = creation.range_, shapes.slice
reshape_, shape_ = shapes.reshape, conversion.shape

scalar_add, scalar_sub, scalar_mul, scalar_div = operator.add, operator.sub, operator.mul, operator.truediv
scalar_floordiv, scalar_mod, scalar_pow = operator.floordiv, operator.mod, operator.pow
scalar_eq, scalar_ge, scalar_gt, scalar_le, scalar_lt = (
    operator.eq,
    operator.ge,
    operator.gt,
    operator.le,
    operator.lt,
)
scalar_uadd, scalar_usub, scalar_max, scalar_min, scalar_log = operator.pos, operator.neg, max, min, math.log
shape_mul = math.prod
