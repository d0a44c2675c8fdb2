"""Circular functions. An angle is reduced to a count of quarter turns and a rest within `pi / 4` of zero."""

from __future__ import annotations

import math

from mycena.backends.llvm import Value, lookup, matched, multiply_add, select
from mycena.backends.maths.coefficients import ATAN, COS, SIN, TWO_OVER_PI
from mycena.backends.maths.floats import (
    LAYOUTS,
    at_least,
    at_most,
    bits_of,
    copy_sign,
    exact_sum,
    pieces,
    polynomial,
)
from mycena.ir.dtypes import float32, float64, int32, int64

_HALF_PI = 1 / TWO_OVER_PI
_WIDE = LAYOUTS[float64]

_MODERATE_BITS = 20
"""An angle below two to this power is reduced by subtracting pieces of `pi / 2`."""
_PIECE_BITS = _WIDE.precision - _MODERATE_BITS
_PIECES = {float32: pieces(_HALF_PI, _PIECE_BITS), float64: pieces(_HALF_PI, *[_PIECE_BITS] * 3)}

_DIGIT_BITS = 26
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_LEADING_ZEROS = 2
_DIGITS = [
    int(TWO_OVER_PI * 2 ** (_DIGIT_BITS * place)) & _DIGIT_MASK if place > 0 else 0
    for place in range(-_LEADING_ZEROS, 46)
]
"""The digits of `2 / pi` in base 2^26, starting two places before the units."""
_PLACES = 8
"""How far past the point to multiply. No float64 is nearer than 2^-62 to a multiple of `pi / 2`."""


def _reduce_huge(x: Value) -> tuple[Value, Value]:
    """Payne and Hanek's method, for float64: of `x * 2 / pi`, only the digits near the point matter.

    The digits are produced from the right and lie on both sides of zero, so that the fraction is
    the distance to the nearest integer, and adding them up cancels nothing.
    """
    bits = bits_of(at_least(abs(x), 2.0**_MODERATE_BITS))
    field = (bits >> _WIDE.fraction_bits).convert(int32)
    exponent = field + (_LEADING_ZEROS * _DIGIT_BITS - _WIDE.bias - _WIDE.fraction_bits)
    units = exponent.binary("udiv", _DIGIT_BITS)
    shift = (exponent - units * _DIGIT_BITS).convert(int64)
    mantissa = (bits & _WIDE.fraction_mask) | (1 << _WIDE.fraction_bits)
    upper = mantissa >> (_DIGIT_BITS - shift)
    limbs = [limb & _DIGIT_MASK for limb in (mantissa << shift, upper, upper >> _DIGIT_BITS)]

    def column(step: Value, carried: list[Value]) -> list[Value]:
        carry, second, third, last, leading, trailing = carried
        first = lookup(_DIGITS, int32, units + (_PLACES - step.convert(int32))).convert(int64)
        total = carry
        for limb, digit in zip(limbs, (first, second, third)):
            total += limb * (digit & _DIGIT_MASK)  # The mask shows LLVM that a narrow product will do.
        carry = (total + (1 << (_DIGIT_BITS - 1))) >> _DIGIT_BITS
        newest = (total - (carry << _DIGIT_BITS)).convert(int32)
        fraction = [part * 2.0**-_DIGIT_BITS for part in (last.convert(float64), leading + trailing)]
        return [carry, first, second, newest, *fraction]

    start = [*[bits.like(0)] * 3, field.like(0), x.like(0), x.like(0)]
    *_, turns, leading, trailing = x.function.loop(0, _PLACES + 1, 1, column, start)
    head, tail = pieces(_HALF_PI, _WIDE.precision - _DIGIT_BITS)
    rest = multiply_add(leading, head, multiply_add(leading, tail, trailing * float(_HALF_PI)))
    return select(x < 0, -turns, turns), select(x < 0, -rest, rest)


def _reduce(x: Value) -> list[Value]:
    """The quarter turns, of which the last two bits are right, and the rest."""
    integer = LAYOUTS[x.dtype].integer
    wide = x.convert(float64)
    rounded = multiply_add(wide, float(TWO_OVER_PI), _WIDE.rounder)
    count = rounded - _WIDE.rounder
    first, second, *others = _PIECES[x.dtype]
    rest, lost = exact_sum(multiply_add(count, -first, wide), count * -second)
    for piece in others:
        rest, lost = rest + multiply_add(count, -piece, lost), wide.like(0)
    usual = [bits_of(rounded).convert(integer), rest.convert(x.dtype)]
    huge = abs(x) > 2.0**_MODERATE_BITS

    def slowly() -> list[Value]:
        # Infinities keep the NaN that they already have.
        finite = huge & (abs(x) < math.inf)
        return [
            select(finite, slow.convert(fast.dtype), fast) for slow, fast in zip(_reduce_huge(wide), usual)
        ]

    return x.function.branch(huge.any(), slowly, lambda: usual, rare=True)


def _sine_and_cosine(r: Value) -> tuple[Value, Value]:
    square = r * r
    return multiply_add(r * square, polynomial(square, SIN[r.dtype]), r), polynomial(
        square, [1, *COS[r.dtype]]
    )


def _turned_sine(turns: Value, rest: Value) -> Value:
    sine, cosine = _sine_and_cosine(rest)
    sign = (turns & 2) << (rest.dtype.bits - 2)
    return (bits_of(select((turns & 1).equals(0), sine, cosine)) ^ sign).bitcast(rest.dtype)


def sin(x: Value) -> Value:
    return select(x.equals(0), x, _turned_sine(*_reduce(x)))


def cos(x: Value) -> Value:
    turns, rest = _reduce(x)
    return _turned_sine(turns + 1, rest)


def tan(x: Value) -> Value:
    turns, rest = _reduce(x)
    sine, cosine = _sine_and_cosine(rest)
    even = (turns & 1).equals(0)
    return select(x.equals(0), x, select(even, sine, -cosine) / select(even, cosine, sine))


def atan2(y: Value, x: Value) -> Value:
    y, x = matched(y, x)
    rise, run = abs(y), abs(x)
    # Equal sides include 0 / 0, which counts as level, and inf / inf, which counts as diagonal.
    slope = select(
        rise.equals(run), select(y.equals(0), 0, x.like(1)), at_most(rise, run) / at_least(run, rise)
    )
    square = slope * slope
    angle = multiply_add(slope * square, polynomial(square, ATAN[x.dtype]), slope)
    angle = select(rise > run, math.pi / 2 - angle, angle)
    return copy_sign(select(bits_of(x) < 0, math.pi - angle, angle), y)
