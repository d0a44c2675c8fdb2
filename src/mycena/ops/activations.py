"""Activation functions. Each tends to its limit at huge values and infinities, and passes NaN on.

In gradient rules `g` is the result's gradient and `out` the result. A rule that reads only `out` lets a
compiled step drop the input after the forward pass.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import Composite, Definition, as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ops import core, random
from mycena.ops.core import converted, like, masked
from mycena.ops.elementwise import clamp
from mycena.ops.elementwise.lifting import lifted, smooth
from mycena.ops.mutation import overwrite
from mycena.ops.parsing import axis_of
from mycena.ops.promotion import floating, in_dtype, promoted, widening

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "celu", "elu", "fast_gelu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh",
    "leaky_relu", "logsigmoid", "mish", "prelu", "relu", "relu6", "rrelu", "selu", "sigmoid", "silu",
    "soft_shrink", "softplus", "softshrink", "softsign", "swiglu", "tanhshrink", "threshold",
]  # fmt: skip

_SATURATED = 1000.0
"""Beyond this every gate is exactly zero or one, even in float64."""
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = _GELU_LINEAR * 0.044715
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _number(operator: str, name: str, value: Any) -> float:
    if not isinstance(value, int | float):
        raise bad_call(TypeError, operator, f"'{name}' must be a number, but got {type(value).__name__}.")
    return float(value)


def _at_least(x: Tensor, bound: float) -> Tensor:
    return core.maximum(x, like(x, bound))


def _at_most(x: Tensor, bound: float) -> Tensor:
    return core.minimum(x, like(x, bound))


# Piecewise linear


@composite
def _relu(x: Tensor) -> Tensor:
    return _at_least(x, 0)


_relu.gradient(lambda g, out, x: masked(g, out > 0))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`maximum(input, 0)`, with no gradient at zero."""
    result = _relu(as_tensor(input, "relu"))
    if not inplace:
        return result
    overwrite(input, result, "relu")
    return input


@composite
def _relu6(x: Tensor) -> Tensor:
    return _at_most(_at_least(x, 0), 6)


_relu6.gradient(lambda g, out, x: masked(g, (out > 0) & (out < 6)))


def relu6(x: Tensor) -> Tensor:
    """`x` limited to the range from 0 to 6, with no gradient at either end."""
    return _relu6(as_tensor(x, "relu6"))


@composite
def _leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    return core.select(x > 0, x, converted(x * slope, x.dtype))


def leaky_relu(input: Tensor, alpha: float = 0.2) -> Tensor:
    """`input` where it is positive, and `alpha * input` elsewhere."""
    return _leaky_relu(as_tensor(input, "leaky_relu"), alpha)


def rrelu(input: Tensor, lower: float = 0.125, upper: float = 1 / 3) -> Tensor:
    """`leaky_relu` with a slope drawn for each element, uniformly from `lower` to `upper`."""
    if _number("rrelu", "lower", lower) > _number("rrelu", "upper", upper):
        raise bad_call(
            ValueError, "rrelu", f"'lower' must not exceed 'upper', but they are {lower} and {upper}."
        )
    return _leaky_relu(input, random.uniform(as_tensor(input, "rrelu").shape, lower, upper))


@composite
def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    channels = x.shape[1] if x.ndim > 1 else 1
    if weight.ndim > 1 or weight.size not in (1, channels):
        raise ValueError(
            f"a weight of shape {weight.shape} has neither one slope nor one for each of {channels} channels."
        )
    x, weight = promoted(x, weight)
    return _leaky_relu(x, core.reshape(weight, (weight.size, *[1] * (x.ndim - 2)) if x.ndim > 1 else ()))


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learnt slope for each channel, along axis 1."""
    return _prelu(input, weight)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`input` limited to the range from `min_val` to `max_val`."""
    return clamp(input, min_val, max_val)


def _ramp(x: Tensor) -> Tensor:
    return _relu6(x + 3) * (1 / 6)


@composite
@widening
def _hardsigmoid(x: Tensor) -> Tensor:
    return _ramp(x)


def hardsigmoid(input: Tensor) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return _hardsigmoid(input)


@smooth(lambda g, out, x: masked(core.select(x > 3, g, g * (x * (1 / 3) + 0.5)), ~(x < -3)))
def _hardswish(x: Tensor) -> Tensor:
    return _at_least(x, -3) * _ramp(x)


