"""Normalisation layers. Under `to_float` their parameters and statistics keep their own precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mycena import ops
from mycena.common.dispatch import as_tensor
from mycena.common.initializer import initializer
from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import DType, float32
from mycena.nn.arguments import flag, integer, number, refusal, signed
from mycena.nn.cell import Cell
from mycena.nn.layer.spatial import checked_format
from mycena.ops.normalization import normalize_trailing

__all__ = ["BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm"]


class _BatchNorm(Cell):
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.num_features = integer(self, "num_features", num_features)
        self.eps = number(self, "eps", eps)
        # As in MindSpore, the attribute is the weight of the new statistic and the argument that of the old.
        self.momentum = 1 - number(self, "momentum", momentum, "[0, 1]")
        if use_batch_statistics is not None:
            flag(self, "use_batch_statistics", use_batch_statistics)
        self.use_batch_statistics = use_batch_statistics
        self.format = checked_format(self, data_format)
        self.moving_mean = Parameter(initializer(moving_mean_init, num_features, dtype), "mean", False)
        self.moving_variance = Parameter(initializer(moving_var_init, num_features, dtype), "variance", False)
        self.gamma = Parameter(
            initializer(gamma_init, num_features, dtype), "gamma", flag(self, "affine", affine)
        )
        self.beta = Parameter(initializer(beta_init, num_features, dtype), "beta", affine)

    def construct(self, x: Tensor) -> Tensor:
        if as_tensor(x, self.cls_name).ndim not in self._ranks:
            wanted = " or ".join(map(str, self._ranks))
            raise refusal(self, f"the input must have {wanted} axes, but has shape {x.shape}.")
        training = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        return ops.batch_norm(
            x,
            self.moving_mean,
            self.moving_variance,
            self.gamma,
            self.beta,
            training,
            self.momentum,
            self.eps,
        )

    def extend_repr(self) -> str:
        return f"{self._describe('num_features', 'eps')}, momentum={1 - self.momentum:g}"


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, channels, height, width), then scales by `gamma` and adds `beta`.

    Training uses the batch's statistics and moves the running ones, of which `momentum` is the part kept.
    Evaluation uses the running ones. `use_batch_statistics` chooses either, whatever the mode. Without
    `affine`, `gamma` and `beta` are still applied but are not trained.
    """

    _ranks = (4,)


class BatchNorm1d(_BatchNorm):
    """As `BatchNorm2d`, for (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class LayerNorm(Cell):
    """Normalises over the axes from `begin_norm_axis` on, then scales by `gamma` and adds `beta`.

    `normalized_shape` is the shape of those two, and that of the input from `begin_params_axis` on.
    """

    def __init__(
        self,
        normalized_shape: Sequence[int],
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        extents = normalized_shape if isinstance(normalized_shape, tuple | list) else [normalized_shape]
        self.normalized_shape = tuple(integer(self, "normalized_shape", extent) for extent in extents)
        self.begin_norm_axis = signed(self, "begin_norm_axis", begin_norm_axis)
        self.begin_params_axis = signed(self, "begin_params_axis", begin_params_axis)
        self.epsilon = number(self, "epsilon", epsilon)
        self.gamma = Parameter(initializer(gamma_init, self.normalized_shape, dtype), "gamma")
        self.beta = Parameter(initializer(beta_init, self.normalized_shape, dtype), "beta")

    def construct(self, input_x: Tensor) -> Tensor:
        if as_tensor(input_x, self.cls_name).shape[self.begin_params_axis :] != self.gamma.shape:
            raise refusal(
                self,
                f"from 'begin_params_axis' ({self.begin_params_axis}) on, the input must have the shape "
                f"{self.gamma.shape}, but its shape is {input_x.shape}.",
            )
        return normalize_trailing(input_x, self.gamma, self.beta, self.begin_norm_axis, self.epsilon)

    def extend_repr(self) -> str:
        return self._describe("normalized_shape", "begin_norm_axis", "begin_params_axis", "epsilon")


class GroupNorm(Cell):
    """Normalises each sample over each of `num_groups` sets of channels, then scales and shifts."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.num_groups = integer(self, "num_groups", num_groups)
        self.num_channels = integer(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise refusal(self, f"{num_channels} channels cannot be divided into {num_groups} groups.")
        self.eps = number(self, "eps", eps)
        self.affine = flag(self, "affine", affine)
        self.gamma = Parameter(initializer(gamma_init, num_channels, dtype), "gamma", affine)
        self.beta = Parameter(initializer(beta_init, num_channels, dtype), "beta", affine)

    def construct(self, x: Tensor) -> Tensor:
        return ops.group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)

    def extend_repr(self) -> str:
        return self._describe("num_groups", "num_channels", "eps")
