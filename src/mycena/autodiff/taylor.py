"""Derivatives of higher order along a curve. Each order nests one more `jvp`, so keep it small."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mycena import ops
from mycena.autodiff.jacobians import jvp
from mycena.common import modes
from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.common.trees import leaves, map_leaves
from mycena.ir.dtypes import float64
from mycena.ops.promotion import float_dtype


def jet(fn: Callable[..., Any], primals: Any, series: Any) -> tuple[Any, Any]:
    """The value of `fn` at `primals`, and its derivatives along a curve through them.

    The curve's first, second and further derivatives lie along the first axis of `series`, as the results do.
    """
    points, curves = ([as_tensor(x, "jet") for x in leaves(each)] for each in (primals, series))
    order = len(curves[0]) if curves and curves[0].ndim else 0
    if not order or [x.shape for x in curves] != [(order, *x.shape) for x in points]:
        raise bad_call(
            ValueError, "jet", "each of 'series' must stack equally many tensors shaped like its primal."
        )

    def along(time: Tensor, derivatives: int) -> tuple[Any, ...]:
        """The value and so many derivatives."""
        if derivatives:
            lower, slopes = jvp(lambda time: along(time, derivatives - 1), time, ops.ones_like(time))
            return *lower, slopes[-1]
        arguments = []
        for point, curve in zip(points, curves):
            now = ops.cast(time, float_dtype(point))
            terms = (term * now**power / math.factorial(power) for power, term in enumerate(curve, 1))
            arguments.append(sum(terms, ops.cast(point, now.dtype)))
        return (modes.call_user(fn, *arguments),)

    value, *derivatives = along(ops.zeros((), float64), order)
    stacks = map(ops.stack, zip(*map(leaves, derivatives)))
    return value, map_leaves(lambda _: next(stacks), value)


def derivative(fn: Callable[..., Any], primals: Any, order: int) -> tuple[Any, Any]:
    """The value of `fn` at `primals`, and its derivative of the given order as they all grow at rate one."""
    if type(order) is not int or order < 1:
        raise bad_call(ValueError, "derivative", f"'order' must be a positive int, but got {order!r}.")
    series = map_leaves(lambda x: ops.stack([ops.ones_like(x), *[ops.zeros_like(x)] * (order - 1)]), primals)
    value, derivatives = jet(fn, primals, series)
    return value, map_leaves(lambda x: x[-1], derivatives)
