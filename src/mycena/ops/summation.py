"""Sums of products over named axes: `einsum`, and the products that are special cases of it."""

from __future__ import annotations

import functools
import itertools
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mycena.common.data import Handle
from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import bool_, int64, widened
from mycena.ir.extents import Extent, hint, product
from mycena.ops import core, reductions
from mycena.ops.core import converted
from mycena.ops.indexing import diagonal
from mycena.ops.linear import check_ranks
from mycena.ops.parsing import axes_of, integers, replaced, sizes
from mycena.ops.promotion import in_dtype, result_dtype
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["batch_dot", "dot", "einsum", "ger", "inner", "kron", "mv", "outer", "tensor_dot"]

Labels = tuple[int, ...]
"""A number for each axis. Those that an ellipsis stands for count back from -1."""


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Labels

    def arranged(self, labels: Sequence[int]) -> Tensor:
        return core.transpose(self.tensor, order=tuple(map(self.labels.index, labels)))


def _without_repeats(x: Tensor, labels: Labels) -> _Factor:
    """Axes that share a label give their diagonal."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) != second:
            equal = x.shape[first] == x.shape[second]
            require(
                equal,
                "axes {} and {} of shape {} share a subscript, so must be equal.",
                first,
                second,
                x.shape,
            )
            others = replaced(replaced(labels, second), first)
            return _without_repeats(diagonal(x, 0, first, second), (*others, label))
    return _Factor(x, labels)


def _summed(factor: _Factor, wanted: set[int]) -> _Factor:
    """The factor summed over every axis whose label is not wanted."""
    x, labels = factor
    axes = tuple(axis for axis, label in enumerate(labels) if label not in wanted)
    if not axes:
        return factor
    return _Factor(
        reductions.sum(x, axes, dtype=x.dtype), tuple(label for label in labels if label in wanted)
    )


def _multiplied(left: _Factor, right: _Factor, wanted: set[int]) -> _Factor:
    left, right = _summed(left, wanted | {*right.labels}), _summed(right, wanted | {*left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = ([label for label in shared if (label in wanted) == kept] for kept in (True, False))
    rows, columns = ([label for label in side.labels if label not in shared] for side in (left, right))
    operands = left.arranged([*batch, *rows, *depth]), right.arranged([*batch, *columns, *depth])
    return _Factor(core.contract(*operands, batch=len(batch), depth=len(depth)), (*batch, *rows, *columns))


@composite
def _einsum(*operands: Tensor, inputs: tuple[Labels, ...], output: Labels) -> Tensor:
    dtype = result_dtype(*operands)
    wide = in_dtype(int64 if dtype is bool_ else widened(dtype), *operands)
    factors = list(map(_without_repeats, wide, inputs))
    extents: dict[int, Extent] = {}
    for x, labels in factors:
        for label, extent in zip(labels, x.shape):
            known = extents.setdefault(label, extent)
            fits = known == extent or known == 1 or extent == 1
            require(fits, "the shapes {} disagree: {} is not {}.", [x.shape for x in operands], known, extent)
            extents[label] = extent if known == 1 else known
    # An axis of extent one is the same at every index, so it need not be there at all.
    factors = [
        _summed(
            factor,
            {label for label, extent in zip(factor.labels, factor.tensor.shape) if extent == extents[label]},
        )
        for factor in factors
    ]

    def needed_after(pair: Sequence[int]) -> set[int]:
        return {*output}.union(*(factor.labels for at, factor in enumerate(factors) if at not in pair))

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        """A pair that shares no axis comes last. Otherwise the best is the one that saves most memory."""
        left, right = (factors[at] for at in pair)
        kept = needed_after(pair) & {*left.labels, *right.labels}
        growth = product(extents[label] for label in kept) - left.tensor.size - right.tensor.size
        return {*left.labels}.isdisjoint(right.labels), hint(growth)

    while len(factors) > 1:
        first, second = pair = min(itertools.combinations(range(len(factors)), 2), key=cost)
        factors[first] = _multiplied(factors[first], factors[second], needed_after(pair))
        del factors[second]
    return converted(_summed(factors[0], {*output}).arranged(output), dtype)


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    if any(letter not in string.ascii_letters for letter in before + after):
        raise ValueError(f"a subscript must be letters with at most one '...', but got {term!r}.")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not dots):
        raise ValueError(f"the subscript {term!r} does not fit a tensor of {rank} axes.")
    return (*map(ord, before), *range(-spare, 0), *map(ord, after))


@functools.lru_cache(maxsize=1024)
def _parsed(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"{equation!r} has {len(terms)} operands, but {len(ranks)} were given.")
    inputs = tuple(map(_labels, terms, ranks))
    every = [label for labels in inputs for label in labels]
    if not arrow:
        return inputs, tuple(sorted({label for label in every if label < 0 or every.count(label) == 1}))
    spare = -min([0, *every]) if "..." in right else 0
    output = _labels(right, len(right.replace("...", "")) + spare)
    if len(set(output)) < len(output) or not set(output) <= set(every):
        raise ValueError(f"each letter in the result of {equation!r} must be there once, and in an operand.")
    return inputs, output


def _subscript(numbers: Any) -> str:
    letters: dict[Any, str] = {...: "...", **dict(enumerate(string.ascii_uppercase + string.ascii_lowercase))}
    if not isinstance(numbers, tuple | list) or any(number not in letters for number in numbers):
        raise bad_call(
            ValueError, "einsum", f"a subscript must be a list of 0 to 51 or '...', but got {numbers!r}."
        )
    return "".join(letters[number] for number in numbers)


def einsum(equation: Any, *operands: Any) -> Tensor:
    """Multiply tensors whose axes are named as in "ij,jk->ik", and sum over the names that the result lacks.

    As in NumPy, "..." stands for the other axes, and without "->" the result has the names used once, in
    alphabetical order. Each operand may instead be followed by a list of numbers that name its axes.
    """
    if isinstance(equation, Handle):
        arguments = equation, *operands
        equation = ",".join(map(_subscript, arguments[1::2]))
        equation += "->" + _subscript(arguments[-1]) if len(arguments) % 2 else ""
        operands = arguments[:-1:2]
    elif not isinstance(equation, str):
        raise bad_call(TypeError, "einsum", f"'equation' must be a string, but got {equation!r}.")
    elif len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = tuple(operands[0])
    try:
        inputs, output = _parsed(equation, tuple(as_tensor(x, "einsum").ndim for x in operands))
    except ValueError as error:
        raise bad_call(ValueError, "einsum", str(error)) from None
    return _einsum(*operands, inputs=inputs, output=output)


def _paired(name: str, x: Tensor, y: Tensor, x_axes: Any, y_axes: Any, batch: int = 0) -> Tensor:
    """The sum of products along pairs of axes. The first `batch` axes of the two correspond."""
    x_axes, y_axes = (
        axes_of(x_axes, as_tensor(x, name).ndim, name),
        axes_of(y_axes, as_tensor(y, name).ndim, name),
    )
    partners = dict(zip(y_axes, x_axes)) | {axis: axis for axis in range(batch)}
    if (
        len(x_axes) != len(y_axes)
        or min((*x_axes, *y_axes, batch)) < batch
        or any(y.shape[axis] != x.shape[partner] for axis, partner in partners.items())
    ):
        message = f"axes {x_axes} of shape {x.shape} cannot be paired with axes {y_axes} of shape {y.shape}."
        raise bad_call(ValueError, name, message)
    left, right = tuple(range(x.ndim)), tuple(partners.get(axis, x.ndim + axis) for axis in range(y.ndim))
    output = tuple(label for label in dict.fromkeys(left + right) if label not in x_axes)
    return _einsum(x, y, inputs=(left, right), output=output)


def tensor_dot(x1: Tensor, x2: Tensor, axes: Any) -> Tensor:
    """The sum of products along two lists of axes, or along so many last axes of `x1` and first of `x2`."""
    if not isinstance(axes, tuple | list):
        (count,) = sizes([axes], "tensor_dot", "axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise bad_call(ValueError, "tensor_dot", f"'axes' must be an int or a pair, but got {axes}.")
    return _paired("tensor_dot", x1, x2, *axes)


def dot(input: Tensor, other: Tensor) -> Tensor:
    """NumPy's `dot`: along the last axis of `input`, and the last but one of `other` if it has two."""
    if not as_tensor(input, "dot").ndim or not as_tensor(other, "dot").ndim:
        return input * other
    return _paired("dot", input, other, -1, max(other.ndim - 2, 0))


