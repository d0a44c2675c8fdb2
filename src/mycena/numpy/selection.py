"""Choosing elements by positions or conditions, searching, and sets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mycena import ops
from mycena.common import modes
from mycena.common.errors import bad_call
from mycena.common.overloads import wrapped_or_clipped
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import bool_, int32, int64
from mycena.numpy.conversion import asarray, operands, promoted, vector
from mycena.numpy.shapes import broadcast_arrays, broadcast_to, ravel
from mycena.ops.parsing import axis_of, replaced, sizes
from mycena.primitives.elementwise import broadcast_shapes

__all__ = [
    "argwhere", "choose", "digitize", "in1d", "intersect1d", "isin", "piecewise", "ravel_multi_index",
    "searchsorted", "select", "setdiff1d", "take", "take_along_axis", "unique", "unravel_index", "where",
]  # fmt: skip


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds and `y` elsewhere. Without them, the positions where it holds."""
    if x is None and y is None:
        return ops.nonzero(asarray(condition), as_tuple=True)
    if x is None or y is None:
        raise bad_call(ValueError, "where", "give both 'x' and 'y', or neither.")
    return ops.where(asarray(condition, bool_), *operands(x, y))


def argwhere(a: Any) -> Tensor:
    return ops.nonzero(asarray(a))


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "clip") -> Tensor:
    """The slices at the given positions. `mode` says what one out of range does: clip, wrap or raise."""
    return asarray(a).take(asarray(indices), axis, mode)


def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Tensor:
    """For each element of `indices`, that of `arr` at the same place but this position along `axis`."""
    x, indices = asarray(arr), asarray(indices)
    x, axis = (ravel(x), 0) if axis is None else (x, axis_of(axis, x.ndim, "take_along_axis"))
    if x.ndim != indices.ndim:
        message = f"the shapes {x.shape} and {indices.shape} must have equally many axes."
        raise bad_call(ValueError, "take_along_axis", message)
    common = broadcast_shapes(replaced(x.shape, axis, 1), replaced(indices.shape, axis, 1))
    x, indices = (broadcast_to(each, replaced(common, axis, each.shape[axis])) for each in (x, indices))
    return ops.gather_elements(x, axis, indices)


def choose(a: Any, choices: Any, mode: str = "clip") -> Tensor:
    """For each element of `a`, the element at the same place of the choice that it numbers."""
    return asarray(a).choose(choices if isinstance(choices, Tensor) else list(map(asarray, choices)), mode)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    """For each element, that of the first choice whose condition holds there, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        message = f"each choice needs one condition, but got {len(choicelist)} and {len(condlist)}."
        raise bad_call(ValueError, "select", message)
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        result = where(condition, choice, result)
    return result


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """Each elementwise function, or number, where its condition holds. One more serves everywhere else."""
    x = asarray(x)
    several = isinstance(condlist, tuple | list) and (not x.ndim or asarray(condlist[0]).ndim)
    conditions = list(condlist) if several or asarray(condlist).ndim > x.ndim else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        message = f"{len(conditions)} conditions need as many functions or one more, but got {len(funclist)}."
        raise bad_call(ValueError, "piecewise", message)
    pieces = [modes.call_user(each, x, *args, **kw) if callable(each) else each for each in funclist]
    *pieces, result = promoted(*pieces, *[False] * (len(pieces) == len(conditions)))
    for condition, piece in zip(conditions, pieces):
        result = where(condition, piece, result)
    return result


# Flat positions


def _fastest_first(items: Sequence[Any], order: str, operator: str) -> Sequence[Any]:
    if order not in ("C", "F"):
        raise bad_call(ValueError, operator, f"'order' must be 'C' or 'F', but got {order!r}.")
    return items[::-1] if order == "C" else items


def unravel_index(indices: Any, shape: int | Sequence[int], order: str = "C") -> tuple[Tensor, ...]:
    """The coordinates of positions in the flattened `shape`. One out of range is moved to the nearest end."""
    extents = sizes(shape, "unravel_index", "shape")
    rest, coordinates = ops.clamp(asarray(indices), 0, math.prod(extents) - 1), []
    for extent in _fastest_first(extents, order, "unravel_index"):
        coordinates.append(rest % extent)
        rest = rest // extent
    return tuple(_fastest_first(coordinates, order, "unravel_index"))


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "clip", order: str = "C") -> Tensor:
    """The positions of coordinates in the flattened `dims`, with one `mode` as for `take` or one an axis."""
    extents, coordinates = sizes(dims, "ravel_multi_index", "dims"), broadcast_arrays(*multi_index)
    modes_ = [mode] * len(extents) if isinstance(mode, str) else mode
    if not len(coordinates) == len(extents) == len(modes_):
        message = f"each axis of {extents} needs one coordinate and one mode."
        raise bad_call(ValueError, "ravel_multi_index", message)
    flat, stride = asarray(0, int32 if math.prod(extents) <= 2**31 else int64), 1
    for index, extent, each in _fastest_first(
        [*zip(coordinates, extents, modes_)], order, "ravel_multi_index"
    ):
        index = wrapped_or_clipped(index, extent, each, "ravel_multi_index")
        flat, stride = flat + ops.cast(index, flat.dtype) * stride, stride * extent
    return flat


# Searching and sets


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """Where to insert each of `v` in the sorted vector `a`: before equal elements, or on their right."""
    line, values = promoted(vector(a, "searchsorted"), v)
    return line.searchsorted(values, side, None if sorter is None else asarray(sorter))


def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """The number of the bin that holds each element. The edges may rise or fall."""
    edges, side = vector(bins, "digitize"), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    if edges.size < 2:
        return rising
    return ops.where(edges[-1] >= edges[0], rising, edges.size - searchsorted(edges[::-1], x, side))


def isin(element: Any, test_elements: Any, invert: bool = False) -> Tensor:
    """Whether each element is among `test_elements`."""
    x, members = promoted(element, ravel(test_elements))
    if not members.size:
        return ops.full(x.shape, bool(invert))
    members = ops.sort(members)[0]
    nearest = take(members, searchsorted(members, x))
    return nearest != x if invert else nearest == x


def in1d(ar1: Any, ar2: Any, invert: bool = False) -> Tensor:
    """`isin`, flattened."""
    return isin(ravel(ar1), ar2, invert)


def unique(x: Any, return_inverse: bool = False) -> Any:
    """The distinct elements, in the order first seen, and if asked, the position among them of each one."""
    values, inverse = ops.unique(ravel(x))
    return (values, inverse) if return_inverse else values


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    """The distinct elements of `ar1` that are not in `ar2`: sorted, unless `assume_unique`."""
    x = ravel(ar1) if assume_unique else asarray(ar1).unique()
    return x[isin(x, ar2, invert=True)]


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The sorted elements that both have, and if asked, where each is first found in either.

    `assume_unique` is a hint, and is not needed.
    """
    first, second = promoted(ravel(ar1), ravel(ar2))
    distinct = first.unique()
    common = distinct[isin(distinct, second)]
    if not return_indices:
        return common
    orders = ops.sort(first), ops.sort(second)
    return common, *(order[searchsorted(values, common)] for values, order in orders)
