"""Losses that ask for a margin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mycena import ops
from mycena.common import modes
from mycena.common.tensor import Tensor
from mycena.nn.arguments import flag, number
from mycena.nn.loss.base import LossBase
from mycena.ops.margins import triplet_hinge

__all__ = [
    "CosineEmbeddingLoss", "HingeEmbeddingLoss", "MarginRankingLoss", "MultiMarginLoss",
    "MultilabelMarginLoss", "TripletMarginLoss", "TripletMarginWithDistanceLoss",
]  # fmt: skip


class _MarginLoss(LossBase):
    _margins = "(-inf, inf)"

    def __init__(self, margin: float = 0.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = number(self, "margin", margin, self._margins)


class CosineEmbeddingLoss(_MarginLoss):
    """`ops.cosine_embedding_loss` as a cell."""

    _margins = "[-1, 1]"

    def construct(self, logits_x1: Tensor, logits_x2: Tensor, labels: Tensor) -> Tensor:
        return ops.cosine_embedding_loss(logits_x1, logits_x2, labels, self.margin, self.reduction)


class MarginRankingLoss(_MarginLoss):
    """`ops.margin_ranking_loss` as a cell."""

    def construct(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return ops.margin_ranking_loss(input1, input2, target, self.margin, self.reduction)


class HingeEmbeddingLoss(_MarginLoss):
    """`ops.hinge_embedding_loss` as a cell."""

    def __init__(self, margin: float = 1.0, reduction: str = "mean") -> None:
        super().__init__(margin, reduction)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.hinge_embedding_loss(logits, labels, self.margin, self.reduction)


class MultiMarginLoss(_MarginLoss):
    """`ops.multi_margin_loss` as a cell. A weight given to a call replaces the cell's."""

    def __init__(
        self, p: int = 1, margin: float = 1.0, reduction: str = "mean", weight: Tensor | None = None
    ) -> None:
        super().__init__(margin, reduction)
        self.p = p
        self.weight = weight

    def construct(self, x: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        weight = self.weight if weight is None else weight
        return ops.multi_margin_loss(x, target, self.p, self.margin, weight, self.reduction)


class MultilabelMarginLoss(LossBase):
    """`ops.multilabel_margin_loss` as a cell."""

    def construct(self, x: Tensor, target: Tensor) -> Tensor:
        return ops.multilabel_margin_loss(x, target, self.reduction)


class TripletMarginLoss(LossBase):
    """`ops.triplet_margin_loss` as a cell. A margin given to a call replaces the cell's."""

    def __init__(
        self, p: float = 2, swap: bool = False, eps: float = 1e-6, reduction: str = "mean", margin: Any = 1.0
    ) -> None:
        super().__init__(reduction)
        self.p = number(self, "p", p)
        self.swap = flag(self, "swap", swap)
        self.eps = number(self, "eps", eps)
        self.margin = margin

    def construct(self, x: Tensor, positive: Tensor, negative: Tensor, margin: Any = None) -> Tensor:
        margin = self.margin if margin is None else margin
        return ops.triplet_margin_loss(
            x, positive, negative, margin, self.p, self.eps, self.swap, self.reduction
        )


def _euclidean(first: Tensor, second: Tensor) -> Tensor:
    return ops.vector_norm(first - second, 2, -1)


class TripletMarginWithDistanceLoss(_MarginLoss):
    """`TripletMarginLoss` under any distance, by default the Euclidean one along the last axis."""

    def __init__(
        self,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        swap: bool = False,
        reduction: str = "mean",
        margin: float = 1.0,
    ) -> None:
        super().__init__(margin, reduction)
        self.distance_function = _euclidean if distance_function is None else distance_function
        self.swap = flag(self, "swap", swap)

    def construct(self, x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        pairs = [(x, positive), (x, negative), (positive, negative)][: 3 if self.swap else 2]
        near, far, *rival = (modes.call_user(self.distance_function, *pair) for pair in pairs)
        return triplet_hinge(near, far, self.margin, *rival, reduction=self.reduction)