def hardswish(input: Tensor) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _hardswish(input)


@composite
def _threshold(x: Tensor, *numbers: Tensor) -> Tensor:
    return core.select(x <= numbers[0], *in_dtype(x.dtype, numbers[1]), x)


def threshold(input: Tensor, thr: float, value: float) -> Tensor:
    """`input` where it exceeds `thr`, and `value` elsewhere."""
    return _threshold(input, thr, value)


@composite
def _shrink(x: Tensor, width: Tensor, *, soft: bool) -> Tensor:
    x, width = floating(x, width)
    outside = core.select(x > 0, x - width, x + width) if soft else x
    return masked(outside, ~(core.absolute(x) <= width))


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero within `lambd` of zero, and `input` elsewhere."""
    return _shrink(input, lambd, soft=False)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input` moved towards zero by `lambd`, stopping there."""
    if _number("softshrink", "lambd", lambd) < 0:
        raise bad_call(ValueError, "softshrink", f"'lambd' must not be negative, but got {lambd}.")
    return _shrink(input, lambd, soft=True)


soft_shrink = softshrink


# Exponential


def _elu_rule(g: Tensor, out: Tensor, x: Tensor, *, scale: float, alpha: float, rate: float) -> Tensor:
    return g * core.select(x < 0, (out + scale * alpha) * rate, like(x, scale))


@smooth(_elu_rule)
def _elu(x: Tensor, *, scale: float, alpha: float, rate: float) -> Tensor:
    return core.select(x > 0, x * scale, core.expm1(x * rate) * (scale * alpha))


def elu(input_x: Tensor, alpha: float = 1.0) -> Tensor:
    """`input_x` where it is positive, and `alpha * expm1(input_x)` elsewhere."""
    return _elu(input_x, scale=1.0, alpha=_number("elu", "alpha", alpha), rate=1.0)


def selu(input_x: Tensor) -> Tensor:
    """`elu`, scaled so that a zero mean and unit variance are preserved (Klambauer et al., 2017)."""
    return _elu(input_x, scale=_SELU_SCALE, alpha=_SELU_ALPHA, rate=1.0)


