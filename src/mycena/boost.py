"""Gradient accumulation, from MindSpore's `boost`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mycena import aliases
from mycena.common import modes
from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.nn.arguments import integer
from mycena.nn.cell import Cell
from mycena.nn.optim.base import Optimizer
from mycena.ops.combinators import HyperMap

__all__ = ["GradientAccumulation", "gradient_accumulation_op", "gradient_clear_op"]


def gradient_accumulation_op(accumulation_step: int, cumulative_grad: Parameter, grad: Tensor) -> Tensor:
    """Add one step's share of the mean gradient."""
    return cumulative_grad.set_data(grad / accumulation_step + cumulative_grad)


def gradient_clear_op(cumulative_grad: Parameter) -> Tensor:
    return cumulative_grad.set_data(0)


class GradientAccumulation(Cell):
    """Called with a loss and gradients, it steps on the mean of every `max_accumulation_step` of them."""

    hyper_map = HyperMap()

    def __init__(self, max_accumulation_step: int, optimizer: Optimizer) -> None:
        super().__init__(auto_prefix=False)
        self._max_accumulation_step = integer(self, "max_accumulation_step", max_accumulation_step)
        self.optimizer = optimizer
        self.weights = optimizer.parameters
        self._grad_accumulation = self.weights.clone("grad_accumulation", "zeros")
        self._accumulation_step = Parameter(np.int32(0), "accumulation_step")

    @modes.rewritable
    def construct(self, loss: Any, grads: Sequence[Tensor]) -> Any:
        for total, gradient in zip(self._grad_accumulation, grads, strict=True):
            gradient_accumulation_op(self._max_accumulation_step, total, gradient)
        self._accumulation_step.set_data((self._accumulation_step + 1) % self._max_accumulation_step)
        if self._accumulation_step == 0:
            self.optimizer(self._grad_accumulation)
            self.hyper_map(gradient_clear_op, self._grad_accumulation)
        return loss


aliases.install()
