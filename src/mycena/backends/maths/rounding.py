"""Rounding to integers, and the exact remainder."""

from __future__ import annotations

import math

from mycena.backends.llvm import Value, intrinsic, matched, multiply_add, select
from mycena.backends.maths.floats import LAYOUTS, at_least, bits_of, copy_sign, halved_digits


def round_even(x: Value) -> Value:
    if x.function.features.rounding:
        return intrinsic("roundeven", x)
    size, whole = abs(x), 2.0 ** LAYOUTS[x.dtype].fraction_bits
    return select(size < whole, copy_sign(size + whole - whole, x), x)


def floor(x: Value) -> Value:
    if x.function.features.rounding:
        return intrinsic("floor", x)
    nearest = round_even(x)
    return nearest - select(nearest > x, 1, x.like(0))


def ceil(x: Value) -> Value:
    return intrinsic("ceil", x) if x.function.features.rounding else -floor(-x)


def trunc(x: Value) -> Value:
    return intrinsic("trunc", x) if x.function.features.rounding else copy_sign(floor(abs(x)), x)


def fmod(x: Value, y: Value) -> Value:
    """The remainder with the sign of `x`, by long division.

    Each round takes half a float's digits of the quotient, so that its products with the two halves
    of the divisor are exact. Ordinary quotients need one round.
    """
    x, y = matched(x, y)
    layout = LAYOUTS[x.dtype]
    divisor = abs(y)
    normal = select(divisor < layout.least_normal, divisor * 2.0**layout.precision, divisor)
    mantissa = ((bits_of(normal) & layout.fraction_mask) | bits_of(x.like(1))).bitcast(x.dtype)

    def take_digits(carried: list[Value]) -> tuple[Value, list[Value]]:
        [rest] = carried
        magnitude = (bits_of(rest) & ~layout.fraction_mask).bitcast(x.dtype)
        multiple = at_least(divisor, magnitude * 2.0 ** (1 - layout.precision // 2) * mantissa)
        quotient = trunc(rest / multiple)
        smaller = rest
        for half in halved_digits(multiple):
            smaller = multiply_add(-quotient, half, smaller)
        # The division may have rounded up to the next integer.
        smaller = select(smaller < 0, smaller + multiple, smaller)
        rest = select(rest >= divisor, smaller, rest)
        return (rest >= divisor).any(), [rest]

    [rest] = x.function.repeat(take_digits, [select((abs(x) < math.inf) & (divisor > 0), abs(x), math.nan)])
    return copy_sign(rest, x)
