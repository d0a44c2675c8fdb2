"""The error function and its complement."""

from __future__ import annotations

import math

from mycena.backends.llvm import Value, multiply_add, select
from mycena.backends.maths.coefficients import ERF, ERFC
from mycena.backends.maths.exponential import reduced_expm1
from mycena.backends.maths.floats import LAYOUTS, at_most, copy_sign, exact_product, polynomial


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


def erf(x: Value) -> Value:
    size = abs(x)
    near_zero = multiply_add(size, polynomial(x * x, ERF[x.dtype]), size)
    return copy_sign(select(size < 1, near_zero, 1 - _positive_erfc(size)), x)
