"""Elementary functions of float32 and float64 values, written as plain arithmetic for any target.

Results are within 4 units in the last place everywhere, and follow C99 at NaN, infinities and zeros.
"""

from mycena.backends.maths.error_function import erf, erfc
from mycena.backends.maths.exponential import exp, expm1, sigmoid, tanh
from mycena.backends.maths.halves import from_half_bits, to_half_bits
from mycena.backends.maths.logarithm import log, log1p, power
from mycena.backends.maths.rounding import ceil, floor, fmod, round_even, trunc
from mycena.backends.maths.trigonometry import atan2, cos, sin, tan

__all__ = [
    "atan2",
    "ceil",
    "cos",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "fmod",
    "from_half_bits",
    "log",
    "log1p",
    "power",
    "round_even",
    "sigmoid",
    "sin",
    "tan",
    "tanh",
    "to_half_bits",
    "trunc",
]
