"""Conversions between float32 or float64 and the bits of float16 or bfloat16.

Where a target has no instruction for one, LLVM would call a routine that is not there to link.
"""

from __future__ import annotations

from mycena.backends.llvm import Value, select
from mycena.backends.maths.floats import at_most, bits_of
from mycena.ir.dtypes import DType, bfloat16, float16, float32, float64, int32, uint16

# How float16 sits within float32.
_DROPPED_BITS = 13
_BIAS_DIFFERENCE = (127 - 15) << 23

_SIGN = 0x8000
_INFINITY = 0x7C00
_NAN = 0x7E00
_LEAST_NORMAL = 0x0400


def from_half_bits(bits: Value, dtype: DType) -> Value:
    """The float32 that equals the `dtype` number with these uint16 bits."""
    if dtype is bfloat16:
        return (bits.convert(int32) << 16).bitcast(float32)
    if bits.function.features.half_conversions:
        return bits.bitcast(float16).convert(float32)
    wide = bits.convert(int32)
    size = wide & (_SIGN - 1)
    normal = (size << _DROPPED_BITS) + _BIAS_DIFFERENCE
    normal = select(size < _INFINITY, normal, normal + _BIAS_DIFFERENCE)
    subnormal = bits_of(size.convert(float32) * 2.0**-24)
    return (select(size < _LEAST_NORMAL, subnormal, normal) | ((wide & _SIGN) << 16)).bitcast(float32)


def _rounded_to_odd(value: Value) -> Value:
    """A float64 as a float32 whose last bit records any loss, so that rounding it again does no harm."""
    nearest = value.convert(float32)
    restored = nearest.convert(float64)
    towards_zero = bits_of(nearest) - (abs(restored) > abs(value)).convert(int32)
    return (towards_zero | restored.differs(value).convert(int32)).bitcast(float32)


def _shifted_to_even(bits: Value, count: int) -> Value:
    return (bits + ((bits >> count) & 1) + ((1 << (count - 1)) - 1)) >> count


def to_half_bits(value: Value, dtype: DType) -> Value:
    """The uint16 bits of the `dtype` number nearest to `value`, with ties going to the even one."""
    if value.dtype is float64:
        value = _rounded_to_odd(value)
    is_nan = value.differs(value)
    if dtype is bfloat16:
        return select(is_nan, 0x7FC0, _shifted_to_even(bits_of(value), 16)).convert(uint16)
    if value.function.features.half_conversions:
        return value.convert(float16).bitcast(uint16)
    size = at_most(abs(value), 2.0**16)
    normal = _shifted_to_even(bits_of(size) - _BIAS_DIFFERENCE, _DROPPED_BITS)
    # Just above one half, float32 has the spacing of float16's subnormals.
    subnormal = bits_of(size + 0.5) - bits_of(size.like(0.5))
    rounded = select(is_nan, _NAN, select(size < 2.0**-14, subnormal, normal))
    return (rounded | ((bits_of(value) >> 16) & _SIGN)).convert(uint16)