def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products along the last axis of each."""
    if not as_tensor(input, "inner").ndim or not as_tensor(other, "inner").ndim:
        return input * other
    return _paired("inner", input, other, -1, -1)


def batch_dot(x1: Tensor, x2: Tensor, axes: Any = None) -> Tensor:
    """`dot` for each item along the first axis, or along the given axes. Two matrices give a column."""
    if axes is None:
        axes = -1, max(as_tensor(x2, "batch_dot").ndim - 2, 1)
    axes = integers(axes, "batch_dot", "axes")
    if len(axes) not in (1, 2):
        raise bad_call(ValueError, "batch_dot", f"'axes' must be an int or a pair, but got {axes}.")
    result = _paired("batch_dot", x1, x2, axes[0], axes[-1], batch=1)
    return result if result.ndim > 1 else core.reshape(result, (*result.shape, 1))


def mv(mat: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    check_ranks(
        "mv", "two and one", (as_tensor(mat, "mv").ndim, as_tensor(vec, "mv").ndim) == (2, 1), mat, vec
    )
    return _paired("mv", mat, vec, 1, 0)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of the elements of two vectors."""
    ranks = as_tensor(input, "outer").ndim, as_tensor(vec2, "outer").ndim
    check_ranks("outer", "one and one", ranks == (1, 1), input, vec2)
    return _paired("outer", input, vec2, (), ())


ger = outer


@composite
def _kron(x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.ndim, y.ndim)
    coarse, fine = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    x = core.reshape(x, tuple(part for extent in coarse for part in (extent, 1)))
    y = core.reshape(y, tuple(part for extent in fine for part in (1, extent)))
    return core.reshape(x * y, tuple(blocks * extent for blocks, extent in zip(coarse, fine)))


def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block for each element of `input`, which is that element times `other`."""
    return _kron(as_tensor(input, "kron"), as_tensor(other, "kron"))
