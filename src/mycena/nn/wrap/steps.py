"""One step of training or evaluation, as a cell. None of these renames the network's parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mycena.autodiff.transforms import value_and_grad
from mycena.common import modes
from mycena.common.tensor import Tensor
from mycena.common.trees import map_leaves
from mycena.ir.dtypes import float32
from mycena.nn.arguments import flag, number, refusal
from mycena.nn.cell import Cell
from mycena.nn.optim.base import Optimizer
from mycena.ops import core

__all__ = ["TrainOneStepCell", "WithEvalCell", "WithLossCell"]


class WithLossCell(Cell):
    """`loss_fn(backbone(data), label)`."""

    def __init__(self, backbone: Cell, loss_fn: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = backbone
        self._loss_fn = loss_fn

    @property
    def backbone_network(self) -> Cell:
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return modes.call_user(self._loss_fn, modes.call_user(self._backbone, data), label)


class WithEvalCell(Cell):
    """Gives the loss, the network's output and the label. `add_cast_fp32` first makes those two float32."""

    def __init__(self, network: Cell, loss_fn: Callable[..., Any], add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network = network
        self._loss_fn = loss_fn
        self.add_cast_fp32 = flag(self, "add_cast_fp32", add_cast_fp32)

    def construct(self, data: Any, label: Any) -> tuple[Any, Any, Any]:
        outputs = modes.call_user(self._network, data)
        if self.add_cast_fp32:
            outputs, label = map_leaves(_single_precision, (outputs, label))
        return modes.call_user(self._loss_fn, outputs, label), outputs, label


def _single_precision(value: Any) -> Any:
    return core.converted(value, float32) if isinstance(value, Tensor) and value.dtype.is_float else value


class TrainOneStepCell(Cell):
    """Takes one step of `optimizer` down the gradient of what `network` returns, and returns that.

    It does not switch the network to training: call `set_train`.

    Args:
        network: Gives the loss. If there are several outputs or elements, their sum is minimised.
        optimizer: Its parameters are the ones that are trained.
        sens: What the loss is multiplied by for the gradient. Give the optimiser the same `loss_scale`.
        return_grad: Whether to return the gradients too, in a dict by parameter name.
    """

    def __init__(
        self, network: Cell, optimizer: Optimizer, sens: float | None = None, return_grad: bool = False
    ) -> None:
        super().__init__(auto_prefix=False)
        if not callable(network) or not hasattr(optimizer, "parameters"):
            found = f"{type(network).__name__} and {type(optimizer).__name__}"
            raise refusal(self, f"expected a network and an optimiser, but got {found}.", TypeError)
        self.network = network.set_grad() if isinstance(network, Cell) else network
        self.optimizer = optimizer
        self.weights = optimizer.parameters
        self.sens = 1.0 if sens is None else number(self, "sens", sens, "(-inf, inf)")
        self.return_grad = flag(self, "return_grad", return_grad)

    def grad_reducer(self, gradients: Any) -> Any:
        """Combines the gradients of all devices. There is one."""
        return gradients

    def _scaled_and_plain_loss(self, *inputs: Any) -> tuple[Any, Any]:
        loss = modes.call_user(self.network, *inputs)
        if self.sens == 1:
            return loss, loss
        return map_leaves(lambda leaf: leaf * self.sens if isinstance(leaf, Tensor) else leaf, loss), loss

    def construct(self, *inputs: Any) -> Any:
        differentiated = value_and_grad(self._scaled_and_plain_loss, None, self.weights, has_aux=True)
        (_, loss), gradients = differentiated(*inputs)
        gradients = modes.call_user(self.grad_reducer, gradients)
        modes.call_user(self.optimizer, gradients)
        if self.return_grad:
            return loss, {weight.name: gradient for weight, gradient in zip(self.weights, gradients)}
        return loss
