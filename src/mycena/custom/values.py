"""What a kernel's expressions evaluate to while it is translated, and arithmetic on those.

A value is a constant, an `Affine` function of loop counters, or a `Scalar`. Dtypes follow NumPy's rules,
since the same source also runs on NumPy.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mycena.common.tensor import Tensor
from mycena.ir.dtypes import DType, as_dtype, bool_, from_numpy, int64
from mycena.ops import core

PYTHON_NUMBERS = (bool, int, float)
CONSTANTS = (*PYTHON_NUMBERS, np.generic)


@dataclass(eq=False)
class Counter:
    """Counts a loop's iterations from zero. `count` is the most that there can be."""

    count: Any
    axis: int | None = None
    """For a loop whose iterations all run at once, as *lanes*: the axis of scalars along which they lie."""
    position: Tensor | None = None
    """For a loop that runs in order: the present iteration."""

    def tensor(self) -> Tensor:
        if self.axis is None:
            assert self.position is not None
            return self.position
        return core.reshape(core.iota(count=self.count, dtype=int64), (*(1,) * self.axis, self.count))


@dataclass(frozen=True)
class Affine:
    """An integer: `offset` plus a multiple of each of some counters."""

    terms: Mapping[Counter, int]
    offset: int = 0

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        terms = dict(self.terms)
        for counter, step in other.terms.items():
            terms[counter] = terms.get(counter, 0) + factor * step
        return Affine({key: step for key, step in terms.items() if step}, self.offset + factor * other.offset)

    def without(self, counters: Iterable[Counter]) -> Affine:
        dropped = set(counters)
        return Affine({key: step for key, step in self.terms.items() if key not in dropped}, self.offset)

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The least and greatest value, which may be infinite."""
        reaches = [step * (counter.count - 1) for counter, step in self.terms.items()]
        return self.offset + sum(min(0, x) for x in reaches), self.offset + sum(max(0, x) for x in reaches)


class Kind(NamedTuple):
    dtype: DType
    weak: bool
    """True of what would be a Python number, which adopts the precision of what it meets."""

    def for_numpy(self) -> Any:
        if not self.weak or self.dtype is bool_:
            return self.dtype.numpy
        return float if self.dtype.is_float else int


@dataclass(frozen=True, eq=False)
class Scalar:
    """One number for each lane. Its tensor may lack the axes of inner loops, or have extent one along any."""

    tensor: Tensor
    weak: bool = False
    factors: tuple[Tensor, Tensor] | None = None
    """If it is a product, of what: summing it may be a contraction."""
    is_zero: bool = False

    @property
    def kind(self) -> Kind:
        return Kind(self.tensor.dtype, self.weak)

    def to(self, dtype: DType) -> Tensor:
        return core.converted(self.tensor, dtype)


NUMBERS = (*CONSTANTS, Affine, Scalar)


def affine(value: Any) -> Affine | None:
    return Affine({}, value) if type(value) is int else value if isinstance(value, Affine) else None


def constant(number: Any, dtype: DType) -> Tensor:
    return core.full(value=number, dtype=dtype, shape=())


def padded(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else core.reshape(x, (*x.shape, *(1,) * (rank - x.ndim)))


def aligned(*tensors: Tensor) -> list[Tensor]:
    return [padded(x, max(each.ndim for each in tensors)) for x in tensors]


def spread(x: Tensor, lanes: tuple[int, ...]) -> Tensor:
    return core.broadcast(padded(x, len(lanes)), shape=lanes)


def scalar(value: Any) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if isinstance(value, Affine):
        total = constant(value.offset, int64)
        for counter, step in value.terms.items():
            total = core.add(*aligned(total, core.multiply(counter.tensor(), constant(step, int64))))
        return Scalar(total, weak=True)
    if isinstance(value, np.generic):
        return Scalar(constant(value.item(), from_numpy(value.dtype)))
    if isinstance(value, PYTHON_NUMBERS):
        return Scalar(constant(value, as_dtype(type(value))), weak=True)
    raise TypeError("a number is needed here. Arrays are used one element at a time.")


def truth(value: Any) -> Tensor:
    return scalar(value).to(bool_)


def joined(first: Kind, second: Kind) -> Kind:
    """The kind of a variable that may hold either."""
    if first.weak == second.weak:
        if not first.weak and first != second and not (first.dtype.is_float and second.dtype.is_float):
            raise TypeError(f"a value is sometimes {first.dtype} and sometimes {second.dtype}: cast one.")
        return Kind(from_numpy(np.promote_types(first.dtype.numpy, second.dtype.numpy)), first.weak)
    weak, strong = (first, second) if first.weak else (second, first)
    return Kind(from_numpy(np.result_type(strong.dtype.numpy, weak.dtype.round(0))), weak=False)


def chosen(condition: Tensor, if_true: Any, if_false: Any) -> Scalar:
    first, second = scalar(if_true), scalar(if_false)
    dtype, weak = joined(first.kind, second.kind)
    return Scalar(core.select(*aligned(condition, first.to(dtype), second.to(dtype))), weak)


def identity(combine: str, dtype: DType) -> Tensor:
    least, greatest = dtype.limits
    return constant({"add": 0, "multiply": 1, "maximum": least, "minimum": greatest}[combine], dtype)


def reduced(value: Scalar, lanes: tuple[int, ...], axes: tuple[int, ...], combine: str) -> Tensor:
    """`value` combined along `axes`, which remain with extent one."""
    x = padded(value.tensor, len(lanes))
    if not axes:
        return x
    if combine == "add" and value.factors and x.dtype.is_float:
        left, right = (padded(factor, len(lanes)) for factor in value.factors)
        if (product := _contracted(left, right, lanes, axes)) is not None:
            return product
    whole = tuple(lanes[axis] if axis in axes else extent for axis, extent in enumerate(x.shape))
    return core.reduce(core.broadcast(x, shape=whole), axes=axes, combine=combine)


def _contracted(left: Tensor, right: Tensor, lanes: tuple[int, ...], axes: tuple[int, ...]) -> Tensor | None:
    """The sum of products as a matrix product, if it is one."""
    every = range(len(lanes))
    both, rows, columns = (
        [axis for axis in every if (left.shape[axis] > 1, right.shape[axis] > 1) == pattern]
        for pattern in ((True, True), (True, False), (False, True))
    )
    if not (rows and columns and set(axes) <= set(both)):
        return None
    batch = [axis for axis in both if axis not in axes]

    def arranged(x: Tensor, order: list[int]) -> Tensor:
        moved = core.transpose(x, order=(*order, *(axis for axis in every if axis not in order)))
        return core.reshape(moved, tuple(lanes[axis] for axis in order))

    operands = arranged(left, [*batch, *rows, *axes]), arranged(right, [*batch, *columns, *axes])
    return along(
        core.contract(*operands, batch=len(batch), depth=len(axes)), [*batch, *rows, *columns], lanes
    )


def along(x: Tensor, axes: list[int], lanes: tuple[int, ...]) -> Tensor:
    """`x`, whose leading axes are the lanes' `axes`, with those in their places. Its others come after."""
    order = (*sorted(range(len(axes)), key=axes.__getitem__), *range(len(axes), x.ndim))
    extents = (extent if axis in axes else 1 for axis, extent in enumerate(lanes))
    return core.reshape(core.transpose(x, order=order), (*extents, *x.shape[len(axes) :]))
