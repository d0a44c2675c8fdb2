"""The exponential and the functions that are ratios of it.

All write their argument as `n ln 2 + r` with `|r| <= ln 2 / 2`, approximate `exp(r)`, and make `2^n` by
shifting `n` into the exponent field. A float's results span more powers of two than that field holds, so
`n` is lifted by the precision and the other factor is lowered to match. One multiplication then rounds
correctly into the subnormals, and for the least `n` the field is zero, which gives zero without ever
touching a subnormal. The price is a rare branch for the few greatest `n`.
"""

from __future__ import annotations

import math

from mycena.backends.llvm import Operand, Value, multiply_add, rarely, select
from mycena.backends.maths.coefficients import COTH, EXP, EXPM1, LN2
from mycena.backends.maths.floats import LAYOUTS, at_least, at_most, bits_of, copy_sign, pieces, polynomial

_LN2 = float(LN2)


def ln2_pieces(x: Value) -> list[float]:
    """ln 2 as a part whose product with any exponent of `x`'s type is exact, and the rest."""
    layout = LAYOUTS[x.dtype]
    return pieces(LN2, layout.fraction_bits - layout.bias.bit_length())


def _count_steps(x: Value, step: float, lift: int) -> tuple[Value, Value]:
    """`n`, the integer nearest to `x / step`, and `2^(n + lift)`."""
    layout = LAYOUTS[x.dtype]
    rounder = layout.rounder + layout.bias + lift
    rounded = multiply_add(x, 1 / step, rounder)
    return rounded - rounder, (bits_of(rounded) << layout.fraction_bits).bitcast(x.dtype)


def _reduce(x: Value, lift: int) -> tuple[Value, Value]:
    """`r` and `2^(n + lift)`."""
    count, scale = _count_steps(x, _LN2, lift)
    for piece in ln2_pieces(x):
        x = multiply_add(count, -piece, x)
    return x, scale


def reduced_expm1(x: Value, tail: Operand, lift: int) -> tuple[Value, Value]:
    """`exp(r) - 1` to a fraction of a last place, and `2^(n + lift)`, for the argument `x + tail`."""
    count, scale = _count_steps(x, _LN2, lift)
    upper, lower = ln2_pieces(x)
    head, rest = multiply_add(count, -upper, x), multiply_add(count, -lower, tail)
    r = head + rest
    return head + multiply_add(r * r, polynomial(r, EXPM1[x.dtype]), rest), scale


def _above_underflow(x: Value) -> Value:
    """`x`, or for one whose exponential is zero, the number whose lifted exponent field is zero."""
    layout = LAYOUTS[x.dtype]
    return at_least(x, -(layout.bias + layout.precision) * _LN2)


def _scaled(lowered: Value, scale: Value, x: Value) -> Value:
    """`lowered * scale`, allowing for a lifted `scale` that has outgrown its field."""
    layout = LAYOUTS[x.dtype]

    def large() -> Value:
        smaller = (bits_of(scale) - (64 << layout.fraction_bits)).bitcast(x.dtype)
        return select(x > (layout.bias + 2) * _LN2, math.inf, lowered * smaller * 2.0**64)

    return rarely(x > (layout.bias - layout.precision) * _LN2, large, lowered * scale)


def exp(x: Value) -> Value:
    lift = LAYOUTS[x.dtype].precision
    x = _above_underflow(x)
    r, scale = _reduce(x, lift)
    return _scaled(polynomial(r, [c * 2.0**-lift for c in (1, *EXP[x.dtype])]), scale, x)


def exp_of_sum(x: Value, tail: Value) -> Value:
    """`exp(x + tail)`, where `tail` continues the digits of `x`. An exact result comes out exactly."""
    layout = LAYOUTS[x.dtype]
    lowering = 2.0**-layout.precision
    tail = select(abs(x) < layout.bias, tail, 0)
    x = _above_underflow(x)
    excess, scale = reduced_expm1(x, tail, layout.precision)
    return _scaled(multiply_add(excess, lowering, lowering), scale, x)


def expm1(x: Value) -> Value:
    layout = LAYOUTS[x.dtype]
    clamped = at_most(at_least(x, -(layout.precision + 2) * _LN2), (layout.bias + 1.25) * _LN2)
    # Half of the result is computed, since the greatest 2^n is not a float.
    excess, half_scale = reduced_expm1(clamped, 0, -1)
    half = multiply_add(excess, half_scale, half_scale - 0.5)
    return select(abs(x) < 2.0**-layout.precision, x, half + half)


def tanh(x: Value) -> Value:
    """With `c = r coth(r)`, `exp(2r)` is `(c + r) / (c - r)`, whose division merges with that of tanh.

    The series of `c` is half as long as that of the exponential.
    """
    size = at_most(abs(x), (LAYOUTS[x.dtype].precision + 3) * _LN2 / 2)
    count, half_scale = _count_steps(size, _LN2 / 2, -1)
    # One piece of ln 2 is enough, because tanh flattens faster than the error grows.
    r = multiply_add(count, -_LN2 / 2, size)
    rising = polynomial(r * r, [r + 1, *COTH[x.dtype]])
    numerator = multiply_add(half_scale - 0.5, rising, r)
    return copy_sign(numerator / (numerator + multiply_add(r, -2, rising)), x)


def sigmoid(x: Value) -> Value:
    """`exp(x) / (1 + exp(x))`, with the exponential as the same ratio as in `tanh`."""
    lift = LAYOUTS[x.dtype].precision
    r, scale = _reduce(at_most(_above_underflow(x), (lift + 3) * _LN2), lift)
    even = polynomial(r * r, [2 * c / 4**order for order, c in enumerate((1, *COTH[x.dtype]))])
    rising = (even + r) * scale
    return rising / multiply_add(even - r, 2.0**lift, rising)
