"""What each scalar operation means, in LLVM instructions. Shared by all targets.

In registers a bool is one bit and a half-precision number is a float32 that happens to be representable.
Each operation rounds to its own dtype, so fusing operations never changes a result.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from mycena.backends import maths
from mycena.backends.llvm import Value, intrinsic, matched, multiply_add, select
from mycena.ir.dtypes import DType, bool_, float32, int32, int64, uint8, uint16, uint64, widened


def memory_dtype(dtype: DType) -> DType:
    return uint8 if dtype is bool_ else uint16 if dtype.is_half else dtype


def from_memory(value: Value, dtype: DType) -> Value:
    return maths.from_half_bits(value, dtype) if dtype.is_half else value.convert(dtype)


def to_memory(value: Value, dtype: DType) -> Value:
    return maths.to_half_bits(value, dtype) if dtype.is_half else value.convert(memory_dtype(dtype))


def _rounded(value: Value, dtype: DType) -> Value:
    return from_memory(to_memory(value, dtype), dtype) if dtype.is_half else value


def _cast(value: Value, dtype: DType) -> Value:
    if dtype.is_half:
        return _rounded(value if value.dtype.is_float else value.convert(float32), dtype)
    if not (value.dtype.is_float and dtype.is_integer):
        return value.convert(dtype)
    # As NumPy on x86: narrow types wrap, and NaN or what overflows the conversion gives the least integer.
    via = int32 if dtype.bits < 32 or dtype is int32 else int64
    least = via.limits[0]
    result = select(abs(value) < -least, value.convert(via), least).convert(dtype)
    return (
        select((value >= 2.0**63) & (value < 2.0**64), value.convert(uint64), result)
        if dtype is uint64
        else result
    )


def _extremum(larger: bool) -> Callable[[Value, Value], Value]:
    def choose(left: Value, right: Value) -> Value:
        if left.dtype is bool_:
            return left | right if larger else left & right
        if not left.dtype.is_float:
            return intrinsic(
                ("s" if left.dtype.kind == "signed" else "u") + ("max" if larger else "min"), left, right
            )
        if left.number is not None:
            left, right = right, left
        # The comparison fails if either is NaN, which leaves `left`; only a NaN `right` needs more.
        chosen = select(right > left if larger else right < left, right, left)
        may_be_nan = right.number is None or right.number != right.number
        return select(right.differs(right), right, chosen) if may_be_nan else chosen

    return choose


def _truncated_division(left: Value, right: Value) -> tuple[Value, Value]:
    """Quotient and remainder. As in NumPy, a zero divisor gives zeros, and the least integer by -1 wraps."""
    left, right = matched(left, right)
    by_zero = right.equals(0)
    if left.dtype.kind == "unsigned":
        quotient = left.binary("udiv", select(by_zero, 1, right))
    else:
        negating = right.equals(-1)
        quotient = select(negating, -left, left.binary("sdiv", select(by_zero | negating, 1, right)))
    return select(by_zero, 0, quotient), select(by_zero, 0, left - quotient * right)


def floored_division(left: Value, right: Value) -> tuple[Value, Value]:
    """Python's `divmod`: the remainder takes the divisor's sign."""
    if not left.dtype.is_float:
        quotient, rest = _truncated_division(left, right)
        crossed = rest.differs(0) & ((rest < 0) ^ (right < 0))
        return select(crossed, quotient - 1, quotient), select(crossed, rest + right, rest)
    # The quotient comes from the exact remainder; flooring a rounded quotient could be out by one.
    rest = maths.fmod(left, right)
    crossed = rest.differs(0) & ((rest < 0) ^ (right < 0))
    near = (left - rest) / right
    near = select(crossed, near - 1, near)
    whole = maths.floor(near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    quotient = select(near.equals(0), intrinsic("copysign", near, left / right), whole)
    rest = select(rest.equals(0), intrinsic("copysign", rest, right), select(crossed, rest + right, rest))
    return select(right.equals(0), left / right, quotient), rest


def _power(base: Value, exponent: Value) -> Value:
    base, exponent = matched(base, exponent)
    if base.dtype.is_float:
        return maths.power(base, exponent)

    def square_and_multiply(values: list[Value]) -> tuple[Value, list[Value]]:
        result, factor, rest = values
        following = rest.binary("lshr", 1)
        return following.differs(0).any(), [
            select((rest & 1).differs(0), result * factor, result),
            factor * factor,
            following,
        ]

    result = base.function.repeat(square_and_multiply, [base.like(1), base, exponent])[0]
    # With a negative exponent only 1 and -1 give an integer, and the wrapped exponent has the right parity.
    return select((exponent < 0) & base.differs(1) & base.differs(-1), 0, result)


def _shift(left: bool) -> Callable[[Value, Value], Value]:
    def shift(value: Value, count: Value) -> Value:
        # LLVM leaves a shift by the width or more undefined. NumPy shifts every bit out.
        too_far = (count < 0) | (count >= value.dtype.bits)
        count = select(too_far, value.dtype.bits - 1, count)
        if not left and value.dtype.kind == "signed":
            return value >> count
        return select(too_far, 0, value << count if left else value >> count)

    return shift


def _absolute(value: Value) -> Value:
    return abs(value) if value.dtype.is_float else select(value < 0, -value, value)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(maths, name) for name in maths.__all__},
    "negative": operator.neg,
    "absolute": _absolute,
    "invert": operator.invert,
    "sqrt": lambda value: intrinsic("sqrt", value),
    "add": lambda left, right: left | right if left.dtype is bool_ else left + right,
    "subtract": operator.sub,
    "multiply": lambda left, right: left & right if left.dtype is bool_ else left * right,
    "multiply_add": multiply_add,
    "divide": operator.truediv,
    "floor_divide": lambda left, right: floored_division(left, right)[0],
    "remainder": lambda left, right: floored_division(left, right)[1],
    "truncate_divide": lambda left, right: _truncated_division(left, right)[0],
    "fmod": lambda left, right: (
        maths.fmod(left, right) if left.dtype.is_float else _truncated_division(left, right)[1]
    ),
    "power": _power,
    "maximum": _extremum(larger=True),
    "minimum": _extremum(larger=False),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift(left=True),
    "shift_right": _shift(left=False),
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
}
_EXACT = {"negative", "absolute", "maximum", "minimum", "floor", "ceil", "trunc", "round_even"}


def apply(operation: str, dtype: DType, operands: Sequence[Value], source: DType | None = None) -> Value:
    """An operation whose result is of `dtype`. A bitcast needs the dtype of its operand, as `source`."""
    if operation == "cast":
        return _cast(operands[0], dtype)
    if operation == "bitcast":
        assert source is not None
        return from_memory(to_memory(operands[0], source).bitcast(memory_dtype(dtype)), dtype)
    if operation == "select":
        return select(*operands)
    result = _OPERATIONS[operation](*matched(*operands))
    assert result.dtype is widened(dtype)
    return result if operation in _EXACT else _rounded(result, dtype)
