"""Tensors on plain NumPy that know how far rounding may move them, and their own derivatives.

An `Array` is five float64 arrays: the value, a bound on the error of a correct implementation in the
tensor's dtype, the derivatives along two directions, and the mixed second derivative (a hyper-dual number).
The bound gives each element its own tolerance, and tells when a decision is too close to call.
"""

import functools
import operator
from itertools import starmap

import ml_dtypes
import numpy as np

FLOATS = ("bfloat16", "float16", "float32", "float64")
INTEGERS = ("uint8", "int8", "int32", "int64")
_EPSILON = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-23, "float64": 2.0**-50}
_UNDERFLOW = {"bfloat16": 1e-37, "float16": 2.0**-24, "float32": 1e-37, "float64": 1e-300}


class Unusable(Exception):
    """The reference has no definite answer: a close decision, an overflow, or a call it does not model."""


def require(condition):
    if not condition:
        raise Unusable


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def stored(value, dtype):
    """The values after a trip through `dtype`."""
    if dtype in INTEGERS:
        value = value.astype(np.int64)
    return value.astype(numpy_dtype(dtype)).astype(np.float64)


def accumulator(dtype):
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def _kind(dtype):
    return 2 if dtype in FLOATS else 1 if dtype in INTEGERS else 0


def _promote(first, second):
    if {first, second} == {"float16", "bfloat16"}:
        return "float32"
    require({first, second} != {"uint8", "int8"})
    return max(first, second, key=("bool", *INTEGERS, *FLOATS).index)


def common_dtype(*operands):
    """A Python number counts only if it is of a higher kind than every tensor."""
    dtype = functools.reduce(_promote, (x.dtype for x in operands if isinstance(x, Array)), "bool")
    for number in operands:
        wanted = {float: "float32", int: "int64"}.get(type(number), "bool")
        dtype = wanted if _kind(wanted) > _kind(dtype) else dtype
    return dtype


def _product_dtype(*operands):
    """In products and quotients, a tensor without axes does not widen one with axes."""
    dtype, shaped = common_dtype(*operands), common_dtype(*(x for x in operands if np.ndim(x)))
    return shaped if _kind(shaped) == _kind(dtype) else dtype


def exact(value, dtype, first=0, second=0):
    value = np.asarray(value, np.float64)
    return Array(
        [
            np.array(np.broadcast_to(part, value.shape), float, order="C")
            for part in (value, 0, first, second, 0)
        ],
        dtype,
    )


def converted(x, dtype):
    return (x if isinstance(x, Array) else exact(x, "float64")).astype(dtype)


def rounded(parts, dtype, slack=0):
    """A result in `dtype`, whose computation may have erred by a further `slack` units in the last place."""
    value, error, *derivatives = (np.array(part, float, order="C") for part in np.broadcast_arrays(*parts))
    require(np.all(np.abs(value) < (3e4 if dtype == "float16" else 2e9)))
    if dtype not in FLOATS:
        return exact(stored(value, dtype), dtype)
    inexact = (error > 0) | (stored(value, "float32" if dtype == "float64" else dtype) != value)
    error += inexact * (_EPSILON[dtype] * np.abs(value) + _UNDERFLOW[dtype])
    error += slack * _EPSILON[accumulator(dtype)]
    return Array([value, error, *derivatives], dtype)


def moved(function, *arrays):
    """The result of a function that only rearranges elements, in memory of its own."""
    columns = zip(*(x.parts for x in arrays))
    return Array([np.array(part, order="C") for part in starmap(function, columns)], arrays[0].dtype)


def _summing_slack(terms):
    """Blocked and pairwise sums err far less than the worst case, so long ones get no more room."""
    return min(terms, 24)


def summed(function, terms, *arrays, dtype=None):
    """The result of a function that adds up at most `terms` elements for each of its own."""
    magnitude = function(*(np.abs(x.value) for x in arrays))
    return rounded(
        moved(function, *arrays).parts, dtype or arrays[0].dtype, _summing_slack(terms) * magnitude
    )


