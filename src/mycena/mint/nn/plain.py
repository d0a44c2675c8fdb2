"""Cells without parameters whose arguments differ from those in `nn`. Each calls the function of its name."""

from __future__ import annotations

from typing import Any

from mycena import nn
from mycena.common.tensor import Tensor
from mycena.mint.nn import functional

__all__ = [
    "ELU", "GELU", "GLU", "BCEWithLogitsLoss", "Fold", "Hardtanh", "KLDivLoss", "ReLU", "ReLU6", "SiLU",
    "SmoothL1Loss", "Softmax", "Threshold", "Unfold", "Upsample", "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
]  # fmt: skip


class _Configured(nn.Cell):
    """Keeps its settings as attributes, and passes them to its function by name."""

    _function: Any

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def construct(self, input: Tensor) -> Tensor:
        return type(self)._function(input, **{name: getattr(self, name) for name in self._settings})

    def extend_repr(self) -> str:
        return self._describe(*self._settings)


class _InPlace(_Configured):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class ReLU(_InPlace):
    _function = functional.relu


class ReLU6(_InPlace):
    _function = functional.relu6


class SiLU(_InPlace):
    _function = functional.silu


class ELU(_Configured):
    _function = functional.elu

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class GELU(_Configured):
    _function = functional.gelu

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class GLU(_Configured):
    _function = functional.glu

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Hardtanh(_Configured):
    _function = functional.hardtanh

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)


class Threshold(_Configured):
    _function = functional.threshold

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)


class Softmax(_Configured):
    _function = functional.softmax

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class Unfold(_Configured):
    _function = functional.unfold

    def __init__(self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(_Configured):
    _function = functional.fold

    def __init__(
        self, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
    ) -> None:
        super().__init__(
            output_size=output_size,
            kernel_size=kernel_size,
            dilation=dilation,
            padding=padding,
            stride=stride,
        )


class Upsample(nn.Upsample):
    _function = staticmethod(functional.interpolate)


class UpsamplingNearest2d(nn.Upsample):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(nn.Upsample):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class BCEWithLogitsLoss(nn.BCEWithLogitsLoss):
    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(reduction, weight, pos_weight)


class SmoothL1Loss(nn.SmoothL1Loss):
    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(beta, reduction)


class KLDivLoss(nn.KLDivLoss):
    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction)
        self.log_target = log_target

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.kl_div(input, target, self.reduction, self.log_target)
