"""What losses share: weighting and reduction."""

from __future__ import annotations

from typing import Any

from mycena.common.dispatch import composite
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import DType, widened
from mycena.nn.arguments import choice
from mycena.nn.cell import Cell
from mycena.ops import core
from mycena.ops.promotion import floating

__all__ = ["LossBase"]


def reduced(losses: Tensor, reduction: str, dtype: DType) -> Tensor:
    """Within a composite: the losses, their sum or their mean, rounded to `dtype` only at the end."""
    if reduction != "none":
        total = core.reshape(core.total(losses, tuple(range(losses.ndim))), ())
        losses = total / losses.size if reduction == "mean" else total
    return core.converted(losses, dtype)


@composite
def _get_loss(losses: Tensor, weights: Tensor, *, reduction: str) -> Tensor:
    dtype = floating(losses)[0].dtype
    losses, weights = (core.converted(operand, widened(dtype)) for operand in (losses, weights))
    return reduced(losses * weights, reduction, dtype)


class LossBase(Cell):
    """The base of losses. `reduction` is 'mean', 'sum' or 'none', and `get_loss` applies it."""

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        self.reduction = choice(self, "reduction", reduction or "none", ["mean", "sum", "none"])

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        """All the axes of `x`."""
        return tuple(range(x.ndim))

    def get_loss(self, x: Tensor, weights: Any = 1.0) -> Tensor:
        """The losses `x` times `weights`, reduced."""
        return _get_loss(x, weights, reduction=self.reduction)

    def extend_repr(self) -> str:
        return self._describe("reduction")