def bilinear(product, x, y, terms=0):
    require(x.dtype == y.dtype != "bool")
    (a, error_a, a1, a2, a12), (b, error_b, b1, b2, b12) = x.parts, y.parts
    parts = [product(a, b), product(np.abs(a) + error_a, error_b) + product(error_a, np.abs(b)), 0, 0, 0]
    if any(part.any() for part in x.parts[2:] + y.parts[2:]):
        parts[2:] = (
            product(a1, b) + product(a, b1),
            product(a2, b) + product(a, b2),
            product(a12, b) + product(a1, b2) + product(a2, b1) + product(a, b12),
        )
    return rounded(parts, x.dtype, _summing_slack(terms) * product(np.abs(a), np.abs(b)))


def smooth(x, function):
    """`function` gives a value and its first two derivatives."""
    x = converted(x, common_dtype(x, 1.0))
    argument, error, first, second, mixed = x.parts
    require(np.all(error <= 0.05 * (1 + np.abs(argument))))
    value, slope, curve = function(argument)
    spread = np.maximum(*(np.abs(function(argument + side * error)[0] - value) for side in (-1, 1)))
    parts = value, spread, slope * first, slope * second, slope * mixed + curve * first * second
    return rounded(parts, x.dtype, 4 * np.abs(value) + 1e-30)


def reciprocal(x):
    require(np.all(np.abs(x.value) > 1e-3 + 4 * x.error))
    return smooth(x, lambda value: (1 / value, -(value**-2), 2 * value**-3))


def where(condition, x, y):
    dtype = common_dtype(x, y)
    return moved(lambda a, b: np.where(condition.value, a, b), converted(x, dtype), converted(y, dtype))


def _contenders(x, axes):
    """The largest elements along axes, and a mask of those that rounding could make the largest."""
    largest = x.value.max(axes, keepdims=True)
    return largest, x.value + 2 * x.error >= (x.value - 2 * x.error).max(axes, keepdims=True)


def largest_along(x, axes):
    largest, close = _contenders(x, axes)

    def highest(part):
        return np.where(close, part, -np.inf).max(axes, keepdims=True)

    # Which of two rivals wins matters only if their derivatives differ.
    require(all(np.allclose(highest(part), -highest(-part), 1e-9, 1e-12) for part in x.parts[2:]))
    return Array([np.array(part, order="C") for part in (largest, *map(highest, x.parts[1:]))], x.dtype)


def position_of_largest(x, axis):
    close = _contenders(x, axis)[1]
    require(np.all((close.sum(axis) == 1) | ((x.error * close).max(axis) == 0)))
    return exact(x.value.argmax(axis), "int64")


def _sum(x, y, sign):
    dtype = common_dtype(x, y)
    require(dtype != "bool")
    pairs = zip(converted(x, dtype).parts, converted(y, dtype).parts, (sign, 1, sign, sign, sign))
    return rounded([a + factor * b for a, b, factor in pairs], dtype)


def _product(x, y):
    dtype = _product_dtype(x, y)
    return bilinear(np.multiply, converted(x, dtype), converted(y, dtype))


def _quotient(x, y):
    dtype = _product_dtype(x, y)
    dtype = dtype if dtype in FLOATS else "float32"
    return converted(x, dtype) * reciprocal(converted(y, dtype))


def _discrete(function, dtypes):
    def method(x, y):
        dtype = common_dtype(x, y)
        require(dtype in dtypes)
        a, b = (converted(operand, dtype).value.astype(np.int64) for operand in (x, y))
        require(function not in (operator.mod, operator.floordiv) or b.all())
        return exact(stored(np.asarray(function(a, b)), dtype), dtype)

    return method


def _comparison(function):
    def method(x, y):
        dtype = common_dtype(x, y)
        if dtype in INTEGERS and not isinstance(y, Array):
            dtype = "int64"
        x, y = converted(x, dtype), converted(y, dtype)
        require(np.all(np.abs(x.value - y.value) >= 2 * (x.error + y.error)))
        return exact(function(x.value, y.value), "bool")

    return method


