"""The neural-network functions under PyTorch's names and signatures."""

from __future__ import annotations

from typing import Any

from mycena import ops
from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import as_dtype
from mycena.nn.layer.activations import implicit_axis
from mycena.nn.layer.elementary import stored_if
from mycena.ops import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    conv_transpose2d,
    cosine_embedding_loss,
    cross_entropy,
    embedding,
    fold,
    gelu,
    grid_sample,
    group_norm,
    hardshrink,
    hardsigmoid,
    hardswish,
    l1_loss,
    layer_norm,
    mse_loss,
    pixel_shuffle,
    prelu,
    relu,
    sigmoid,
    soft_margin_loss,
    softplus,
    softshrink,
    tanh,
    unfold,
)
from mycena.ops.losses import divergence
from mycena.ops.resampling import interpolated

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv3d", "conv_transpose2d",
    "cosine_embedding_loss", "cross_entropy", "dropout", "dropout2d", "elu", "elu_", "embedding", "flatten",
    "fold", "gelu", "glu", "grid_sample", "group_norm", "hardshrink", "hardsigmoid", "hardswish", "hardtanh",
    "hardtanh_", "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax",
    "logsigmoid", "max_pool2d", "max_unpool2d", "mish", "mse_loss", "nll_loss", "normalize", "one_hot", "pad",
    "pixel_shuffle", "prelu", "relu", "relu6", "relu_", "selu", "sigmoid", "sigmoid_", "silu",
    "smooth_l1_loss", "soft_margin_loss", "softmax", "softplus", "softshrink", "tanh", "threshold",
    "threshold_", "unfold", "upsample",
]  # fmt: skip

linear = ops.dense


# Activations. A name that ends in an underscore works in place.


def relu_(input: Tensor) -> Tensor:
    return relu(input, True)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return stored_if(inplace, input, ops.relu6(input), "relu6")


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return ops.leaky_relu(input, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return stored_if(inplace, input, ops.elu(input, alpha), "elu")


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return elu(input, alpha, True)


def selu(input: Tensor) -> Tensor:
    return ops.selu(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return stored_if(inplace, input, ops.silu(input), "silu")


def mish(input: Tensor) -> Tensor:
    return ops.mish(input)


def sigmoid_(input: Tensor) -> Tensor:
    return stored_if(True, input, sigmoid(input), "sigmoid_")


def logsigmoid(input: Tensor) -> Tensor:
    return ops.logsigmoid(input)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return stored_if(inplace, input, ops.hardtanh(input, min_val, max_val), "hardtanh")


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return hardtanh(input, min_val, max_val, True)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return stored_if(inplace, input, ops.threshold(input, threshold, value), "threshold")


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    return stored_if(True, input, ops.threshold(input, threshold, value), "threshold_")


def glu(input: Tensor, dim: int = -1) -> Tensor:
    return ops.glu(input, dim)


def softmax(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    """Without `dim`, it is over the last axis."""
    return ops.softmax(input, -1 if dim is None else dim, dtype=dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """Without `dim`, it is over axis 0 of an input of one or three axes, and otherwise over axis 1."""
    x = as_tensor(input, "log_softmax")
    return ops.log_softmax(x if dtype is None else ops.cast(x, as_dtype(dtype)), implicit_axis(x, dim))


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return stored_if(inplace, input, ops.dropout(input, p, training), "dropout")


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return stored_if(inplace, input, ops.dropout2d(input, p, training), "dropout2d")


# Convolution and pooling


def _convolution(function: Any, rank: int) -> Any:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """`padding` is an amount, one for each axis, "same" or "valid". The batch axis is optional."""
        edges = (padding, 0) if isinstance(padding, str) else ("pad", padding)
        if as_tensor(input, function.__name__).ndim == rank + 1:
            return function(input[None], weight, bias, stride, *edges, dilation, groups)[0]
        return function(input, weight, bias, stride, *edges, dilation, groups)

    convolve.__name__ = convolve.__qualname__ = function.__name__
    return convolve


conv1d, conv2d, conv3d = _convolution(ops.conv1d, 1), _convolution(ops.conv2d, 2), _convolution(ops.conv3d, 3)


def avg_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    return ops.avg_pool1d(input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    return ops.avg_pool2d(input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    return ops.avg_pool3d(input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return ops.max_pool2d(input, kernel_size, stride, padding, dilation, return_indices, ceil_mode)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Tensor:
    return ops.max_unpool2d(input, indices, kernel_size, stride, padding, output_size)


# Normalisation and shapes


def batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    return ops.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    """`input` over its `p`-norm along `dim`, which is taken to be at least `eps`."""
    return input / ops.clamp(ops.vector_norm(input, p, dim, True), eps)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """`ops.interpolate`, but with PyTorch's bicubic kernel."""
    return interpolated(input, size, scale_factor, mode, align_corners, recompute_scale_factor, "cubic")


upsample = interpolate


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return ops.flatten(input, start_dim=start_dim, end_dim=end_dim)


def pad(input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Tensor:
    return ops.pad(input, pad, mode, value)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Without `num_classes`, the largest number decides, so the call then runs eagerly."""
    if num_classes == -1 and as_tensor(tensor, "one_hot").size == 0:
        raise bad_call(ValueError, "one_hot", "'num_classes' must be given for an empty tensor.")
    return ops.one_hot(tensor, int(ops.amax(tensor)) + 1 if num_classes == -1 else num_classes)


# Losses


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    return ops.binary_cross_entropy(input, target, weight, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    return ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    return divergence(input, target, reduction=reduction, log_target=bool(log_target))


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    return ops.nll_loss(input, target, weight, ignore_index, reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    return ops.smooth_l1_loss(input, target, beta, reduction)
