"""Pooling layers."""

from __future__ import annotations

from typing import Any

from mycena import ops
from mycena.common.tensor import Tensor
from mycena.nn.arguments import flag, integer, number
from mycena.nn.cell import Cell
from mycena.nn.layer.convolutions import checked_format
from mycena.ops.adaptive_pooling import adaptive_average
from mycena.ops.pooling import pool, unpool
from mycena.ops.windowing import geometry, per_axis

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool1dExt", "AvgPool2d", "AvgPool2dExt", "AvgPool3d",
    "AvgPool3dExt", "FractionalMaxPool2d", "FractionalMaxPool3d", "LPPool1d", "LPPool2d", "MaxPool1d",
    "MaxPool2d", "MaxPool2dExt", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class _Pool(Cell):
    _rank = 2

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        pad_mode: str,
        padding: Any,
        ceil_mode: bool,
        data_format: str | None,
    ) -> None:
        super().__init__()
        per_axis(kernel_size, self._rank, "kernel_size", self.cls_name)
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        geometry(self._rank, self.stride, 1, pad_mode, padding, self.cls_name)
        self.pad_mode = pad_mode
        self.padding = padding
        self.ceil_mode = flag(self, "ceil_mode", ceil_mode)
        self.format = checked_format(
            self, data_format or ("NCDHW" if self._rank == 3 else "NCHW"), self._rank
        )

    def _pooled(self, x: Tensor, kind: str, **options: Any) -> Any:
        window = self.kernel_size, self.stride, self.pad_mode, self.padding
        options |= {"ceil_mode": self.ceil_mode, "data_format": self.format}
        return pool(x, self._rank, kind, *window, **options, operator=self.cls_name)

    def extend_repr(self) -> str:
        return self._describe("kernel_size", "stride", "pad_mode", "padding")


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, data_format)
        self.dilation = per_axis(dilation, self._rank, "dilation", self.cls_name)
        self.return_indices = flag(self, "return_indices", return_indices)

    def construct(self, x: Tensor) -> Any:
        return self._pooled(x, "max", dilation=self.dilation, return_indices=self.return_indices)


class MaxPool2d(_MaxPool):
    """The maximum of each window, and with `return_indices` its flat position. The stride defaults to one."""


class MaxPool1d(_MaxPool):
    """As `MaxPool2d`, along the last axis."""

    _rank = 1


class MaxPool3d(_MaxPool):
    """As `MaxPool2d`, over the last three axes."""

    _rank = 3


class MaxPool2dExt(_MaxPool):
    """`MaxPool2d` with PyTorch's arguments: the stride defaults to the window's size."""

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, "pad", padding, dilation, return_indices, ceil_mode)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, data_format)
        self.count_include_pad = flag(self, "count_include_pad", count_include_pad)
        self.divisor_override = (
            None if divisor_override is None else integer(self, "divisor_override", divisor_override)
        )

    def construct(self, x: Tensor) -> Tensor:
        return self._pooled(
            x, "avg", count_include_pad=self.count_include_pad, divisor_override=self.divisor_override
        )


class AvgPool2d(_AvgPool):
    """The mean of each window. The stride defaults to one, and 'same' padding is never counted."""


class AvgPool1d(_AvgPool):
    """As `AvgPool2d`, along the last axis."""

    _rank = 1


class AvgPool3d(_AvgPool):
    """As `AvgPool2d`, over the last three axes, where `count_include_pad` applies to 'same' padding too."""

    _rank = 3


class _AvgPoolExt(_AvgPool):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, divisor_override)


class AvgPool2dExt(_AvgPoolExt):
    """`AvgPool2d` with PyTorch's arguments: the stride defaults to the window's size."""


class AvgPool1dExt(_AvgPoolExt):
    """As `AvgPool2dExt`, along the last axis."""

    _rank = 1


class AvgPool3dExt(_AvgPoolExt):
    """As `AvgPool2dExt`, over the last three axes."""

    _rank = 3


class _AdaptiveAvgPool(Cell):
    _rank = 2

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size

    def construct(self, input: Tensor) -> Tensor:
        return adaptive_average(input, self._rank, self.output_size, self.cls_name)

    def extend_repr(self) -> str:
        return self._describe("output_size")


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Means over a grid of `output_size` cells: one int, or a pair in which None keeps an axis as it is."""


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """As `AdaptiveAvgPool2d`, along the last axis."""

    _rank = 1


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """As `AdaptiveAvgPool2d`, over the last three axes."""

    _rank = 3


class _AdaptiveMaxPool(Cell):
    _function = staticmethod(ops.adaptive_max_pool2d)

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = flag(self, "return_indices", return_indices)

    def construct(self, input: Tensor) -> Any:
        return self._function(input, self.output_size, self.return_indices)

    def extend_repr(self) -> str:
        return self._describe("output_size")


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Maxima over the cells of `AdaptiveAvgPool2d`, and with `return_indices` their flat positions."""


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """As `AdaptiveMaxPool2d`, along the last axis."""

    _function = staticmethod(ops.adaptive_max_pool1d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """As `AdaptiveMaxPool2d`, over the last three axes."""

    _function = staticmethod(ops.adaptive_max_pool3d)


class _FractionalMaxPool(Cell):
    _function = staticmethod(ops.fractional_max_pool2d)

    def __init__(
        self,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.output_size = output_size
        self.output_ratio = output_ratio
        self.return_indices = flag(self, "return_indices", return_indices)
        self._random_samples = _random_samples

    def construct(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return self._function(input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """`ops.fractional_max_pool2d` as a cell."""


class FractionalMaxPool3d(_FractionalMaxPool):
    """`ops.fractional_max_pool3d` as a cell."""

    _function = staticmethod(ops.fractional_max_pool3d)


class _LPPool(Cell):
    _function = staticmethod(ops.lp_pool2d)

    def __init__(
        self, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type = number(self, "norm_type", norm_type, "(-inf, inf)")
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = flag(self, "ceil_mode", ceil_mode)

    def construct(self, x: Tensor) -> Tensor:
        return self._function(x, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPool):
    """`ops.lp_pool2d` as a cell."""


class LPPool1d(_LPPool):
    """`ops.lp_pool1d` as a cell."""

    _function = staticmethod(ops.lp_pool1d)


class _MaxUnpool(Cell):
    _rank = 2

    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride or kernel_size
        self.padding = padding

    def construct(self, x: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        return unpool(x, indices, self._rank, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool2d(_MaxUnpool):
    """`ops.max_unpool2d` as a cell."""


class MaxUnpool1d(_MaxUnpool):
    """`ops.max_unpool1d` as a cell."""

    _rank = 1


class MaxUnpool3d(_MaxUnpool):
    """`ops.max_unpool3d` as a cell."""

    _rank = 3
