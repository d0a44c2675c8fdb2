"""Trigonometric and hyperbolic functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import composite
from mycena.ops import core
from mycena.ops.core import like, masked
from mycena.ops.elementwise.arithmetic import copysign, mul
from mycena.ops.elementwise.lifting import choose, lifted, smooth
from mycena.ops.elementwise.powers import hypot
from mycena.ops.promotion import floating, widening

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin",
    "asinh", "atan", "atan2", "atanh", "cos", "cosh", "deg2rad", "rad2deg", "sin", "sinc", "sinh", "tan",
    "tanh",
]  # fmt: skip


_HUGE = 1e18
"""Beyond this, one is negligible even in float64. Up to it, a square still fits in float32."""


_sin, _cos = lifted("sin", core.sin, floating), lifted("cos", core.cos, floating)
_tan, _tanh = lifted("tan", core.tan, floating), lifted("tanh", core.tanh, floating)
_atan2 = lifted("atan2", core.atan2, floating)


def sin(input: Tensor) -> Tensor:
    return _sin.of(input)


def cos(input: Tensor) -> Tensor:
    return _cos.of(input)


def tan(input: Tensor) -> Tensor:
    return _tan(input)


def _turned(z: Tensor) -> Tensor:
    """`z` times i. Like `_root`, it keeps the sign of a zero, which says on which side of a cut `z` lies."""
    return core.complex_(-core.imag(z), core.real(z))


def _root(z: Tensor, shift: int) -> Tensor:
    return core.sqrt(core.complex_(core.real(z) + shift, core.imag(z)))


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return _asinh(core.imag(core.conjugate(first) * second))


def _one_less_square(x: Tensor) -> Tensor:
    """`1 - x * x`, in the form that stays accurate near 1 and -1."""
    return (1 - x) * (1 + x)


@smooth(lambda g, out, x: g / core.sqrt(_one_less_square(x)))
def _asin(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        # Kahan's formulas ("Branch cuts for complex elementary functions", 1987), here and below.
        less, more = _root(-x, 1), _root(x, 1)
        return core.complex_(core.atan2(core.real(x), core.real(less * more)), _cross(less, more))
    return core.atan2(x, core.sqrt(_one_less_square(x)))


def asin(input: Tensor) -> Tensor:
    return _asin(input)


@smooth(lambda g, out, x: -g / core.sqrt(_one_less_square(x)))
def _acos(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        less, more = _root(-x, 1), _root(x, 1)
        return core.complex_(2 * core.atan2(core.real(less), core.real(more)), _cross(more, less))
    return core.atan2(core.sqrt(_one_less_square(x)), x)


def acos(input: Tensor) -> Tensor:
    return _acos(input)


@smooth(lambda g, out, x: g / (1 + x * x))
def _atan(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return -_turned(_atanh(_turned(x)))
    return core.atan2(x, like(x, 1))


def atan(input: Tensor) -> Tensor:
    return _atan(input)


def atan2(input: Any, other: Any) -> Tensor:
    """The angle of the point whose ordinate is `input` and whose abscissa is `other`."""
    return _atan2(input, other)


@smooth(lambda g, out, x: g * cosh(x))
def _sinh(x: Tensor) -> Tensor:
    return -_turned(core.sin(_turned(x))) if x.dtype.is_complex else core.tanh(x) * cosh(x)


def sinh(input: Tensor) -> Tensor:
    return _sinh(input)


@smooth(lambda g, out, x: g * _sinh(x))
def _cosh(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return core.cos(_turned(x))
    root = core.exp(core.absolute(x) * 0.5)  # The whole exponential overflows sooner than the result.
    rising = root * 0.5 * root
    return rising + 0.25 / rising


def cosh(input: Tensor) -> Tensor:
    return _cosh(input)


def tanh(input: Tensor) -> Tensor:
    return _tanh.of(input)


def _log_of_hyperbola(x: Tensor, excess: Tensor) -> Tensor:
    """`log1p(excess)`, for an `excess` that tends to `2 x` and may have overflowed."""
    return core.log1p(core.select(x > _HUGE, x, excess)) + masked(like(x, math.log(2)), x > _HUGE)


@smooth(lambda g, out, x: g / (core.sqrt(1 + x * x) if x.dtype.is_complex else hypot(x, 1)))
def _asinh(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return -_turned(_asin(_turned(x)))
    size = core.absolute(x)
    return copysign(_log_of_hyperbola(size, size + x * x / (1 + core.sqrt(1 + x * x))), x)


def asinh(input: Tensor) -> Tensor:
    return _asinh(input)


@smooth(lambda g, out, x: g / (core.sqrt(x - 1) * core.sqrt(x + 1)))
def _acosh(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        less, more = _root(x, -1), _root(x, 1)
        angle = 2 * core.atan2(core.imag(less), core.real(more))
        return core.complex_(_asinh(core.real(core.conjugate(less) * more)), angle)
    return _log_of_hyperbola(x, x - 1 + core.sqrt(x - 1) * core.sqrt(x + 1))


def acosh(input: Tensor) -> Tensor:
    return _acosh(input)


@smooth(lambda g, out, x: g / _one_less_square(x))
def _atanh(x: Tensor) -> Tensor:
    return (core.log1p(x) - core.log1p(-x)) * 0.5


def atanh(input: Tensor) -> Tensor:
    return _atanh(input)


@composite
@widening
def _sinc(x: Tensor) -> Tensor:
    angle = choose(x == 0, 1, x * math.pi)
    return choose(x == 0, 1, core.sin(angle) / angle)


def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and one at zero."""
    return _sinc(input)


def deg2rad(x: Tensor) -> Tensor:
    return mul(x, math.pi / 180)


def rad2deg(x: Tensor) -> Tensor:
    return mul(x, 180 / math.pi)


def arcsin(x: Tensor) -> Tensor:
    return _asin(x)


arccos, arctan, arctan2, arcsinh, arccosh, arctanh = acos, atan, atan2, asinh, acosh, atanh
