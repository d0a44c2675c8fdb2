"""Losses on scores for classes."""

from __future__ import annotations

from mycena import ops
from mycena.common.dispatch import as_tensor, composite
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import int64
from mycena.nn.arguments import flag, number, refusal, signed
from mycena.nn.loss.base import LossBase
from mycena.ops import core
from mycena.primitives.base import require

__all__ = ["CrossEntropyLoss", "NLLLoss", "SoftmaxCrossEntropyWithLogits"]


@composite
def _softmax_cross_entropy_with_logits(
    logits: Tensor, labels: Tensor, *, sparse: bool, reduction: str
) -> Tensor:
    require(logits.ndim == 2, "the logits must be (batch, classes), but have shape {}.", logits.shape)
    if not sparse:
        message = "labels of shape {} do not match logits of shape {}. For class numbers, set sparse=True."
        require(labels.shape == logits.shape, message, labels.shape, logits.shape)
        return ops.cross_entropy(logits, core.converted(labels, logits.dtype), reduction=reduction)
    require(labels.dtype.is_integer, "sparse labels must be integers, not {}.", labels.dtype, error=TypeError)
    if reduction == "mean":
        return ops.cross_entropy(logits, labels, ignore_index=int(int64.limits[0]))
    labels = core.converted(core.stop_gradient(labels), int64)
    labels = core.maximum(labels, core.like(labels, -1))
    return ops.cross_entropy(logits, labels, ignore_index=-1, reduction=reduction)


class SoftmaxCrossEntropyWithLogits(LossBase):
    """The cross-entropy between the softmax of (batch, classes) logits and labels.

    Args:
        sparse: Whether labels are class numbers, not probabilities. A negative class number marks padding
            and has no loss, except in a mean, where like any other out of range it raises IndexError.
        reduction: By default 'none', which gives a loss for each row.
    """

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = flag(self, "sparse", sparse)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        operands = as_tensor(logits, self.cls_name), as_tensor(labels, self.cls_name)
        return _softmax_cross_entropy_with_logits(*operands, sparse=self.sparse, reduction=self.reduction)


class _ClassLoss(LossBase):
    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction)
        if weight is not None and as_tensor(weight, self.cls_name).ndim != 1:
            raise refusal(self, f"'weight' must have one axis, but has shape {weight.shape}.")
        self.weight = weight
        self.ignore_index = signed(self, "ignore_index", ignore_index)


class NLLLoss(_ClassLoss):
    """`ops.nll_loss` as a cell."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.nll_loss(logits, labels, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(_ClassLoss):
    """`ops.cross_entropy` as a cell."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        self.label_smoothing = number(self, "label_smoothing", label_smoothing, "[0, 1]")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(
            logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )
