"""Gradient descent with momentum. `Optimizer` describes the arguments that all optimisers share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.nn.arguments import flag, number, refusal
from mycena.nn.optim.base import Optimizer, scalar, update_rule
from mycena.ops import core

__all__ = ["Momentum", "SGD"]


@update_rule
def _apply_momentum(
    weight: Tensor, gradient: Tensor, rate: Tensor, velocity: Tensor, momentum: Tensor, *, nesterov: bool
) -> tuple[Tensor, ...]:
    velocity = velocity * momentum + gradient
    return weight - rate * (gradient + velocity * momentum if nesterov else velocity), velocity


class Momentum(Optimizer):
    """`v = momentum * v + gradient`, then a step along `v`, or with Nesterov `gradient + momentum * v`."""

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any,
        momentum: float,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.params = self.parameters
        self.momentum = Parameter(scalar(number(self, "momentum", momentum)), "momentum")
        self.use_nesterov = flag(self, "use_nesterov", use_nesterov)
        self.moments = self.parameters.clone("moments", "zeros")

    def construct(self, gradients: Sequence[Tensor]) -> tuple[bool, ...]:
        return self._step(
            _apply_momentum, gradients, [self.moments], self.momentum, nesterov=self.use_nesterov
        )


@update_rule
def _apply_sgd(
    weight: Tensor,
    gradient: Tensor,
    rate: Tensor,
    velocity: Tensor,
    fresh: Tensor,
    momentum: Tensor,
    undampened: Tensor,
    *,
    nesterov: bool,
) -> tuple[Tensor, ...]:
    moving = momentum > 0
    new = core.select(moving & (fresh <= 0), velocity * momentum + gradient * undampened, gradient)
    weight = weight - rate * (gradient + new * momentum if nesterov else new)
    return weight, core.select(moving, new, velocity), core.masked(fresh, ~moving)


class SGD(Optimizer):
    """As `Momentum`, by default with none. After the first step, `dampening` of each gradient is lost."""

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: Any = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.momentum = Parameter(scalar(number(self, "momentum", momentum)), "momentum")
        self.dampening = number(self, "dampening", dampening)
        self.nesterov = flag(self, "nesterov", nesterov)
        if nesterov and (dampening or not momentum):
            raise refusal(self, "'nesterov' needs a positive 'momentum' and no 'dampening'.")
        self.accum = self.parameters.clone("accum", "zeros")
        self.stat = self.parameters.clone("stat", "ones")

    def construct(self, gradients: Sequence[Tensor]) -> tuple[bool, ...]:
        state = self.accum, self.stat
        return self._step(
            _apply_sgd, gradients, state, self.momentum, 1 - self.dampening, nesterov=self.nesterov
        )
