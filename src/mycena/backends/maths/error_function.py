"""The error function and its complement."""

from __future__ import annotations

import math

from mycena.backends.llvm import Value, multiply_add, select
from mycena.backends.maths.coefficients import ERF, ERF_ODDS, ERFC
from mycena.backends.maths.exponential import reduced_expm1
from mycena.backends.maths.floats import LAYOUTS, at_most, copy_sign, exact_product, polynomial
from mycena.ir.dtypes import float32


def _positive_erfc(x: Value) -> Value:
    """`exp(-x^2) / (1 + 2x)`, times a correction that stays between 1 and 1.3."""
    layout = LAYOUTS[x.dtype]
    lift = layout.precision
    x = at_most(x, math.sqrt((layout.bias + lift) * math.log(2)))
    excess, scale = reduced_expm1(*exact_product(-x, x), lift)
    t = x / (x + 3)
    correction = t * polynomial(t - 0.5, ERFC[x.dtype])
    # Both factors are held as their distance from one, so that only their product is rounded at full size.
    product = multiply_add(excess, correction, excess + correction) + 1
    return product / multiply_add(x, 2.0 ** (lift + 1), 2.0**lift) * scale


def erfc(x: Value) -> Value:
    positive = _positive_erfc(abs(x))
    return select(x < 0, 2 - positive, positive)


def _erf_from_odds(x: Value) -> Value:
    """One formula for every float32, where the usual way evaluates two and picks.

    The odds `erf / erfc` are `x + x^2 P(x)^4`, up to a constant. An error in `P` is damped by `x^2`
    near zero and by the division further out, and the result reaches one without passing it.
    """
    size = at_most(abs(x), 4)
    root = polynomial(size, ERF_ODDS[float32])
    growth = root * root * size
    odds = multiply_add(growth, growth, size)
    return copy_sign(odds / (odds + math.sqrt(math.pi) / 2), x)


def erf(x: Value) -> Value:
    if x.dtype is float32:
        return _erf_from_odds(x)
    size = abs(x)
    near_zero = multiply_add(size, polynomial(x * x, ERF[x.dtype]), size)
    return copy_sign(select(size < 1, near_zero, 1 - _positive_erfc(size)), x)
