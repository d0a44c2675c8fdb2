"""Elementwise arithmetic, comparisons and logic.

Operands broadcast as in NumPy, and any of them may be a Python number. A function whose result is not an
integer, such as `sqrt` or `div`, turns integers into float32. In gradient rules `g` is the result's gradient
and `out` the result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import Composite, Definition, as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import bool_, float64, integer, widened
from mycena.ops import core
from mycena.ops.core import converted, like, masked
from mycena.ops.promotion import comparable, factors, floating, in_dtype, promoted, result_dtype, widening

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "addn", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil",
    "clamp", "clip", "clip_by_value", "copysign", "cos", "cosh", "deg2rad", "div", "divide", "eq", "equal",
    "erf", "erfc", "exp", "exp2", "expm1", "float_power", "floor", "floor_div", "floor_divide", "floor_mod",
    "fmax", "fmin", "fmod", "frac", "ge", "greater", "greater_equal", "gt", "heaviside", "hypot", "inv",
    "invert", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "le", "lerp", "less",
    "less_equal", "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logit", "lt", "maximum", "minimum", "mul", "multiply", "nan_to_num", "ne",
    "neg", "negative", "not_equal", "positive", "pow", "rad2deg", "reciprocal", "remainder",
    "round", "rsqrt", "select", "sgn", "sign", "signbit", "sin", "sinc", "sinh", "sqrt", "square", "sub",
    "subtract", "tan", "tanh", "tensor_add", "tensor_div", "tensor_mul", "tensor_pow", "tensor_sub",
    "true_divide", "trunc", "truncate_div", "truncate_mod", "where", "xdivy", "xlogy",
]  # fmt: skip

_CHEAP_EXPONENTS = frozenset(halves / 2 for halves in range(-8, 9))
_HUGE = 1e18
"""Beyond this, one is negligible even in float64. Up to it, a square still fits in float32."""


def _lifted(name: str, primitive: Definition, prepare: Callable[..., list[Tensor]] = promoted) -> Definition:
    """A primitive that first brings its operands to one dtype."""
    definition = Definition(Composite(name, lambda *operands: primitive(*prepare(*operands))))
    if primitive.rule is None:
        definition.differentiable = primitive.differentiable
    else:
        rule = primitive.rule
        definition.gradient(lambda gradient, output, *operands: rule(gradient, output, *prepare(*operands)))
    return definition


def _flat(body: Callable[..., Tensor]) -> Definition:
    """A composite whose gradient is zero wherever it has one."""
    definition = composite(body)
    definition.differentiable = False
    return definition


def _smooth(rule: Callable[..., Any]) -> Callable[[Callable[..., Tensor]], Definition]:
    """A composite on floats, with the given gradient rule. Both work in at least float32."""

    def define(body: Callable[..., Tensor]) -> Definition:
        definition = composite(widening(body))
        definition.gradient(widening(rule))
        return definition

    return define


def _choose(condition: Tensor, chosen: Any, otherwise: Tensor) -> Tensor:
    """`where` inside a definition, for a number or a tensor of the same dtype as `otherwise`."""
    return core.select(
        condition, like(otherwise, chosen) if isinstance(chosen, int | float) else chosen, otherwise
    )


# Arithmetic


def _quotient_operands(x: Tensor, y: Tensor) -> list[Tensor]:
    return (factors if result_dtype(x, y).is_float else floating)(x, y)


_add, _sub, _neg = _lifted("add", core.add), _lifted("sub", core.subtract), _lifted("neg", core.negative)
_mul, _div = _lifted("mul", core.multiply, factors), _lifted("div", core.divide, _quotient_operands)
_floor_div, _abs = _lifted("floor_div", core.floor_divide), _lifted("abs", core.absolute)
_remainder, _fmod = _lifted("remainder", core.remainder), _lifted("fmod", core.fmod)


def add(input: Any, other: Any) -> Tensor:
    return _add(input, other)


def sub(input: Any, other: Any) -> Tensor:
    return _sub(input, other)


@composite
def _add_scaled(x: Tensor, y: Tensor, alpha: Tensor) -> Tensor:
    x, y, alpha = promoted(x, y, alpha)
    return x + y * alpha


def add_method(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`."""
    return _add(input, other) if type(alpha) is int and alpha == 1 else _add_scaled(input, other, alpha)


