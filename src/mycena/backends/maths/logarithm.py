"""Logarithms, and the powers that need one in twice the precision.

An argument is `2^e m` with `m` within a factor of `sqrt(2)` of one, and `log(m)` is an odd series in
`s = (m - 1) / (m + 1)`.
"""

from __future__ import annotations

import math
from fractions import Fraction

from mycena.backends.llvm import Value, matched, multiply_add, rarely, select
from mycena.backends.maths.coefficients import LN2, LOG, LOG_TAIL
from mycena.backends.maths.exponential import exp_of_sum, ln2_pieces
from mycena.backends.maths.floats import (
    LAYOUTS,
    bits_of,
    copy_sign,
    exact_product,
    exact_sum,
    pieces,
    polynomial,
)
from mycena.backends.maths.rounding import round_even
from mycena.ir.dtypes import int32, integer


def _split_normal(x: Value) -> list[Value]:
    layout = LAYOUTS[x.dtype]
    least = int(x.dtype.numpy.type(math.sqrt(0.5)).view(layout.integer.numpy))
    offset = bits_of(x) - least
    exponent = (offset >> layout.fraction_bits).convert(int32).convert(x.dtype)
    return [exponent, ((offset & layout.fraction_mask) + least).bitcast(x.dtype)]


def _split(x: Value) -> list[Value]:
    """`e` and `m`. Where the logarithm is infinite or NaN, so is `e`, which carries that to the result."""
    layout = LAYOUTS[x.dtype]

    def unusual() -> list[Value]:
        subnormal = x < layout.least_normal
        exponent, mantissa = _split_normal(select(subnormal, x * 2.0**layout.precision, x))
        exponent = select(subnormal, exponent - layout.precision, exponent)
        exponent = select(x > 0, exponent, select(x.equals(0), -math.inf, x.like(math.nan)))
        return [select(x < math.inf, exponent, x), mantissa]

    above_subnormals = x.bitcast(integer(x.dtype.bits, signed=False)) - (1 << layout.fraction_bits)
    abnormal = above_subnormals >= (2 * layout.bias) << layout.fraction_bits
    return x.function.branch(abnormal.any(), unusual, lambda: _split_normal(x), rare=True)


def _log(x: Value, series: tuple[float, ...]) -> Value:
    exponent, mantissa = _split(x)
    excess = mantissa - 1
    s = excess / (mantissa + 1)
    # 2s is `excess - s * excess`. Leading with the exact term hides most of the rounding error in `s`.
    logarithm = multiply_add(s, polynomial(s * s, [-excess, *series]), excess)
    return multiply_add(exponent, float(LN2), logarithm)


def log(x: Value) -> Value:
    return _log(x, LOG[x.dtype])


def log1p(x: Value) -> Value:
    total, lost = exact_sum(x.like(1), x)
    logarithm = _log(total, (2 / 3, *LOG_TAIL[x.dtype]))
    corrected = select(abs(logarithm) < math.inf, logarithm + lost / total, logarithm)
    return copy_sign(corrected, x)


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive finite number as a head and a tail, about ten bits beyond one float."""
    exponent, mantissa = _split(x)
    excess = mantissa - 1
    divisor, divisor_tail = exact_sum(x.like(2), excess)
    s = excess / divisor
    product, product_tail = exact_product(s, divisor)
    s_tail = multiply_add(-s, divisor_tail, excess - product - product_tail) / divisor

    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    two_thirds, two_thirds_tail = pieces(Fraction(2, 3), LAYOUTS[x.dtype].precision)
    cubic, tail = exact_product(cube, x.like(two_thirds))
    tail = multiply_add(multiply_add(square_tail, s, cube_tail), two_thirds, tail)
    tail = multiply_add(s_tail, multiply_add(square, 2, 2), tail)  # The slope of the series.
    tail = multiply_add(cube, polynomial(square, [two_thirds_tail, *LOG_TAIL[x.dtype]]), tail)

    upper, lower = ln2_pieces(x)
    head, tail = exponent * upper, multiply_add(exponent, lower, tail)
    for term in (s + s, cubic):
        head, lost = exact_sum(head, term)
        tail += lost
    return exact_sum(head, tail)


def power(x: Value, y: Value) -> Value:
    x, y = matched(x, y)
    base = abs(x)
    logarithm, logarithm_tail = _long_log(base)
    product, product_tail = exact_product(logarithm, y)
    usual = exp_of_sum(product, multiply_add(logarithm_tail, y, product_tail))

    def special() -> Value:
        saturated = base.equals(0) | base.equals(math.inf)
        limit = select((base > 1) ^ (y < 0), math.inf, x.like(0))
        result = select(saturated & y.equals(y), limit, usual)
        whole = round_even(y).equals(y)
        odd = whole & round_even(y * 0.5).differs(y * 0.5)
        result = select(odd, copy_sign(result, x), result)
        result = select((x < 0) & ~whole & ~saturated, math.nan, result)
        return select(y.equals(0) | x.equals(1) | (base.equals(1) & abs(y).equals(math.inf)), 1, result)

    return rarely(~((x > 0) & (x + abs(y) < math.inf)), special, usual)
