"""What losses share: weighting and reduction."""

from __future__ import annotations

from typing import Any

from mycena.common.dispatch import composite
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import widened
from mycena.nn.arguments import choice
from mycena.nn.cell import Cell
from mycena.ops import core
from mycena.ops.losses import reduced
from mycena.ops.promotion import floating

__all__ = ["LossBase"]


@composite
def _get_loss(losses: Tensor, weights: Tensor, *, reduction: str) -> Tensor:
    dtype = floating(losses)[0].dtype
    losses, weights = (core.converted(operand, widened(dtype)) for operand in (losses, weights))
    return reduced(losses * weights, reduction, dtype)


class LossBase(Cell):
    """The base of losses. `reduction` is 'mean', 'sum' or 'none', and `get_loss` applies it."""

    _reductions: tuple[str, ...] = ("mean", "sum", "none")

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        self.reduction = choice(self, "reduction", reduction or "none", self._reductions)

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        """All the axes of `x`."""
        return tuple(range(x.ndim))

    def get_loss(self, x: Tensor, weights: Any = 1.0) -> Tensor:
        """The losses `x` times `weights`, reduced."""
        return _get_loss(x, weights, reduction=self.reduction)

    def extend_repr(self) -> str:
        return self._describe("reduction")
