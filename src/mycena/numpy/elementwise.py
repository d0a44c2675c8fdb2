"""Elementwise functions. Each takes anything array-like, and converts its result to `dtype` if given one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from mycena import ops
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float32
from mycena.numpy.conversion import asarray, finished, inexact, named_after, operands
from mycena.ops.elementwise import real_div
from mycena.ops.promotion import result_dtype
from mycena.primitives.elementwise import broadcast_shapes

__all__ = [
    "abs", "absolute", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "around", "array_equal", "array_equiv", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt",
    "ceil", "clip", "copysign", "cos", "cosh", "deg2rad", "divide", "divmod", "equal", "exp", "exp2", "expm1",
    "fabs", "fix", "float_power", "floor", "floor_divide", "fmod", "gcd", "greater", "greater_equal",
    "heaviside", "hypot", "invert", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "lcm",
    "less", "less_equal", "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2", "logical_and",
    "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "negative",
    "not_equal", "positive", "power", "rad2deg", "radians", "reciprocal", "remainder", "rint", "round",
    "sign", "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide", "trunc",
]  # fmt: skip


class _Unary(Protocol):
    def __call__(self, x: Any, dtype: Any = None) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x1: Any, x2: Any, dtype: Any = None) -> Tensor: ...


def _unary(function: Callable[[Tensor], Tensor], name: str = "") -> _Unary:
    def apply(x: Any, dtype: Any = None) -> Tensor:
        return finished(function(asarray(x)), dtype)

    return named_after(function, apply, name)


def _binary(function: Callable[[Any, Any], Tensor], name: str = "") -> _Binary:
    def apply(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
        return finished(function(*operands(x1, x2)), dtype)

    return named_after(function, apply, name)


def _cube_root(x: Tensor) -> Tensor:
    x = inexact(x)
    root = ops.copysign(ops.abs(x) ** (1 / 3), x)
    # A third is not a float, so one step of Newton's method restores the last digits.
    return ops.where(ops.isfinite(x / root), root - (root - x / (root * root)) / 3, root)


def _copysign(x: Any, y: Any) -> Tensor:
    whole = result_dtype(asarray(x), asarray(y)).is_integer
    return ops.where(ops.less(y, 0), -ops.abs(x), ops.abs(x)) if whole else ops.copysign(x, y)


def _reciprocal(x: Tensor) -> Tensor:
    return real_div(1, x) if x.dtype.is_integer else ops.reciprocal(x)


add, subtract, multiply = _binary(ops.add), _binary(ops.subtract), _binary(ops.mul, "multiply")
divide = true_divide = _binary(ops.true_divide)
floor_divide, fmod = _binary(ops.floor_divide), _binary(ops.fmod)
remainder = mod = _binary(ops.remainder)
power = _binary(ops.pow, "power")
float_power = _binary(lambda x, y: ops.pow(asarray(x, float32), asarray(y, float32)), "float_power")
gcd = _binary(lambda x, y: ops.gcd(asarray(x), asarray(y)), "gcd")
lcm = _binary(lambda x, y: ops.lcm(asarray(x), asarray(y)), "lcm")
maximum, minimum, hypot = _binary(ops.maximum), _binary(ops.minimum), _binary(ops.hypot)
heaviside, arctan2 = _binary(ops.heaviside), _binary(ops.atan2, "arctan2")
logaddexp, logaddexp2 = _binary(ops.logaddexp), _binary(ops.logaddexp2)
copysign = _binary(_copysign, "copysign")

abs = absolute = fabs = _unary(ops.abs)
positive, negative = _unary(Tensor.copy, "positive"), _unary(ops.neg, "negative")
sign, signbit = _unary(lambda x: ops.sign(inexact(x)), "sign"), _unary(ops.signbit)
reciprocal = _unary(_reciprocal, "reciprocal")
square, sqrt, cbrt = _unary(ops.square), _unary(ops.sqrt), _unary(_cube_root, "cbrt")
exp, expm1 = _unary(ops.exp), _unary(ops.expm1)
exp2 = _unary(lambda x: ops.pow(2, x) if x.dtype.is_integer else ops.exp2(x), "exp2")
log, log1p, log2, log10 = map(_unary, (ops.log, ops.log1p, ops.log2, ops.log10))
sin, cos, tan, sinh, cosh, tanh = map(_unary, (ops.sin, ops.cos, ops.tan, ops.sinh, ops.cosh, ops.tanh))
arcsin, arccos, arctan = map(_unary, (ops.asin, ops.acos, ops.atan), ("arcsin", "arccos", "arctan"))
arcsinh, arccosh, arctanh = map(_unary, (ops.asinh, ops.acosh, ops.atanh), ("arcsinh", "arccosh", "arctanh"))
deg2rad = radians = _unary(ops.deg2rad)
rad2deg = _unary(ops.rad2deg)
floor, ceil, rint = _unary(ops.floor), _unary(ops.ceil), _unary(ops.round, "rint")
trunc = fix = _unary(ops.trunc)

equal, not_equal = _binary(ops.equal), _binary(ops.not_equal)
less, less_equal = _binary(ops.less), _binary(ops.less_equal)
greater, greater_equal = _binary(ops.greater), _binary(ops.greater_equal)
isfinite, isinf, isnan = _unary(ops.isfinite), _unary(ops.isinf), _unary(ops.isnan)
isposinf, isneginf = _unary(ops.isposinf), _unary(ops.isneginf)
logical_and, logical_or, logical_xor = map(_binary, (ops.logical_and, ops.logical_or, ops.logical_xor))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor))
logical_not = _unary(ops.logical_not)
invert = bitwise_not = _unary(ops.invert)


def divmod(x1: Any, x2: Any, dtype: Any = None) -> tuple[Tensor, Tensor]:
    """The results of `//` and of `%`."""
    return floor_divide(x1, x2, dtype), remainder(x1, x2, dtype)


def around(a: Any, decimals: int = 0) -> Tensor:
    """Round to `decimals` places. Halves go to the even neighbour."""
    a = asarray(a)
    if decimals < 0 and a.dtype.is_integer:
        unit = 10**-decimals
        whole, twice = a // unit, a % unit * 2
        return (whole + ((twice > unit) | ((twice == unit) & (whole % 2 == 1)))) * unit
    return ops.round(a, decimals=decimals)


round = around


def clip(x: Any, xmin: Any, xmax: Any, dtype: Any = None) -> Tensor:
    """`x` limited to the range from `xmin` to `xmax`, either of which may be None."""
    x = asarray(x)
    low, high = (None if bound is None else operands(x, bound)[1] for bound in (xmin, xmax))
    return finished(ops.clamp(x, low, high), dtype)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`."""
    a, b = operands(a, b)
    return ops.isclose(a, b, rtol, atol, equal_nan)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    """Whether the shapes and all the elements are the same, as a tensor."""
    first, second = asarray(a1), asarray(a2)
    if first.shape != second.shape:
        return asarray(False)
    same = first == second
    return ops.all(same | (ops.isnan(first) & ops.isnan(second)) if equal_nan else same)


def array_equiv(a1: Any, a2: Any) -> Tensor:
    """As `array_equal`, but the shapes need only broadcast together."""
    first, second = asarray(a1), asarray(a2)
    try:
        broadcast_shapes(first.shape, second.shape)
    except ValueError:
        return asarray(False)
    return ops.all(first == second)
