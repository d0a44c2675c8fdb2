"""The classes of elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from mycena.ops import elementwise
from mycena.ops.classes.base import Primitive

__all__ = [
    "ACos", "Abs", "Acosh", "Add", "AddN", "Asin", "Asinh", "Atan", "Atan2", "Atanh", "BitwiseAnd",
    "BitwiseOr", "BitwiseXor", "Ceil", "Cos", "Cosh", "Div", "Equal", "Erf", "Erfc", "Exp", "Expm1", "Floor",
    "FloorDiv", "FloorMod", "Greater", "GreaterEqual", "IsFinite", "IsInf", "IsNan", "Less", "LessEqual",
    "Log", "Log1p", "LogicalAnd", "LogicalNot", "LogicalOr", "LogicalXor", "Maximum", "Minimum", "Mod", "Mul",
    "Neg", "NotEqual", "Pow", "RealDiv", "Reciprocal", "Round", "Rsqrt", "Select", "Sign", "Sin", "Sinh",
    "Sqrt", "Square", "Sub", "Tan", "Tanh", "TensorAdd", "TruncateDiv",
]  # fmt: skip


class Abs(Primitive):
    __call__ = staticmethod(elementwise.abs)


class ACos(Primitive):
    __call__ = staticmethod(elementwise.acos)


class Acosh(Primitive):
    __call__ = staticmethod(elementwise.acosh)


class Add(Primitive):
    __call__ = staticmethod(elementwise.add)


class AddN(Primitive):
    __call__ = staticmethod(elementwise.addn)


class Asin(Primitive):
    __call__ = staticmethod(elementwise.asin)


class Asinh(Primitive):
    __call__ = staticmethod(elementwise.asinh)


class Atan(Primitive):
    __call__ = staticmethod(elementwise.atan)


class Atan2(Primitive):
    __call__ = staticmethod(elementwise.atan2)


class Atanh(Primitive):
    __call__ = staticmethod(elementwise.atanh)


class Ceil(Primitive):
    __call__ = staticmethod(elementwise.ceil)


class Cos(Primitive):
    __call__ = staticmethod(elementwise.cos)


class Cosh(Primitive):
    __call__ = staticmethod(elementwise.cosh)


class Div(Primitive):
    __call__ = staticmethod(elementwise.true_divide)


class Erf(Primitive):
    __call__ = staticmethod(elementwise.erf)


class Erfc(Primitive):
    __call__ = staticmethod(elementwise.erfc)


class Exp(Primitive):
    __call__ = staticmethod(elementwise.exp)


class Expm1(Primitive):
    __call__ = staticmethod(elementwise.expm1)


class Floor(Primitive):
    __call__ = staticmethod(elementwise.floor)


class FloorDiv(Primitive):
    __call__ = staticmethod(elementwise.floor_div)


class FloorMod(Primitive):
    __call__ = staticmethod(elementwise.floor_mod)


class Log(Primitive):
    __call__ = staticmethod(elementwise.log)


class Log1p(Primitive):
    __call__ = staticmethod(elementwise.log1p)


class Maximum(Primitive):
    __call__ = staticmethod(elementwise.maximum)


class Minimum(Primitive):
    __call__ = staticmethod(elementwise.minimum)


class Mod(Primitive):
    __call__ = staticmethod(elementwise.truncate_mod)


class Mul(Primitive):
    __call__ = staticmethod(elementwise.mul)


class Neg(Primitive):
    __call__ = staticmethod(elementwise.neg)


class Pow(Primitive):
    __call__ = staticmethod(elementwise.pow)


class RealDiv(Primitive):
    __call__ = staticmethod(elementwise.real_div)


class Reciprocal(Primitive):
    __call__ = staticmethod(elementwise.reciprocal)


class Round(Primitive):
    __call__ = staticmethod(elementwise.round_method)


class Rsqrt(Primitive):
    __call__ = staticmethod(elementwise.rsqrt)


class Sign(Primitive):
    __call__ = staticmethod(elementwise.sign)


class Sin(Primitive):
    __call__ = staticmethod(elementwise.sin)


class Sinh(Primitive):
    __call__ = staticmethod(elementwise.sinh)


class Sqrt(Primitive):
    __call__ = staticmethod(elementwise.sqrt)


class Square(Primitive):
    __call__ = staticmethod(elementwise.square)


class Sub(Primitive):
    __call__ = staticmethod(elementwise.sub)


class Tan(Primitive):
    __call__ = staticmethod(elementwise.tan)


class Tanh(Primitive):
    __call__ = staticmethod(elementwise.tanh)


class TruncateDiv(Primitive):
    __call__ = staticmethod(elementwise.truncate_div)


# Comparisons and logic


class BitwiseAnd(Primitive):
    __call__ = staticmethod(elementwise.bitwise_and)


class BitwiseOr(Primitive):
    __call__ = staticmethod(elementwise.bitwise_or)


class BitwiseXor(Primitive):
    __call__ = staticmethod(elementwise.bitwise_xor)


class Equal(Primitive):
    __call__ = staticmethod(elementwise.equal)


class Greater(Primitive):
    __call__ = staticmethod(elementwise.greater)


class GreaterEqual(Primitive):
    __call__ = staticmethod(elementwise.greater_equal)


class IsFinite(Primitive):
    __call__ = staticmethod(elementwise.isfinite)


class IsInf(Primitive):
    __call__ = staticmethod(elementwise.isinf)


class IsNan(Primitive):
    __call__ = staticmethod(elementwise.isnan)


class Less(Primitive):
    __call__ = staticmethod(elementwise.less)


class LessEqual(Primitive):
    __call__ = staticmethod(elementwise.less_equal)


class LogicalAnd(Primitive):
    __call__ = staticmethod(elementwise.logical_and)


class LogicalNot(Primitive):
    __call__ = staticmethod(elementwise.logical_not)


class LogicalOr(Primitive):
    __call__ = staticmethod(elementwise.logical_or)


class LogicalXor(Primitive):
    __call__ = staticmethod(elementwise.logical_xor)


class NotEqual(Primitive):
    __call__ = staticmethod(elementwise.not_equal)


class Select(Primitive):
    __call__ = staticmethod(elementwise.where)


# Names from MindSpore 1
TensorAdd = Add
