"""Losses that compare each prediction with the target in the same place."""

from __future__ import annotations

from mycena import ops
from mycena.common.dispatch import as_tensor
from mycena.common.tensor import Tensor
from mycena.nn.arguments import flag, number
from mycena.nn.loss.base import LossBase
from mycena.ops.losses import poisson_nll_loss

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "GaussianNLLLoss", "HuberLoss", "KLDivLoss", "L1Loss", "L1LossExt",
    "MAELoss", "MSELoss", "MultiLabelSoftMarginLoss", "PoissonNLLLoss", "RMSELoss", "SmoothL1Loss",
    "SoftMarginLoss",
]  # fmt: skip


class _Weighted(LossBase):
    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = None if weight is None else as_tensor(weight, self.cls_name)


class MSELoss(LossBase):
    """The squared difference. The two arguments broadcast."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.mse_loss(logits, labels, self.reduction)


class L1Loss(LossBase):
    """The absolute difference. The two arguments broadcast."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.l1_loss(logits, labels, self.reduction)


L1LossExt = MAELoss = L1Loss


class RMSELoss(LossBase):
    """The root of the mean squared difference."""

    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        return ops.sqrt(ops.mse_loss(logits, label))


class SmoothL1Loss(LossBase):
    """`d * d / (2 * beta)` for a difference `d` below `beta`, and otherwise `abs(d) - beta / 2`."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = number(self, "beta", beta)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.smooth_l1_loss(logits, labels, self.beta, self.reduction)


class HuberLoss(LossBase):
    """`delta` times `SmoothL1Loss` with that as its `beta`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = number(self, "delta", delta, "(0, inf)")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.huber_loss(logits, labels, self.reduction, self.delta)


class BCELoss(_Weighted):
    """The binary cross-entropy of probabilities, times `weight`. It is NaN for one outside 0 to 1."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.binary_cross_entropy(logits, labels, self.weight, self.reduction)


class BCEWithLogitsLoss(_Weighted):
    """`BCELoss` of the sigmoid of logits, computed stably. `pos_weight` scales the positive term."""

    def __init__(
        self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(weight, reduction)
        self.pos_weight = None if pos_weight is None else as_tensor(pos_weight, self.cls_name)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.binary_cross_entropy_with_logits(
            input, target, self.weight, self.pos_weight, self.reduction
        )


class MultiLabelSoftMarginLoss(_Weighted):
    """`ops.multilabel_soft_margin_loss` as a cell."""

    def construct(self, x: Tensor, target: Tensor) -> Tensor:
        return ops.multilabel_soft_margin_loss(x, target, self.weight, self.reduction)


class SoftMarginLoss(LossBase):
    """`ops.soft_margin_loss` as a cell."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.soft_margin_loss(logits, labels, self.reduction)


class KLDivLoss(LossBase):
    """`ops.kl_div` as a cell."""

    _reductions = ("mean", "sum", "none", "batchmean")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.kl_div(logits, labels, self.reduction)


class GaussianNLLLoss(LossBase):
    """`ops.gaussian_nll_loss` as a cell."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.full = flag(self, "full", full)
        self.eps = number(self, "eps", eps, "(0, inf)")

    def construct(self, logits: Tensor, labels: Tensor, var: Tensor) -> Tensor:
        return ops.gaussian_nll_loss(logits, labels, var, self.full, self.eps, self.reduction)


class PoissonNLLLoss(LossBase):
    """The negative log-probability of counts, given rates or their logarithms.

    With `full` it includes the counts' factorials, by Stirling's approximation.
    """

    def __init__(
        self, log_input: bool = True, full: bool = False, eps: float = 1e-8, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction)
        self.log_input = flag(self, "log_input", log_input)
        self.full = flag(self, "full", full)
        self.eps = number(self, "eps", eps)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        options = {"log_input": self.log_input, "full": self.full, "epsilon": self.eps}
        return poisson_nll_loss(input, target, reduction=self.reduction, **options)
