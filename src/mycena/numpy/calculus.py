"""Differences, integrals and interpolation of sampled functions, and polynomials.

A polynomial is a vector of coefficients, from the highest power.
"""

from __future__ import annotations

import math
from typing import Any

from mycena import ops
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.numpy.algebra import convolve
from mycena.numpy.conversion import asarray, inexact, promoted, vector
from mycena.numpy.selection import searchsorted, take
from mycena.numpy.shapes import concatenate, ravel
from mycena.ops.parsing import axes_of, axis_of, replaced, sizes
from mycena.ops.reductions import Axis

__all__ = [
    "diff", "ediff1d", "gradient", "interp", "polyadd", "polyder", "polyint", "polymul", "polysub", "polyval",
    "trapz", "unwrap",
]  # fmt: skip


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """Differences between neighbours, taken `n` times. Numbers to put before and after are broadcast."""
    x = asarray(a)
    axis = axis_of(axis, x.ndim, "diff")
    pieces = [asarray(piece) for piece in (prepend, x, append) if piece is not None]
    pieces = [each if each.ndim else ops.broadcast_to(each, replaced(x.shape, axis, 1)) for each in pieces]
    return ops.diff(ops.concat(pieces, axis) if len(pieces) > 1 else x, n, axis) if n else x


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    """`diff` of the flattened tensor, with numbers to put after and before the result."""
    x = ravel(ary)
    return concatenate(
        [asarray(each, x.dtype) for each in (to_begin, diff(x), to_end) if each is not None], None
    )


def _derivative(f: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """Along the last axis, from the parabola through each three neighbouring points."""
    if f.shape[-1] <= edge_order or spacing.shape not in ((), f.shape[-1:]):
        message = f"an axis of {f.shape[-1]} points is too short, or does not fit spacing {spacing.shape}."
        raise bad_call(ValueError, "gradient", message)
    steps = ops.cast(
        diff(spacing) if spacing.ndim else ops.broadcast_to(spacing, (f.shape[-1] - 1,)), f.dtype
    )
    slopes = diff(f) / steps
    curvature = diff(slopes) / (steps[1:] + steps[:-1])
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - curvature[..., :1] * steps[0], last + curvature[..., -1:] * steps[-1]
    return ops.concat([first, slopes[..., :-1] + curvature * steps[:-1], last], -1)


def gradient(f: Any, *varargs: Any, axis: Axis = None, edge_order: int = 1) -> Any:
    """Estimated derivatives along each axis. `varargs` holds one step, or for each a step or coordinates."""
    x = inexact(f)
    axes = range(x.ndim) if axis is None else axes_of(axis, x.ndim, "gradient")
    spacings = (varargs or (1,)) * len(axes) if len(varargs) <= 1 else varargs
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        message = f"it needs 0, 1 or {len(axes)} spacings, and an 'edge_order' of 1 or 2."
        raise bad_call(ValueError, "gradient", message)
    results = [
        ops.movedim(_derivative(ops.movedim(x, each, -1), asarray(spacing, x.dtype), edge_order), -1, each)
        for each, spacing in zip(axes, spacings)
    ]
    return results[0] if len(results) == 1 else results


def trapz(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral by the trapezoidal rule, over the points `x` or with the step `dx`."""
    heights = ops.movedim(inexact(y), axis, -1)
    if x is not None:
        x = asarray(x)
        dx = diff(x if x.ndim == 1 else ops.movedim(x, axis, -1))
    return ops.sum((heights[..., 1:] + heights[..., :-1]) * dx, -1) / 2


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    """Linear interpolation between the rising points `xp`. Outside them: `left` and `right`, or the ends."""
    x, points, values = promoted(inexact(x), vector(xp, "interp"), vector(fp, "interp"))
    if points.size != values.size or not points.size:
        message = (
            f"'xp' and 'fp' must be equally long and not empty, but hold {points.size} and {values.size}."
        )
        raise bad_call(ValueError, "interp", message)
    after = searchsorted(points, x, "right")
    before = ops.clamp(after - 1, 0)
    start, width = take(points, before), take(points, after) - take(points, before)
    share = ops.where(width == 0, 0, x - start) / ops.where(width == 0, 1, width)
    result = ops.where(ops.isnan(x), x, ops.lerp(take(values, before), take(values, after), share))
    result = result if left is None else ops.where(x < points[0], left, result)
    return result if right is None else ops.where(x > points[-1], right, result)


def unwrap(p: Any, discont: float = math.pi, axis: int = -1) -> Tensor:
    """Angles, with whole turns added so that no jump of `discont` or more is over half a turn."""
    angles = ops.movedim(inexact(p), axis, -1)
    jumps = diff(angles)
    shortest = (jumps + math.pi) % math.tau - math.pi
    shortest = ops.where((shortest == -math.pi) & (jumps > 0), math.pi, shortest)
    corrections = ops.cumsum(ops.where(abs(jumps) < discont, 0, shortest - jumps), -1)
    return ops.movedim(angles + ops.pad(corrections, (1, 0)), -1, axis)


# Polynomials


def _aligned(first: Any, second: Any, operator: str) -> list[Tensor]:
    polynomials = vector(first, operator), vector(second, operator)
    length = max(each.size for each in polynomials)
    return [ops.pad(each, (length - each.size, 0)) for each in polynomials]


def polyadd(a1: Any, a2: Any) -> Tensor:
    return ops.add(*_aligned(a1, a2, "polyadd"))


def polysub(a1: Any, a2: Any) -> Tensor:
    return ops.sub(*_aligned(a1, a2, "polysub"))


def polymul(a1: Any, a2: Any) -> Tensor:
    return convolve(a1, a2)


def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial's value at each of `x`, by Horner's rule."""
    x = inexact(x)
    result = ops.zeros_like(x)
    for coefficient in asarray(p):
        result = result * x + coefficient
    return result


def polyder(p: Any, m: int = 1) -> Tensor:
    """The `m`-th derivative."""
    p = vector(p, "polyder")
    for _ in range(*sizes([m], "polyder", "m")):
        p = p[:-1] * ops.arange(p.size - 1, 0, -1, dtype=p.dtype)
    return p


def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    """The `m`-th antiderivative. `k` is the constant of every integration, or lists one for each."""
    p, (m,) = inexact(vector(p, "polyint")), sizes([m], "polyint", "m")
    constants = vector(asarray(0 if k is None else k, p.dtype), "polyint")
    if 1 != constants.size < m:
        raise bad_call(
            ValueError, "polyint", f"'k' must hold 1 or {m} constants, but holds {constants.size}."
        )
    for step in range(m):
        p = concatenate([p / ops.arange(p.size, 0, -1), constants[step % constants.size]], None)
    return p
