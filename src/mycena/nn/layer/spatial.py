"""Convolution and pooling layers."""

from __future__ import annotations

from typing import Any

from mycena import ops
from mycena.common.dispatch import as_tensor
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import DType, float32
from mycena.nn.arguments import choice, flag, integer, refusal
from mycena.nn.cell import Cell
from mycena.nn.layer.elementary import weight_and_bias
from mycena.ops import core
from mycena.ops.pooling import pool2d
from mycena.ops.windowing import geometry, per_axis

__all__ = ["AdaptiveAvgPool2d", "AvgPool2d", "Conv1d", "Conv2d", "MaxPool2d"]


def checked_format(cell: Cell, data_format: str) -> str:
    # Like MindSpore on a CPU. Memory layout is the compiler's choice, so nothing would be gained by another.
    return choice(cell, "data_format", data_format, ["NCHW"])


class _Conv(Cell):
    """A convolution over two axes, the first of which `Conv1d` gives extent one."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.in_channels = integer(self, "in_channels", in_channels)
        self.out_channels = integer(self, "out_channels", out_channels)
        self.kernel_size = per_axis(kernel_size, 2, "kernel_size", self.cls_name)
        self.stride, self.dilation, _ = geometry(2, stride, dilation, pad_mode, padding, self.cls_name)
        self.pad_mode = pad_mode
        self.padding = padding
        self.group = integer(self, "group", group)
        self.has_bias = flag(self, "has_bias", has_bias)
        self.data_format = checked_format(self, data_format)
        if in_channels % group or out_channels % group:
            message = f"'group' is {group}, which must divide both {in_channels} and {out_channels} channels."
            raise refusal(self, message)
        shape = self.out_channels, self.in_channels // self.group, *self.kernel_size
        self.weight, self.bias = weight_and_bias(shape, weight_init, bias_init, has_bias, dtype)

    def construct(self, x: Tensor) -> Tensor:
        weight, bias = self._in_precision(self.weight, self.bias)
        return ops.conv2d(
            x, weight, bias, self.stride, self.pad_mode, self.padding, self.dilation, self.group
        )

    def extend_repr(self) -> str:
        window = "kernel_size", "stride", "pad_mode", "padding", "dilation"
        return self._describe("in_channels", "out_channels", *window, "group", "has_bias")


class Conv2d(_Conv):
    """A convolution of (batch, channels, height, width). See `ops.conv2d` for the geometry.

    By default the padding is 'same' and there is no bias. `weight_init` and `bias_init` take anything that
    `initializer` does, and default to uniform within one over the root of fan-in.
    """


class Conv1d(_Conv):
    """As `Conv2d`, for (batch, channels, length). The weight has shape (out, in / group, 1, kernel_size)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        pad_mode: str = "same",
        padding: int = 0,
        dilation: int = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DType = float32,
    ) -> None:
        strides, dilations, edges = geometry(1, stride, dilation, pad_mode, padding, self.cls_name)
        if isinstance(weight_init, Tensor) and weight_init.ndim == 3:
            weight_init = _as_row(weight_init)
        super().__init__(
            in_channels,
            out_channels,
            (1, *per_axis(kernel_size, 1, "kernel_size", self.cls_name)),
            (1, *strides),
            pad_mode,
            (0, 0, *(edges[0] if edges else (0, 0))),
            (1, *dilations),
            group,
            has_bias,
            weight_init,
            bias_init,
            dtype=dtype,
        )

    def construct(self, x: Tensor) -> Tensor:
        if as_tensor(x, self.cls_name).ndim != 3:
            raise refusal(self, f"the input must be (batch, channels, length), but has shape {x.shape}.")
        result = super().construct(_as_row(x))
        return core.reshape(result, (*result.shape[:2], result.shape[3]))


def _as_row(x: Tensor) -> Tensor:
    return core.reshape(x, (*x.shape[:2], 1, x.shape[2]))


class _Pool(Cell):
    def __init__(
        self, kernel_size: Any, stride: Any, pad_mode: str, padding: Any, ceil_mode: bool, data_format: str
    ) -> None:
        super().__init__()
        per_axis(kernel_size, 2, "kernel_size", self.cls_name)
        geometry(2, stride, 1, pad_mode, padding, self.cls_name)
        self.kernel_size = kernel_size
        self.stride = stride
        self.pad_mode = pad_mode
        self.padding = padding
        self.ceil_mode = flag(self, "ceil_mode", ceil_mode)
        self.format = checked_format(self, data_format)

    def _pooled(self, x: Tensor, kind: str, **options: Any) -> Any:
        window = self.kernel_size, self.stride, self.pad_mode, self.padding
        return pool2d(x, kind, *window, ceil_mode=self.ceil_mode, operator=self.cls_name, **options)

    def extend_repr(self) -> str:
        return self._describe("kernel_size", "stride", "pad_mode", "padding")


class MaxPool2d(_Pool):
    """The maximum of each window, and with `return_indices` its flat position. The stride defaults to one."""

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, data_format)
        self.dilation = per_axis(dilation, 2, "dilation", self.cls_name)
        self.return_indices = flag(self, "return_indices", return_indices)

    def construct(self, x: Tensor) -> Any:
        return self._pooled(x, "max", dilation=self.dilation, return_indices=self.return_indices)


class AvgPool2d(_Pool):
    """The mean of each window. The stride defaults to one, and 'same' padding is never counted."""

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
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


class AdaptiveAvgPool2d(Cell):
    """Means over a grid of `output_size` cells: one int, or a pair in which None keeps an axis as it is."""

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size

    def construct(self, input: Tensor) -> Tensor:
        return ops.adaptive_avg_pool2d(input, self.output_size)

    def extend_repr(self) -> str:
        return self._describe("output_size")
