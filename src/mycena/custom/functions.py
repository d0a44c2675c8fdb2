"""The operators and functions of the kernel language, on NumPy's numbers and on translated values."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena import ops
from mycena.custom.values import CONSTANTS, PYTHON_NUMBERS, Affine, Scalar, affine, aligned, scalar
from mycena.ir.dtypes import DType, as_dtype, bool_, float64, from_numpy, int64


@dataclass(frozen=True)
class Function:
    typed_as: np.ufunc
    """The NumPy function whose rules decide the dtype that it computes in."""
    on_tensors: Callable[..., Any]
    on_numbers: Callable[..., Any] | None = None

    def run(self, *numbers: Any) -> Any:
        result = (self.on_numbers or self.typed_as)(*numbers)
        stays_python = isinstance(result, np.generic) and all(type(x) in PYTHON_NUMBERS for x in numbers)
        return result.item() if stays_python else result

    def operand_dtype(self, operands: list[Scalar]) -> DType:
        if all(x.weak for x in operands):
            # Python's Booleans are integers, except to the bitwise operators.
            keeps_bool = self.typed_as in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
            dtypes = [x.tensor.dtype for x in operands]
            given = [(int64 if dtype is bool_ and not keeps_bool else dtype).numpy for dtype in dtypes]
        elif self in _COMPARISONS.values() and not any(x.tensor.dtype.is_float for x in operands):
            wide = {x.tensor.dtype for x in operands if x.tensor.dtype.bits == 64 and not x.weak}
            if len(wide) > 1:
                raise TypeError("an Int64 and a UInt64 cannot be compared: cast one.")
            return wide.pop() if wide else int64
        else:
            given = [x.kind.for_numpy() for x in operands]
        return from_numpy(self.typed_as.resolve_dtypes((*given, None))[0])

    def __call__(self, *values: Any) -> Any:
        if len(values) != self.typed_as.nin:
            raise TypeError(f"{self.typed_as.nin} arguments are needed, but got {len(values)}.")
        if all(isinstance(x, (*CONSTANTS, tuple, str, DType)) for x in values):
            return self.run(*values)
        if (linear := _linear(self, *map(affine, values))) is not None:
            return linear if linear.terms else linear.offset
        operands = list(map(scalar, values))
        dtype, weak = self.operand_dtype(operands), all(x.weak for x in operands)
        if self.typed_as is np.power and weak and dtype.is_integer:
            exponent = affine(values[1])
            if exponent is None or exponent.bounds[0] < 0:
                raise TypeError("an integer's exponent may be negative here: make the base a float.")
        if self is ADD and operands[0].is_zero and operands[1].kind == (dtype, weak):
            return operands[1]
        tensors = aligned(*(x.to(dtype) for x in operands))
        return Scalar(self.on_tensors(*tensors), weak, (tensors[0], tensors[1]) if self is MULTIPLY else None)


def _linear(function: Function, left: Affine | None, right: Affine | None = None) -> Affine | None:
    if left is not None and function is NEGATIVE:
        return Affine({}).plus(left, -1)
    if left is None or right is None:
        return None
    if function in (ADD, SUBTRACT):
        return left.plus(right, 1 if function is ADD else -1)
    if function is MULTIPLY and not (left.terms and right.terms):
        return Affine({}).plus(*((left, right.offset) if left.terms else (right, left.offset)))
    return None


ADD = Function(np.add, ops.core.add, operator.add)
SUBTRACT = Function(np.subtract, ops.core.subtract, operator.sub)
MULTIPLY = Function(np.multiply, ops.core.multiply, operator.mul)
NEGATIVE = Function(np.negative, ops.core.negative, operator.neg)
FLOOR_DIVIDE = Function(np.floor_divide, ops.core.floor_divide, operator.floordiv)
LESS = Function(np.less, ops.less, operator.lt)

_COMPARISONS: dict[type, Function] = {
    ast.Eq: Function(np.equal, ops.equal, operator.eq),
    ast.NotEq: Function(np.not_equal, ops.not_equal, operator.ne),
    ast.Lt: LESS,
    ast.LtE: Function(np.less_equal, ops.less_equal, operator.le),
    ast.Gt: Function(np.greater, ops.greater, operator.gt),
    ast.GtE: Function(np.greater_equal, ops.greater_equal, operator.ge),
}
OPERATORS: dict[type, Function] = {
    **_COMPARISONS,
    ast.Add: ADD,
    ast.Sub: SUBTRACT,
    ast.Mult: MULTIPLY,
    ast.USub: NEGATIVE,
    ast.UAdd: Function(np.positive, ops.positive, operator.pos),
    ast.Div: Function(np.true_divide, ops.core.divide, operator.truediv),
    ast.FloorDiv: FLOOR_DIVIDE,
    ast.Mod: Function(np.remainder, ops.core.remainder, operator.mod),
    ast.Pow: Function(np.power, ops.core.power, operator.pow),
    ast.BitAnd: Function(np.bitwise_and, ops.core.bitwise_and, operator.and_),
    ast.BitOr: Function(np.bitwise_or, ops.core.bitwise_or, operator.or_),
    ast.BitXor: Function(np.bitwise_xor, ops.core.bitwise_xor, operator.xor),
    ast.Invert: Function(np.invert, ops.core.invert, operator.invert),
    ast.LShift: Function(np.left_shift, ops.core.shift_left, operator.lshift),
    ast.RShift: Function(np.right_shift, ops.core.shift_right, operator.rshift),
}

_NAMED_ALIKE = (
    "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh",
    "floor", "ceil", "trunc", "sign", "isnan", "isinf", "isfinite", "abs",
)  # fmt: skip


def _erf(x: Any) -> Any:
    return np.exp.resolve_dtypes((np.asarray(x).dtype, None))[1].type(math.erf(x))


MATHS: dict[str, Function] = {
    **{name: Function(getattr(np, name), getattr(ops, name)) for name in _NAMED_ALIKE},
    "asin": Function(np.arcsin, ops.asin),
    "acos": Function(np.arccos, ops.acos),
    "atan": Function(np.arctan, ops.atan),
    "atan2": Function(np.arctan2, ops.atan2),
    "round": Function(np.rint, ops.round),
    "power": Function(np.power, ops.core.power),
    "max": Function(np.maximum, ops.maximum),
    "min": Function(np.minimum, ops.minimum),
    "erf": Function(np.exp, ops.erf, _erf),
    "rsqrt": Function(np.exp, ops.rsqrt, lambda x: 1 / np.sqrt(x)),
    "sigmoid": Function(np.exp, ops.sigmoid, lambda x: np.exp(-np.logaddexp(0, np.multiply(x, -1.0)))),
    "ceil_div": Function(np.floor_divide, lambda x, y: (x + y - 1) // y, lambda x, y: (x + y - 1) // y),
}
COMBINERS = {"add": ADD, "multiply": MULTIPLY, "maximum": MATHS["max"], "minimum": MATHS["min"]}

_SIZED = [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)]
CASTS: dict[str, Any] = {
    **{name: as_dtype(name).numpy.type for name in _SIZED if name != "float8"},
    **{each.__name__: each for each in PYTHON_NUMBERS},
}
RANGES = ("range", "serial", "vec", "vectorize", "parallel", "reduce", "unroll")
"""All but the first are scheduling hints, which change nothing: the dependences decide."""
ALLOCATORS = ("output_tensor", "allocate")


def cast(target: Any, value: Any) -> Any:
    if isinstance(value, CONSTANTS):
        return target(value)
    if target is int and isinstance(value, Affine):
        return value
    return Scalar(
        scalar(value).to(float64 if target is float else as_dtype(target)), target in PYTHON_NUMBERS
    )


def extents_of(shape: Any) -> tuple[int, ...]:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(extent, int | np.integer) and extent >= 0 for extent in extents):
        raise ValueError("a shape must be made of constant integers that are not negative.")
    return tuple(map(int, extents))


def allocation(shape: Any, dtype: Any = "float32", scope: str = "global") -> tuple[tuple[int, ...], DType]:
    """What `allocate` and `output_tensor` are asked for. `scope` is a hint."""
    return extents_of(shape), as_dtype(dtype)


def _zeros(*arguments: Any, **keywords: Any) -> np.ndarray:
    shape, dtype = allocation(*arguments, **keywords)
    return np.zeros(shape, dtype.numpy)


def _folded(function: Function) -> Callable[..., Any]:
    return lambda first, second, *rest: functools.reduce(function.run, (second, *rest), first)


ON_NUMPY: dict[str, Any] = {
    **{name: function.run for name, function in MATHS.items()},
    **{name: _folded(MATHS[name]) for name in ("max", "min")},
    **CASTS,
    **dict.fromkeys(RANGES, range),
    **dict.fromkeys(ALLOCATORS, _zeros),
    "grid": lambda shape: itertools.product(*map(range, extents_of(shape))),
    "len": len,
}
"""Everything that a kernel may call, as it is when the kernel runs on NumPy arrays."""
