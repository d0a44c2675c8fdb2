"""Reductions over the slices that share a segment number. A negative number belongs to no segment."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.ir.extents import Extent
from mycena.loops.nest import identity_of
from mycena.ops import core, elementwise
from mycena.ops.core import like
from mycena.ops.parsing import sizes
from mycena.ops.scattering import with_slices
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["unsorted_segment_max", "unsorted_segment_min", "unsorted_segment_prod", "unsorted_segment_sum"]


@composite
def _segments(x: Tensor, ids: Tensor, *, count: Extent, combine: str) -> Tensor:
    require(ids.dtype.is_integer, "segments are numbered by integers, not {}.", ids.dtype, error=TypeError)
    require(
        x.shape[: ids.ndim] == ids.shape,
        "the numbers' shape {} must begin that of the input, {}.",
        ids.shape,
        x.shape,
    )
    inner = x.shape[ids.ndim :]
    identity = identity_of(combine, x.dtype)
    if x.dtype.is_float and math.isinf(identity):
        # As in MindSpore, an empty segment is finite, so that masking it by a product gives no NaN.
        identity = math.copysign(x.dtype.float_info.max, identity)
    start = core.full(value=identity, dtype=x.dtype, shape=(count, *inner))
    values = core.select(core.reshape(ids >= 0, (*ids.shape, *[1] * len(inner))), x, like(x, identity))
    rows = core.check_index(elementwise.maximum(ids, 0), limit=count, negative=False, operator="segment_ids")
    return with_slices("segments", start, rows, values, 0, combine)


def by_segment(name: str, x: Tensor, ids: Tensor, count: Any, combine: str) -> Tensor:
    """Combine by "add", "multiply", "maximum" or "minimum". An empty segment gets the identity of that."""
    return _segments(as_tensor(x, name), ids, count=sizes([count], name, "num_segments")[0], combine=combine)


def unsorted_segment_sum(input_x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    """For each number below `num_segments`, the sum of the slices that have it."""
    return by_segment("unsorted_segment_sum", input_x, segment_ids, num_segments, "add")


def unsorted_segment_prod(x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    """For each number below `num_segments`, the product of the slices that have it."""
    return by_segment("unsorted_segment_prod", x, segment_ids, num_segments, "multiply")


def unsorted_segment_max(x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    """For each number below `num_segments`, the maximum of the slices that have it, or the least value."""
    return by_segment("unsorted_segment_max", x, segment_ids, num_segments, "maximum")


def unsorted_segment_min(x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    """For each number below `num_segments`, the minimum of the slices that have it, or the greatest value."""
    return by_segment("unsorted_segment_min", x, segment_ids, num_segments, "minimum")
