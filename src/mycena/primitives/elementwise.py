"""Primitives that work on each element alone. Operands broadcast as in NumPy, but share a dtype."""

from __future__ import annotations

from collections.abc import Sequence

from mycena.ir.dtypes import DType, bool_, complex_of
from mycena.ir.extents import Extent, Shape, same
from mycena.ir.graph import TensorType
from mycena.loops import scalar
from mycena.loops.index import ZERO, Index
from mycena.loops.scalar import Expression, operation_cost
from mycena.primitives.base import Mapping, Operand, Point, TypeRule, common_dtype, require

_FLOATS = ("float",)
_INTEGERS = ("signed", "unsigned")
_NUMBERS = _FLOATS + _INTEGERS
_COMPLEX = ("complex",)
_BITS = (*_INTEGERS, "bool")
_REALS = (*_NUMBERS, "bool")


def broadcast_shapes(*shapes: Shape) -> Shape:
    longest = max(shapes, key=len)
    result: list[Extent] = list(longest)
    for shape in shapes:
        for position, extent in enumerate(shape, len(result) - len(shape)):
            if same(extent, result[position]) or extent == 1:
                continue
            if result[position] == 1:
                result[position] = extent
            elif result[position] != extent:
                raise ValueError(f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together.")
    return tuple(result)


def broadcast_element(operand: Operand, indices: Sequence[Index]) -> Expression:
    trailing = indices[len(indices) - len(operand.shape) :]
    return operand.at([ZERO if extent == 1 else index for index, extent in zip(trailing, operand.shape)])


class Elementwise(Mapping):
    """A primitive that applies the scalar operation of the same name."""

    def __init__(self, name: str, rule: TypeRule) -> None:
        super().__init__(name, rule, self._element, max(1, operation_cost(name)))

    def _element(self, point: Point, *operands: Operand, dtype: DType | None = None) -> Expression:
        values = [broadcast_element(operand, point.indices) for operand in operands]
        return Expression(self.name, point.type.dtype, values)


def _arithmetic(name: str, arity: int, kinds: tuple[str, ...], result: DType | None = None) -> Elementwise:
    def rule(*types: TensorType) -> TensorType:
        require(len(types) == arity, "{} operands are needed, not {}.", arity, len(types), error=TypeError)
        dtype = common_dtype(types)
        require(dtype.kind in kinds, "tensors of dtype {} are not supported.", dtype, error=TypeError)
        return TensorType(result or dtype, broadcast_shapes(*(type.shape for type in types)))

    return Elementwise(name, rule)


negative = _arithmetic("negative", 1, _NUMBERS + _COMPLEX)
absolute = _arithmetic("absolute", 1, _REALS)
invert = _arithmetic("invert", 1, _BITS)
sqrt = _arithmetic("sqrt", 1, _FLOATS + _COMPLEX)
exp = _arithmetic("exp", 1, _FLOATS + _COMPLEX)
expm1 = _arithmetic("expm1", 1, _FLOATS + _COMPLEX)
log = _arithmetic("log", 1, _FLOATS + _COMPLEX)
log1p = _arithmetic("log1p", 1, _FLOATS + _COMPLEX)
tanh = _arithmetic("tanh", 1, _FLOATS + _COMPLEX)
sigmoid = _arithmetic("sigmoid", 1, _FLOATS + _COMPLEX)
erf = _arithmetic("erf", 1, _FLOATS)
erfc = _arithmetic("erfc", 1, _FLOATS)
sin = _arithmetic("sin", 1, _FLOATS + _COMPLEX)
cos = _arithmetic("cos", 1, _FLOATS + _COMPLEX)
tan = _arithmetic("tan", 1, _FLOATS + _COMPLEX)
floor = _arithmetic("floor", 1, _FLOATS)
ceil = _arithmetic("ceil", 1, _FLOATS)
trunc = _arithmetic("trunc", 1, _FLOATS)
round_even = _arithmetic("round_even", 1, _FLOATS)

add = _arithmetic("add", 2, _REALS + _COMPLEX)
subtract = _arithmetic("subtract", 2, _NUMBERS + _COMPLEX)
multiply = _arithmetic("multiply", 2, _REALS + _COMPLEX)
divide = _arithmetic("divide", 2, _FLOATS + _COMPLEX)
floor_divide = _arithmetic("floor_divide", 2, _NUMBERS)
remainder = _arithmetic("remainder", 2, _NUMBERS)
truncate_divide = _arithmetic("truncate_divide", 2, _INTEGERS)
fmod = _arithmetic("fmod", 2, _NUMBERS)
power = _arithmetic("power", 2, _NUMBERS + _COMPLEX)
atan2 = _arithmetic("atan2", 2, _FLOATS)
maximum = _arithmetic("maximum", 2, _REALS)
minimum = _arithmetic("minimum", 2, _REALS)
bitwise_and = _arithmetic("and", 2, _BITS)
bitwise_or = _arithmetic("or", 2, _BITS)
bitwise_xor = _arithmetic("xor", 2, _BITS)
shift_left = _arithmetic("shift_left", 2, _INTEGERS)
shift_right = _arithmetic("shift_right", 2, _INTEGERS)

equal = _arithmetic("equal", 2, _REALS + _COMPLEX, bool_)
not_equal = _arithmetic("not_equal", 2, _REALS + _COMPLEX, bool_)
less = _arithmetic("less", 2, _REALS, bool_)
less_equal = _arithmetic("less_equal", 2, _REALS, bool_)


def _select_type(condition: TensorType, *choices: TensorType) -> TensorType:
    require(condition.dtype is bool_, "the condition must be Bool, not {}.", condition.dtype, error=TypeError)
    return TensorType(common_dtype(choices), broadcast_shapes(condition.shape, *(c.shape for c in choices)))


def _cast_type(x: TensorType, *, dtype: DType) -> TensorType:
    supported = x.dtype is dtype or (x.dtype.kind in (*_REALS, "tape") and dtype.kind in _REALS)
    # Dropping an imaginary part must be asked for, lest a formula for real numbers do it unawares.
    supported |= (dtype.is_complex and x.dtype.kind in _REALS + _COMPLEX) or (
        x.dtype.is_complex and dtype is bool_
    )
    require(supported, "{} cannot be converted to {}.", x.dtype, dtype, error=TypeError)
    return TensorType(dtype, x.shape)


def _bitcast_type(x: TensorType, *, dtype: DType) -> TensorType:
    supported = x.dtype.bits == dtype.bits and x.dtype.kind in _NUMBERS and dtype.kind in _NUMBERS
    require(supported, "the bits of {} cannot be read as {}.", x.dtype, dtype, error=TypeError)
    return TensorType(dtype, x.shape)


class _Select(Elementwise):
    def _element(self, point: Point, *operands: Operand, dtype: DType | None = None) -> Expression:
        return scalar.select(*(broadcast_element(operand, point.indices) for operand in operands))


select = _Select("select", _select_type)
cast = Elementwise("cast", _cast_type)
bitcast = Elementwise("bitcast", _bitcast_type)


def _part_type(z: TensorType) -> TensorType:
    assert z.dtype.is_complex
    return TensorType(z.dtype.part, z.shape)


def _complex_type(real: TensorType, imag: TensorType) -> TensorType:
    dtype = complex_of(common_dtype([real, imag]))
    assert dtype.part is real.dtype
    return TensorType(dtype, broadcast_shapes(real.shape, imag.shape))


# These are never lowered: see `passes.complex`.
real, imag, modulus = (Elementwise(name, _part_type) for name in ("real", "imag", "modulus"))
complex_ = Elementwise("complex", _complex_type)
