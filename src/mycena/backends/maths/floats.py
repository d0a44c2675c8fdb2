"""What the functions are built from: the layout of a float, polynomials and exact arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from mycena.backends.llvm import Operand, Value, intrinsic, matched, multiply_add, select
from mycena.ir.dtypes import DType, float32, float64, int32, int64


@dataclass(frozen=True)
class Layout:
    """The fields of a binary floating-point type."""

    integer: DType
    fraction_bits: int
    bias: int

    @property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


LAYOUTS = {float32: Layout(int32, 23, 127), float64: Layout(int64, 52, 1023)}


def bits_of(x: Value) -> Value:
    return x.bitcast(LAYOUTS[x.dtype].integer)


def at_most(x: Value, limit: Operand) -> Value:
    """The lesser of the two in one instruction. It is `x` if either is NaN."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return select(x < limit, limit, x)


def copy_sign(magnitude: Value, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Horner's rule, for coefficients listed from the constant term upwards.

    A long chain of dependent steps leaves the processor waiting, so a long polynomial takes its terms
    in pairs. The constant is still added last, since that rounding matters most.
    """
    if len(coefficients) > 7:
        pairs = [polynomial(x, coefficients[start : start + 2]) for start in range(1, len(coefficients), 2)]
        return multiply_add(polynomial(x * x, pairs), x, coefficients[0])
    total, _ = matched(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def pieces(number: Fraction, *widths: int) -> list[float]:
    """Floats that add up to `number`: one with each of these counts of significant bits, then the rest.

    A short piece can be multiplied by a small integer without rounding.
    """
    found = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(number)[1] - width)
        piece = round(number / unit) * unit
        found.append(float(piece))
        number -= piece
    return [*found, float(number)]


def halved_digits(x: Value) -> tuple[Value, Value]:
    """The upper half of the significant bits of `x`, and the remainder."""
    upper = (bits_of(x) & (-1 << (LAYOUTS[x.dtype].precision + 1) // 2)).bitcast(x.dtype)
    return upper, x - upper


def exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum and what rounding lost. `larger` must be zero or have the greater exponent."""
    total = larger + smaller
    return total, smaller - (total - larger)


def exact_product(left: Value, right: Value) -> tuple[Value, Value]:
    """The rounded product and what rounding lost."""
    product = left * right
    if left.function.features.fused_multiply_add:
        return product, intrinsic("fma", left, right, -product)
    lost = -product
    for left_half in halved_digits(left):
        for right_half in halved_digits(right):
            lost = multiply_add(left_half, right_half, lost)
    return product, lost