def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * expm1(x / alpha)` elsewhere."""
    if _number("celu", "alpha", alpha) == 0:
        raise bad_call(ValueError, "celu", "'alpha' must not be zero.")
    return _elu(x, scale=1.0, alpha=float(alpha), rate=1 / alpha)


_sigmoid = lifted("sigmoid", core.sigmoid, floating)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return _sigmoid.of(input)


def _softplus_excess(x: Tensor) -> Tensor:
    """By how much `log1p(exp(x))` exceeds `relu(x)`."""
    return core.log1p(core.exp(-core.absolute(x)))


@smooth(lambda g, out, x: g * core.sigmoid(-x))
def _logsigmoid(x: Tensor) -> Tensor:
    return _at_most(x, 0) - _softplus_excess(x)


def logsigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, accurate where the sigmoid underflows."""
    return _logsigmoid(x)


@smooth(lambda g, out, x, *, beta, cutoff: core.select(x * beta > cutoff, g, g * core.sigmoid(x * beta)))
def _softplus(x: Tensor, *, beta: float, cutoff: float) -> Tensor:
    scaled = x * beta
    return core.select(scaled > cutoff, x, (_at_least(scaled, 0) + _softplus_excess(scaled)) * (1 / beta))


def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """`log1p(exp(beta * input)) / beta`, and `input` itself where `beta * input` exceeds `threshold`."""
    if _number("softplus", "beta", beta) == 0:
        raise bad_call(ValueError, "softplus", "'beta' must not be zero.")
    return _softplus(input, beta=float(beta), cutoff=_number("softplus", "threshold", threshold))


@smooth(lambda g, out, x: g * (1 + core.absolute(x)) ** -2)
def _softsign(x: Tensor) -> Tensor:
    x = _at_most(_at_least(x, -1e30), 1e30)
    return x / (1 + core.absolute(x))


def softsign(x: Tensor) -> Tensor:
    """`x / (1 + abs(x))`."""
    return _softsign(x)


@composite
@widening
def _tanhshrink(x: Tensor) -> Tensor:
    return x - core.tanh(x)


def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return _tanhshrink(input)


# Gated: `x` times a gate that rises from zero to one. A closed gate times -inf would be NaN, so `x` is first
# raised to where the gate has closed. Rules start from the same value, and so share the gate when compiled.


def _floored(x: Tensor) -> Tensor:
    return _at_least(x, -_SATURATED)


def _sigmoid_gate(x: Tensor, linear: float, cubic: float) -> Tensor:
    return core.sigmoid(x * (linear + cubic * (x * x) if cubic else linear))


def _sigmoid_gated_rule(g: Tensor, out: Tensor, x: Tensor, *, linear: float, cubic: float) -> Tensor:
    gate, x = _sigmoid_gate(_floored(x), linear, cubic), _at_most(_floored(x), _SATURATED)
    return g * gate * (1 + (1 - gate) * x * (linear + 3 * cubic * (x * x) if cubic else linear))


def _sigmoid_gated(name: str, linear: float, cubic: float) -> Definition:
    """The operator `x * sigmoid(linear * x + cubic * x ** 3)`."""
    body = widening(lambda x: _floored(x) * _sigmoid_gate(_floored(x), linear, cubic))
    definition = Definition(Composite(name, body))
    definition.gradient(widening(functools.partial(_sigmoid_gated_rule, linear=linear, cubic=cubic)))
    return definition


_silu, _fast_gelu = _sigmoid_gated("silu", 1, 0), _sigmoid_gated("fast_gelu", 1.702, 0)
_gelu_tanh = _sigmoid_gated("gelu_tanh", _GELU_LINEAR, _GELU_CUBIC)  # (1 + tanh(u)) / 2 is sigmoid(2 u).


def silu(input: Tensor) -> Tensor:
    """`input * sigmoid(input)`."""
    return _silu(input)


def fast_gelu(x: Tensor) -> Tensor:
    """`x * sigmoid(1.702 * x)`."""
    return _fast_gelu(x)


def _normal_below(x: Tensor) -> Tensor:
    return core.erf(x * math.sqrt(0.5)) * 0.5 + 0.5


def _gelu_rule(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    gate, x = _normal_below(_floored(x)), _at_most(_floored(x), _SATURATED)
    return g * (gate + x * (1 / math.sqrt(2 * math.pi)) * core.exp(x * x * -0.5))


@smooth(_gelu_rule)
def _gelu(x: Tensor) -> Tensor:
    return _floored(x) * _normal_below(_floored(x))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function: exactly, or by the quicker "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise bad_call(
            ValueError, "gelu", f"'approximate' must be 'none' or 'tanh', but got {approximate!r}."
        )
    return _gelu(input) if approximate == "none" else _gelu_tanh(input)


def _mish_parts(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`e = exp(x)`, and the numerator and denominator of `tanh(log1p(e))`."""
    rising = core.exp(_at_most(x, 40))
    numerator = rising * (rising + 2)
    return rising, numerator, numerator + 2


def _mish_rule(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    x = _floored(x)
    rising, numerator, denominator = _mish_parts(x)
    slope = 4 * rising * (rising + 1) / denominator
    return g * ((numerator + _at_most(x, 40) * slope) / denominator)


@smooth(_mish_rule)
def _mish(x: Tensor) -> Tensor:
    _, numerator, denominator = _mish_parts(_floored(x))
    return _floored(x) * (numerator / denominator)


def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _mish(x)


@composite
@widening
def _glu(x: Tensor, *, axis: int, swish: bool = False) -> Tensor:
    if x.shape[axis] % 2 != 0:
        raise ValueError(f"axis {axis} must have an even extent, but the shape is {x.shape}.")
    half = x.shape[axis] // 2
    first, second = core.narrow(x, axis, 0, half), core.narrow(x, axis, half, half)
    return _silu(first) * second if swish else first * core.sigmoid(second)


def glu(x: Tensor, axis: int = -1) -> Tensor:
    """The first half of `axis` times the sigmoid of the second half."""
    return _glu(x, axis=axis_of(axis, as_tensor(x, "glu").ndim, "glu"))


def swiglu(input: Tensor, dim: int = -1) -> Tensor:
    """The `silu` of the first half of axis `dim` times the second half."""
    return _glu(input, axis=axis_of(dim, as_tensor(input, "swiglu").ndim, "swiglu"), swish=True)