def subtract(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`."""
    return _sub(input, other) if type(alpha) is int and alpha == 1 else _add_scaled(input, other, -alpha)


def mul(input: Any, other: Any) -> Tensor:
    return _mul(input, other)


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """True division, unless `rounding_mode` is "floor" or "trunc". Those keep integers as integers."""
    if rounding_mode is None:
        return _div(input, other)
    if rounding_mode not in ("floor", "trunc"):
        message = f"'rounding_mode' must be None, 'floor' or 'trunc', but got {rounding_mode!r}."
        raise bad_call(ValueError, "div", message)
    return (_floor_div if rounding_mode == "floor" else _truncate_div)(input, other)


def true_divide(dividend: Any, divisor: Any) -> Tensor:
    return _div(dividend, divisor)


def floor_div(x: Any, y: Any) -> Tensor:
    """Python's `//`. An integer divided by zero gives zero."""
    return _floor_div(x, y)


def floor_divide(input: Any, other: Any) -> Tensor:
    return _floor_div(input, other)


@_flat
def _truncate_div(x: Tensor, y: Tensor) -> Tensor:
    x, y = promoted(x, y)
    return core.trunc(x / y) if x.dtype.is_float else core.truncate_divide(x, y)


def truncate_div(x: Any, y: Any) -> Tensor:
    """The quotient rounded towards zero."""
    return _truncate_div(x, y)


@composite
def _real_div(x: Tensor, y: Tensor) -> Tensor:
    x, y = promoted(x, y)
    return x / y if x.dtype.is_float else core.truncate_divide(x, y)


def real_div(x: Any, y: Any) -> Tensor:
    """True division of floats, and truncating division of integers."""
    return _real_div(x, y)


def remainder(input: Any, other: Any) -> Tensor:
    """Python's `%`: the result has the sign of `other`."""
    return _remainder(input, other)


def floor_mod(x: Any, y: Any) -> Tensor:
    return _remainder(x, y)


def fmod(input: Any, other: Any) -> Tensor:
    """C's remainder: the result has the sign of `input`."""
    return _fmod(input, other)


def truncate_mod(x: Any, y: Any) -> Tensor:
    return _fmod(x, y)


def neg(input: Tensor) -> Tensor:
    return _neg(input)


def positive(input: Tensor) -> Tensor:
    return as_tensor(input, "positive")


def abs(input: Tensor) -> Tensor:
    return _abs(input)


@_flat
def _sign(x: Tensor) -> Tensor:
    return core.sign(*promoted(x))


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    return _sign(input)


@_flat
def _signbit(x: Tensor) -> Tensor:
    (x,) = promoted(x)
    if x.dtype.is_float:
        x = core.bitcast(x, dtype=integer(x.dtype.bits, signed=True))
    return x < like(x, 0)


def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, counting -0.0."""
    return _signbit(input)


@composite
def _copysign(x: Tensor, y: Tensor) -> Tensor:
    x, y = floating(x, y)
    return core.select(_signbit(x) == _signbit(y), x, -x)


def copysign(x: Any, other: Any) -> Tensor:
    return _copysign(x, other)


@composite
def _addn(*terms: Tensor) -> Tensor:
    dtype = result_dtype(*terms)
    if any(term.shape != terms[0].shape for term in terms):
        raise ValueError(f"the tensors must have one shape, but they have {[term.shape for term in terms]}.")
    return converted(functools.reduce(core.add, in_dtype(widened(dtype), *terms)), dtype)


def addn(x: Sequence[Tensor]) -> Tensor:
    """The sum of several tensors of one shape."""
    if not isinstance(x, tuple | list):
        raise bad_call(TypeError, "addn", f"'x' must be a tuple or list, but got {type(x).__name__}.")
    if not x:
        raise bad_call(ValueError, "addn", "'x' must hold at least one tensor.")
    return _addn(*x)


@composite
def _addcmul(x: Tensor, first: Tensor, second: Tensor, value: Tensor) -> Tensor:
    dtype = result_dtype(x, first, second, value)
    x, first, second, value = in_dtype(widened(dtype), x, first, second, value)
    return converted(x + value * first * second, dtype)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _addcmul(input, tensor1, tensor2, value)


@composite
@widening
def _addcdiv(x: Tensor, first: Tensor, second: Tensor, value: Tensor) -> Tensor:
    return x + value * first / second


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _addcdiv(input, tensor1, tensor2, value)


@composite
@widening
def _lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    return start + weight * (end - start)


def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    """`input + weight * (end - input)`."""
    return _lerp(input, end, weight)


# Powers and roots

_pow, _sqrt = _lifted("pow", core.power), _lifted("sqrt", core.sqrt, floating)


def _multiplied(x: Tensor, times: int) -> Tensor:
    if times == 1:
        return x
    half = _multiplied(x, times // 2)
    return half * half * x if times % 2 else half * half


def _cheap_power(x: Tensor, exponent: float) -> Tensor:
    """`x` to a whole or half exponent, by multiplications, a root and a division."""
    if exponent == 0:
        return core.full(value=1, dtype=x.dtype, shape=x.shape)
    if exponent < 0:
        return 1 / _cheap_power(x, -exponent)
    if exponent == int(exponent):
        return _multiplied(x, int(exponent))
    # A fractional power is positive at -0.0 and at -inf, where a root is not.
    root = core.sqrt(_choose(x == -math.inf, math.inf, x))
    return core.absolute(root * _multiplied(x, int(exponent)) if exponent > 1 else root)


def _constant_power(x: Tensor, *, exponent: float) -> Tensor:
    dtype = result_dtype(x, _weak(exponent))
    (x,) = in_dtype(widened(dtype), x)
    result = (
        _cheap_power(x, exponent) if dtype.is_float or exponent >= 0 else core.power(x, like(x, exponent))
    )
    return converted(result, dtype)


def _weak(number: float) -> Tensor:
    dtype = float64 if isinstance(number, float) else integer(64, signed=True)
    return core.full(value=number, dtype=dtype, shape=(), weak=True)


_pow_constant = Definition(Composite("pow", _constant_power))


@_pow_constant.gradient
@widening
def _(g: Tensor, out: Tensor, x: Tensor, *, exponent: float) -> tuple[Tensor | None]:
    return (g * (exponent * _pow_constant(x, exponent=exponent - 1)) if exponent else None,)


def pow(input: Any, exponent: Any) -> Tensor:
    """`input ** exponent`. Whole and half exponents from -4 to 4 are as quick as multiplying."""
    if type(exponent) in (int, float) and exponent in _CHEAP_EXPONENTS:
        return _pow_constant(input, exponent=exponent)
    return _pow(input, exponent)


_float_power = _lifted("float_power", core.power, functools.partial(in_dtype, float64))


def float_power(input: Any, exponent: Any) -> Tensor:
    """`pow` in float64."""
    return _float_power(input, exponent)


@composite
def _square(x: Tensor) -> Tensor:
    (x,) = promoted(x)
    return x * x


_square.gradient(lambda g, out, x: g * (x + x))


def square(input: Tensor) -> Tensor:
    return _square(input)


def sqrt(x: Tensor) -> Tensor:
    return _sqrt(x)


@_smooth(lambda g, out, x: g * -0.5 * out * out * out)
def _rsqrt(x: Tensor) -> Tensor:
    return 1 / core.sqrt(x)


def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return _rsqrt(input)


@_smooth(lambda g, out, x: -g * out * out)
def _reciprocal(x: Tensor) -> Tensor:
    return 1 / x


def reciprocal(input: Tensor) -> Tensor:
    return _reciprocal(input)


def inv(x: Tensor) -> Tensor:
    return _reciprocal(x)


@_smooth(lambda g, out, x, y: (g * (x / out), g * (y / out)))
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    x, y = core.absolute(x), core.absolute(y)
    large = core.maximum(x, y)
    ratio = masked(core.minimum(x, y) / large, large != 0)
    return _choose((x == math.inf) | (y == math.inf), math.inf, large * core.sqrt(1 + ratio * ratio))


def hypot(input: Any, other: Any) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, without overflow in the squares."""
    return _hypot(input, other)


# Exponentials and logarithms

_exp, _expm1 = _lifted("exp", core.exp, floating), _lifted("expm1", core.expm1, floating)
_log, _log1p = _lifted("log", core.log, floating), _lifted("log1p", core.log1p, floating)
_erf, _erfc = _lifted("erf", core.erf, floating), _lifted("erfc", core.erfc, floating)


def exp(input: Tensor) -> Tensor:
    return _exp(input)


def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
    return _expm1(input)


@_smooth(lambda g, out, x: g * out * math.log(2))
def _exp2(x: Tensor) -> Tensor:
    return core.power(like(x, 2), x)


def exp2(input: Tensor) -> Tensor:
    return _exp2(input)


def log(input: Tensor) -> Tensor:
    return _log(input)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return _log1p(input)


@_smooth(lambda g, out, x, *, base: g / (x * math.log(base)))
def _logarithm(x: Tensor, *, base: int) -> Tensor:
    # People floor these results, so a power of the base must give a whole number.
    near = core.log(x) * (1 / math.log(base))
    whole = core.round_even(near)
    return core.select(core.power(like(x, base), whole) == x, whole, near)


def log2(input: Tensor) -> Tensor:
    return _logarithm(input, base=2)


def log10(input: Tensor) -> Tensor:
    return _logarithm(input, base=10)


def _log_add_rule(g: Tensor, out: Tensor, x: Tensor, y: Tensor, *, scale: float) -> tuple[Tensor, Tensor]:
    gap = _choose(_isinf(x) & (x == y), 0, (x - y) * scale)
    return g * core.sigmoid(gap), g * core.sigmoid(-gap)


@_smooth(_log_add_rule)
def _logaddexp(x: Tensor, y: Tensor, *, scale: float) -> Tensor:
    gap = masked(core.absolute(x - y), x != y)  # Equal infinities have no difference.
    return core.maximum(x, y) + core.log1p(core.exp(gap * -scale)) * (1 / scale)


def logaddexp(input: Any, other: Any) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    return _logaddexp(input, other, scale=1.0)


def logaddexp2(input: Any, other: Any) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return _logaddexp(input, other, scale=math.log(2))


@composite
@widening
def _logit(x: Tensor, *margin: Tensor) -> Tensor:
    if margin:
        x = _clamp(x, margin[0], 1 - margin[0], bounds=(True, True))
    return core.log(x / (1 - x))


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
    return _logit(input) if eps is None else _logit(input, eps)


@composite
def _xdivy(x: Tensor, y: Tensor) -> Tensor:
    x, y = floating(x, y)
    return x / _choose((x == 0) & (y == 0), math.inf, y)


def xdivy(x: Any, y: Any) -> Tensor:
    """`x / y`, and zero where both are zero."""
    return _xdivy(x, y)


@_smooth(lambda g, out, x, y: (masked(g * core.log(y), (x != 0) | (y > 0)), g * _xdivy(x, y)))
def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return masked(x * core.log(y), (x != 0) | (y != y))


def xlogy(input: Any, other: Any) -> Tensor:
    """`input * log(other)`, and zero where `input` is zero."""
    return _xlogy(input, other)


def erf(input: Tensor) -> Tensor:
    return _erf(input)


def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate in the tail."""
    return _erfc(input)


# Trigonometric and hyperbolic functions

_sin, _cos = _lifted("sin", core.sin, floating), _lifted("cos", core.cos, floating)
_tan, _tanh = _lifted("tan", core.tan, floating), _lifted("tanh", core.tanh, floating)
_atan2 = _lifted("atan2", core.atan2, floating)


def sin(input: Tensor) -> Tensor:
    return _sin(input)


def cos(input: Tensor) -> Tensor:
    return _cos(input)


def tan(input: Tensor) -> Tensor:
    return _tan(input)


def _one_less_square(x: Tensor) -> Tensor:
    """`1 - x * x`, in the form that stays accurate near 1 and -1."""
    return (1 - x) * (1 + x)


@_smooth(lambda g, out, x: g / core.sqrt(_one_less_square(x)))
def _asin(x: Tensor) -> Tensor:
    return core.atan2(x, core.sqrt(_one_less_square(x)))


def asin(input: Tensor) -> Tensor:
    return _asin(input)


@_smooth(lambda g, out, x: -g / core.sqrt(_one_less_square(x)))
def _acos(x: Tensor) -> Tensor:
    return core.atan2(core.sqrt(_one_less_square(x)), x)


def acos(input: Tensor) -> Tensor:
    return _acos(input)


@_smooth(lambda g, out, x: g / (1 + x * x))
def _atan(x: Tensor) -> Tensor:
    return core.atan2(x, like(x, 1))


def atan(input: Tensor) -> Tensor:
    return _atan(input)


def atan2(input: Any, other: Any) -> Tensor:
    """The angle of the point whose ordinate is `input` and whose abscissa is `other`."""
    return _atan2(input, other)


@_smooth(lambda g, out, x: g * cosh(x))
def _sinh(x: Tensor) -> Tensor:
    return core.tanh(x) * cosh(x)


def sinh(input: Tensor) -> Tensor:
    return _sinh(input)


@_smooth(lambda g, out, x: g * _sinh(x))
def _cosh(x: Tensor) -> Tensor:
    root = core.exp(core.absolute(x) * 0.5)  # The whole exponential overflows sooner than the result.
    rising = root * 0.5 * root
    return rising + 0.25 / rising


def cosh(input: Tensor) -> Tensor:
    return _cosh(input)


def tanh(input: Tensor) -> Tensor:
    return _tanh(input)


def _log_of_hyperbola(x: Tensor, excess: Tensor) -> Tensor:
    """`log1p(excess)`, for an `excess` that tends to `2 x` and may have overflowed."""
    return core.log1p(core.select(x > _HUGE, x, excess)) + masked(like(x, math.log(2)), x > _HUGE)


@_smooth(lambda g, out, x: g / _hypot(x, 1))
def _asinh(x: Tensor) -> Tensor:
    size = core.absolute(x)
    return _copysign(_log_of_hyperbola(size, size + x * x / (1 + core.sqrt(1 + x * x))), x)


def asinh(input: Tensor) -> Tensor:
    return _asinh(input)


@_smooth(lambda g, out, x: g / (core.sqrt(x - 1) * core.sqrt(x + 1)))
def _acosh(x: Tensor) -> Tensor:
    return _log_of_hyperbola(x, x - 1 + core.sqrt(x - 1) * core.sqrt(x + 1))


def acosh(input: Tensor) -> Tensor:
    return _acosh(input)


@_smooth(lambda g, out, x: g / _one_less_square(x))
def _atanh(x: Tensor) -> Tensor:
    return (core.log1p(x) - core.log1p(-x)) * 0.5


def atanh(input: Tensor) -> Tensor:
    return _atanh(input)


@composite
@widening
def _sinc(x: Tensor) -> Tensor:
    angle = _choose(x == 0, 1, x * math.pi)
    return _choose(x == 0, 1, core.sin(angle) / angle)


def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and one at zero."""
    return _sinc(input)


def deg2rad(x: Tensor) -> Tensor:
    return _mul(x, math.pi / 180)


def rad2deg(x: Tensor) -> Tensor:
    return _mul(x, 180 / math.pi)


# Rounding


def _rounding(name: str, primitive: Definition) -> Definition:
    """Integers are already whole, and so are copied."""

    def body(x: Tensor) -> Tensor:
        (x,) = promoted(x)
        return primitive(x) if x.dtype.is_float else x

    return Definition(Composite(name, body), differentiable=False)


_floor, _ceil = _rounding("floor", core.floor), _rounding("ceil", core.ceil)
_trunc, _round = _rounding("trunc", core.trunc), _rounding("round", core.round_even)


def floor(input: Tensor) -> Tensor:
    return _floor(input)


def ceil(input: Tensor) -> Tensor:
    return _ceil(input)


def trunc(input: Tensor) -> Tensor:
    return _trunc(input)


@_flat
def _round_decimals(x: Tensor, *, decimals: int) -> Tensor:
    if not x.dtype.is_float:
        if decimals < 0:
            raise TypeError(f"a negative 'decimals' needs a tensor of floats, but got {x.dtype}.")
        return x
    wide, scale = converted(x, widened(x.dtype)), 10.0 ** max(decimals, -decimals)
    rounded = core.round_even(wide * scale) / scale if decimals > 0 else core.round_even(wide / scale) * scale
    # A number that overflows when scaled has no digits that far down.
    return core.select(_isfinite(rounded), converted(rounded, x.dtype), x)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to `decimals` places. Halves go to the even neighbour."""
    if type(decimals) is not int:
        raise bad_call(TypeError, "round", f"'decimals' must be an int, but got {decimals!r}.")
    if not -308 <= decimals <= 308:
        raise bad_call(ValueError, "round", f"'decimals' must be from -308 to 308, but got {decimals}.")
    return _round_decimals(input, decimals=decimals) if decimals else _round(input)


def round_method(input: Tensor, decimals: int = 0) -> Tensor:
    """Round to `decimals` places. Halves go to the even neighbour."""
    return round(input, decimals=decimals)


@composite
def _frac(x: Tensor) -> Tensor:
    return x - _trunc(x)


def frac(x: Tensor) -> Tensor:
    """The fractional part, with the sign of `x`."""
    return _frac(x)


# Comparisons

_equal, _not_equal = (
    _lifted("equal", core.equal, comparable),
    _lifted("not_equal", core.not_equal, comparable),
)
_less, _less_equal = (
    _lifted("less", core.less, comparable),
    _lifted("less_equal", core.less_equal, comparable),
)


def equal(input: Any, other: Any) -> Tensor:
    return _equal(input, other)


def not_equal(input: Any, other: Any) -> Tensor:
    return _not_equal(input, other)


def less(input: Any, other: Any) -> Tensor:
    return _less(input, other)


def less_equal(input: Any, other: Any) -> Tensor:
    return _less_equal(input, other)


def greater(input: Any, other: Any) -> Tensor:
    return _less(other, input)


def greater_equal(input: Any, other: Any) -> Tensor:
    return _less_equal(other, input)


def isnan(input: Tensor) -> Tensor:
    return _not_equal(input, input)


@_flat
def _isinf(x: Tensor) -> Tensor:
    return core.absolute(x) == math.inf


def isinf(input: Tensor) -> Tensor:
    return _isinf(input)


def isposinf(input: Tensor) -> Tensor:
    return _equal(input, math.inf)


def isneginf(input: Tensor) -> Tensor:
    return _equal(input, -math.inf)


@_flat
def _isfinite(x: Tensor) -> Tensor:
    return core.absolute(x) < math.inf


def isfinite(input: Tensor) -> Tensor:
    return _isfinite(input)


@_flat
def _isclose(x: Tensor, y: Tensor, relative: Tensor, absolute: Tensor, *, equal_nan: bool) -> Tensor:
    dtype = result_dtype(x, y)
    x, y, relative, absolute = in_dtype(
        widened(dtype) if dtype.is_float else float64, x, y, relative, absolute
    )
    close = (x == y) | ((core.absolute(x - y) <= absolute + relative * core.absolute(y)) & _isfinite(y))
    return close | ((x != x) & (y != y)) if equal_nan else close


def isclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)`."""
    return _isclose(input, other, rtol, atol, equal_nan=bool(equal_nan))


# Logic and bits

_truths = functools.partial(in_dtype, bool_)
_and, _logical_and = (
    _lifted("bitwise_and", core.bitwise_and),
    _lifted("logical_and", core.bitwise_and, _truths),
)
_or, _logical_or = _lifted("bitwise_or", core.bitwise_or), _lifted("logical_or", core.bitwise_or, _truths)
_xor, _logical_xor = (
    _lifted("bitwise_xor", core.bitwise_xor),
    _lifted("logical_xor", core.bitwise_xor, _truths),
)
_logical_not = _lifted("logical_not", core.invert, _truths)
_left_shift = _lifted("bitwise_left_shift", core.shift_left)
_right_shift = _lifted("bitwise_right_shift", core.shift_right)


def logical_and(input: Any, other: Any) -> Tensor:
    return _logical_and(input, other)


def logical_or(input: Any, other: Any) -> Tensor:
    return _logical_or(input, other)


def logical_xor(input: Any, other: Any) -> Tensor:
    return _logical_xor(input, other)


def logical_not(input: Tensor) -> Tensor:
    return _logical_not(input)


def bitwise_and(input: Any, other: Any) -> Tensor:
    return _and(input, other)


def bitwise_or(input: Any, other: Any) -> Tensor:
    return _or(input, other)


def bitwise_xor(input: Any, other: Any) -> Tensor:
    return _xor(input, other)


def bitwise_not(input: Tensor) -> Tensor:
    return core.invert(input)


def invert(x: Tensor) -> Tensor:
    return core.invert(x)


def bitwise_left_shift(input: Any, other: Any) -> Tensor:
    return _left_shift(input, other)


def bitwise_right_shift(input: Any, other: Any) -> Tensor:
    return _right_shift(input, other)


# Choosing between values

_maximum, _minimum = _lifted("maximum", core.maximum), _lifted("minimum", core.minimum)
_where = _lifted("where", core.select, lambda condition, x, y: [condition, *promoted(x, y)])


def maximum(input: Any, other: Any) -> Tensor:
    """The greater of each pair, or NaN if either is. A tie shares the gradient evenly."""
    return _maximum(input, other)


def minimum(input: Any, other: Any) -> Tensor:
    """The lesser of each pair, or NaN if either is. A tie shares the gradient evenly."""
    return _minimum(input, other)


@composite
def _ignoring_nan(x: Tensor, y: Tensor, *, larger: bool) -> Tensor:
    x, y = promoted(x, y)
    return (core.maximum if larger else core.minimum)(core.select(x != x, y, x), core.select(y != y, x, y))


def fmax(input: Any, other: Any) -> Tensor:
    """As `maximum`, but NaN only if both are."""
    return _ignoring_nan(input, other, larger=True)


def fmin(input: Any, other: Any) -> Tensor:
    """As `minimum`, but NaN only if both are."""
    return _ignoring_nan(input, other, larger=False)


def where(condition: Tensor, input: Any, other: Any) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""
    return _where(condition, input, other)


def where_method(input: Tensor, condition: Tensor, y: Any) -> Tensor:
    """This tensor where `condition` holds, and `y` elsewhere."""
    return _where(condition, input, y)


@composite
def _clamp(*operands: Tensor, bounds: tuple[bool, bool]) -> Tensor:
    """The operands are the input and whichever of the lower and upper `bounds` there are."""
    x, *limits = promoted(*operands)
    x = core.maximum(x, limits[0]) if bounds[0] else x
    return core.minimum(x, limits[-1]) if bounds[1] else x


@_clamp.gradient
def _(g: Tensor, out: Tensor, *operands: Tensor, bounds: tuple[bool, bool]) -> list[Tensor]:
    # Unlike `maximum`, a tie goes wholly to the earlier operand.
    gradients = []
    for operand in promoted(*operands):
        gradients.append(masked(g, operand == out))
        g = masked(g, operand != out)
    return gradients


def _limits(operator: str, low: Any, high: Any) -> tuple[list[Any], tuple[bool, bool]]:
    if low is None and high is None:
        raise bad_call(ValueError, operator, "at least one of the bounds must be given.")
    return [limit for limit in (low, high) if limit is not None], (low is not None, high is not None)


def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """`input` limited to the range from `min` to `max`. At a bound the gradient still passes."""
    limits, bounds = _limits("clamp", min, max)
    return _clamp(input, *limits, bounds=bounds)


@composite
def _clip_by_value(x: Tensor, *limits: Tensor, bounds: tuple[bool, bool]) -> Tensor:
    return converted(_clamp(x, *limits, bounds=bounds), x.dtype)


def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """As `clamp`, but the result keeps the dtype of `x`, which may also be a tuple or list of tensors."""
    limits, bounds = _limits("clip_by_value", clip_value_min, clip_value_max)
    if isinstance(x, tuple | list):
        clipped = [_clip_by_value(each, *limits, bounds=bounds) for each in x]
        return clipped if isinstance(x, list) else tuple(clipped)
    return _clip_by_value(as_tensor(x, "clip_by_value"), *limits, bounds=bounds)


@composite
def _nan_to_num(x: Tensor, *replacements: Tensor) -> Tensor:
    if not x.dtype.is_float:
        return x
    nan, highest, lowest = in_dtype(x.dtype, *replacements)
    return core.select(
        x != x, nan, core.select(x == math.inf, highest, core.select(x == -math.inf, lowest, x))
    )


def nan_to_num(
    input: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default with zero, and the dtype's greatest and least numbers."""
    dtype = as_tensor(input, "nan_to_num").dtype
    greatest = float(dtype.float_info.max) if dtype.is_float else 0.0
    pairs = (nan, 0.0), (posinf, greatest), (neginf, -greatest)
    return _nan_to_num(input, *(default if given is None else given for given, default in pairs))


@composite
def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    x, at_zero = promoted(x, at_zero)
    return core.select(x == 0, at_zero, _choose(x < 0, 0, _sign(x)))


def heaviside(input: Tensor, values: Any) -> Tensor:
    """Zero below zero, one above it, and `values` at it."""
    return _heaviside(input, values)


# Second names

multiply, divide, negative, absolute, sgn = mul, div, neg, abs, sign
arcsin, arccos, arctan, arctan2, arcsinh, arccosh, arctanh = asin, acos, atan, atan2, asinh, acosh, atanh
eq, ne, lt, le, gt, ge = equal, not_equal, less, less_equal, greater, greater_equal
select, clip = where, clamp
tensor_add, tensor_sub, tensor_mul, tensor_div, tensor_pow = add, sub, mul, real_div, pow