def _in_place(function):
    def method(x, y):
        result = function(x, y)
        require(result.shape == x.shape and _kind(result.dtype) <= _kind(x.dtype))
        return x.copy_(result)

    return method


def _numpy_key(key):
    """With a trailing ellipsis, NumPy gives a view even of a single element."""
    items = key if isinstance(key, tuple) else (key,)
    items = [item.value.astype(np.int64) if isinstance(item, Array) else item for item in items]
    return tuple(items) if any(item is ... for item in items) else (*items, ...)


class Array:
    """The part of `Tensor` that generated programs use."""

    def __init__(self, parts, dtype, is_weight=False):
        self.parts, self.dtype = parts, dtype
        self.value, self.error = parts[:2]
        self.shape, self.ndim, self.size = self.value.shape, self.value.ndim, self.value.size
        self.is_weight = is_weight
        """A weight's gradient is that of its reads, whatever was assigned to it in between."""

    def viewed(self, function):
        parts = list(map(function, self.parts))
        return Array(parts, self.dtype, self.is_weight and np.may_share_memory(parts[0], self.value))

    def copy(self):
        return moved(np.asarray, self)

    def astype(self, dtype):
        if dtype == self.dtype:
            return self.copy()
        if dtype in FLOATS:
            result = rounded(self.parts, dtype)
            certain = self.error == 0
            result.value[certain], result.error[certain] = stored(self.value, dtype)[certain], 0
            return result
        if dtype == "bool":
            return self != 0
        low, high = (np.trunc(self.value + side * self.error) for side in (-2, 2))
        require(np.array_equal(low, high))
        require(self.dtype not in FLOATS or np.array_equal(stored(low, dtype), low))
        return exact(stored(low, dtype), dtype)

    def reshape(self, shape):
        shares = self.value.flags.c_contiguous or self.value.squeeze().shape == tuple(
            n for n in shape if n != 1
        )
        return (self if shares else self.copy()).viewed(lambda part: part.reshape(shape))

    def permute(self, order):
        return self.viewed(lambda part: part.transpose(order))

    def broadcast_to(self, shape):
        return self.viewed(lambda part: np.broadcast_to(part, shape))

    def __getitem__(self, key):
        key = _numpy_key(key)
        if any(isinstance(item, np.ndarray) for item in key):
            return moved(lambda part: part[key], self)
        return self.viewed(lambda part: part[key])

    def __setitem__(self, key, value):
        require(self.value.flags.writeable)
        for part, new in zip(
            self.parts[:2] if self.is_weight else self.parts, converted(value, self.dtype).parts
        ):
            part[_numpy_key(key)] = new

    def copy_(self, value):
        self[...] = value
        return self

    def __bool__(self):
        return bool(self.astype("bool").value.item())

    def __index__(self):
        require(self.dtype in INTEGERS)
        return int(self.value.item())

    def __str__(self):
        require(self.dtype not in FLOATS)
        return str(self.value.astype(self.dtype))

    def __neg__(self):
        return _sum(0, self, -1)

    def __invert__(self):
        require(self.dtype == "bool")
        return exact(1 - self.value, "bool")

    def __add__(self, other):
        return _sum(self, other, 1)

    def __sub__(self, other):
        return _sum(self, other, -1)

    def __rsub__(self, other):
        return _sum(other, self, -1)

    __radd__ = __add__
    __mul__ = __rmul__ = _product
    __truediv__ = _quotient
    __mod__ = _discrete(operator.mod, INTEGERS)
    __floordiv__ = _discrete(operator.floordiv, INTEGERS)
    __and__ = _discrete(operator.and_, ("bool", *INTEGERS))
    __or__ = _discrete(operator.or_, ("bool", *INTEGERS))
    __xor__ = _discrete(operator.xor, ("bool", *INTEGERS))
    __lt__, __le__, __gt__ = map(_comparison, (operator.lt, operator.le, operator.gt))
    __ge__, __eq__, __ne__ = map(_comparison, (operator.ge, operator.eq, operator.ne))
    add_, sub_, mul_ = map(_in_place, (operator.add, operator.sub, operator.mul))
    fill_ = set_data = copy_
