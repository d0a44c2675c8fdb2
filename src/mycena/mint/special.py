"""Special functions under PyTorch's names."""

from __future__ import annotations

from typing import Any

from mycena import ops
from mycena.common.dispatch import as_tensor
from mycena.common.tensor import Tensor
from mycena.ops import erfc, exp2, expm1, log1p, round, sinc

__all__ = ["erfc", "exp2", "expm1", "log1p", "log_softmax", "round", "sinc"]


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, by default along the last axis. The input is first made `dtype`."""
    x = as_tensor(input, "log_softmax")
    return ops.log_softmax(x if dtype is None else ops.cast(x, dtype), -1 if dim is None else dim)
