"""Losses that compare each prediction with the target in the same place."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mycena import ops
from mycena.common.dispatch import Definition, as_tensor, composite
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import widened
from mycena.nn.arguments import number
from mycena.nn.loss.base import LossBase, reduced
from mycena.ops import core
from mycena.ops.promotion import floating
from mycena.primitives.base import require
from mycena.primitives.elementwise import broadcast_shapes

__all__ = ["BCELoss", "BCEWithLogitsLoss", "L1Loss", "MSELoss", "SmoothL1Loss"]

_FLOOR = 1e-12
"""What keeps the logarithm of a probability, and its gradient, finite."""


def _pointwise(*, broadcasts: bool) -> Callable[[Callable[..., Tensor]], Definition]:
    """Makes one composite of a formula `(predictions, targets, *weights)` and the reduction that follows."""

    def define(formula: Callable[..., Tensor]) -> Definition:
        @functools.wraps(formula)
        def body(
            predictions: Tensor, targets: Tensor, *others: Tensor, reduction: str, **options: Any
        ) -> Tensor:
            shapes = predictions.shape, targets.shape
            message = "predictions of shape {} do not match targets of shape {}."
            require(broadcasts or shapes[0] == shapes[1], message, *shapes)
            for other in others:
                fits = broadcast_shapes(other.shape, *shapes) == broadcast_shapes(*shapes)
                require(fits, "a weight of shape {} does not fit the shape {}.", other.shape, shapes[0])
            dtype = floating(predictions, targets)[0].dtype
            wide = [core.converted(operand, widened(dtype)) for operand in (predictions, targets, *others)]
            return reduced(formula(*wide, **options), reduction, dtype)

        return composite(body)

    return define


@_pointwise(broadcasts=True)
def _mse_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    errors = predictions - targets
    return errors * errors


@_pointwise(broadcasts=True)
def _l1_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    return core.absolute(predictions - targets)


@_pointwise(broadcasts=False)
def _smooth_l1_loss(predictions: Tensor, targets: Tensor, *, beta: float) -> Tensor:
    errors = predictions - targets
    sizes = core.absolute(errors)
    if not beta:
        return sizes
    small = core.masked(errors, sizes < beta)  # The unused branch must stay finite, for its gradient's sake.
    return core.select(sizes < beta, small * small * (0.5 / beta), sizes - 0.5 * beta)


@_pointwise(broadcasts=False)
def _binary_cross_entropy(probabilities: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    hit, miss = core.log(probabilities + _FLOOR), core.log(1 - probabilities + _FLOOR)
    return -weight * (targets * hit + (1 - targets) * miss)


@_pointwise(broadcasts=False)
def _binary_cross_entropy_with_logits(
    logits: Tensor, targets: Tensor, weight: Tensor, positive_weight: Tensor
) -> Tensor:
    # Both terms have one sign, so nothing cancels however large the logits are.
    hit, miss = ops.logsigmoid(logits), ops.logsigmoid(-logits)
    return -weight * (positive_weight * targets * hit + (1 - targets) * miss)


class _PointwiseLoss(LossBase):
    def _loss(
        self, definition: Definition, predictions: Tensor, targets: Tensor, *weights: Any, **options: Any
    ) -> Tensor:
        operands = as_tensor(predictions, self.cls_name), as_tensor(targets, self.cls_name)
        factors = [1 if weight is None else weight for weight in weights]
        return definition(*operands, *factors, reduction=self.reduction, **options)

    def _optional(self, weight: Tensor | None) -> Tensor | None:
        return None if weight is None else as_tensor(weight, self.cls_name)


class MSELoss(_PointwiseLoss):
    """The squared difference. The two arguments broadcast."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._loss(_mse_loss, logits, labels)


class L1Loss(_PointwiseLoss):
    """The absolute difference. The two arguments broadcast."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._loss(_l1_loss, logits, labels)


class SmoothL1Loss(_PointwiseLoss):
    """`d * d / (2 * beta)` for a difference `d` below `beta`, and otherwise `abs(d) - beta / 2`."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = number(self, "beta", beta)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._loss(_smooth_l1_loss, logits, labels, beta=self.beta)


class BCELoss(_PointwiseLoss):
    """The binary cross-entropy of probabilities, times `weight`. It is NaN for one outside 0 to 1."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = self._optional(weight)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._loss(_binary_cross_entropy, logits, labels, self.weight)


class BCEWithLogitsLoss(_PointwiseLoss):
    """`BCELoss` of the sigmoid of logits, computed stably. `pos_weight` scales the positive term."""

    def __init__(
        self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(reduction)
        self.weight = self._optional(weight)
        self.pos_weight = self._optional(pos_weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return self._loss(_binary_cross_entropy_with_logits, input, target, self.weight, self.pos_weight)
