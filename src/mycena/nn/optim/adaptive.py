"""Optimisers that scale each element's step by the size of its past gradients.

Each spends one root and one division on an element. `Optimizer` describes the arguments that they share.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from mycena.common.dispatch import composite
from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float32
from mycena.nn.arguments import flag, number
from mycena.nn.optim.base import Optimizer, scalar, update_rule
from mycena.ops import core

__all__ = ["Adagrad", "Adam", "AdamWeightDecay", "RMSProp"]


def _averaged(old: Tensor, new: Tensor, kept: Tensor) -> Tensor:
    return old * kept + new * (1 - kept)


@update_rule
def _apply_adam(
    weight: Tensor,
    gradient: Tensor,
    rate: Tensor,
    mean: Tensor,
    square: Tensor,
    *rest: Tensor,
    nesterov: bool,
) -> tuple[Tensor, ...]:
    *peaks, beta1, beta2, epsilon = rest
    mean, square = _averaged(mean, gradient, beta1), _averaged(square, gradient * gradient, beta2)
    peaks = [core.maximum(peak, square) for peak in peaks]
    direction = _averaged(mean, gradient, beta1) if nesterov else mean
    return (
        weight - rate * direction / (core.sqrt(peaks[0] if peaks else square) + epsilon),
        mean,
        square,
        *peaks,
    )


@composite
def _bias_correction(power1: Tensor, power2: Tensor, beta1: Tensor, beta2: Tensor) -> tuple[Tensor, ...]:
    power1, power2 = power1 * beta1, power2 * beta2
    return power1, power2, core.sqrt(1 - power2) / (1 - power1)


class _Adam(Optimizer):
    def _set_constants(self, beta1: float, beta2: float, eps: float) -> None:
        # Rounded as their powers are, or the first steps' corrections would be off by 1e-5.
        self.beta1 = float32.round(number(self, "beta1", beta1, "[0, 1)"))
        self.beta2 = float32.round(number(self, "beta2", beta2, "[0, 1)"))
        self.eps = number(self, "eps", eps, "(0, inf)")


class Adam(_Adam):
    """Adam (Kingma and Ba, 2015), with weight decay added to the gradient.

    The bias correction scales the rate, so `eps` is added to the root of the uncorrected second moment.
    `use_amsgrad` divides by the largest second moment so far. `use_locking`, `use_lazy` and `use_offload`
    change nothing for dense gradients on one device.
    """

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
        *,
        use_lazy: bool = False,
        use_offload: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._set_constants(beta1, beta2, eps)
        self.use_nesterov = flag(self, "use_nesterov", use_nesterov)
        self.use_amsgrad = flag(self, "use_amsgrad", use_amsgrad)
        self.beta1_power = Parameter(scalar(1), "beta1_power")
        self.beta2_power = Parameter(scalar(1), "beta2_power")
        self.moment1 = self.parameters.clone("moment1", "zeros")
        self.moment2 = self.parameters.clone("moment2", "zeros")
        if use_amsgrad:
            self.vhat = self.parameters.clone("vhat", "zeros")

    def construct(self, gradients: Sequence[Tensor]) -> tuple[bool, ...]:
        power1, power2, correction = _bias_correction(
            self.beta1_power, self.beta2_power, self.beta1, self.beta2
        )
        result = self._step(
            _apply_adam,
            gradients,
            [self.moment1, self.moment2, *([self.vhat] if self.use_amsgrad else [])],
            self.beta1,
            self.beta2,
            self.eps,
            rates=self._rates(lambda rate: rate * correction),
            nesterov=self.use_nesterov,
        )
        self.beta1_power.set_data(power1)
        self.beta2_power.set_data(power2)
        return result


class AdamWeightDecay(_Adam):
    """Adam without bias correction, whose decay shrinks the weight directly by `rate * weight_decay`."""

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._set_constants(beta1, beta2, eps)
        self.moments1 = self.parameters.clone("adam_m", "zeros")
        self.moments2 = self.parameters.clone("adam_v", "zeros")

    def construct(self, gradients: Sequence[Tensor]) -> tuple[bool, ...]:
        state, scalars = (self.moments1, self.moments2), (self.beta1, self.beta2, self.eps)
        return self._step(_apply_adam, gradients, state, *scalars, decoupled=True, nesterov=False)


@update_rule
def _apply_rms_prop(
    weight: Tensor, gradient: Tensor, rate: Tensor, square: Tensor, velocity: Tensor, *rest: Tensor
) -> tuple[Tensor, ...]:
    *means, decay, momentum, epsilon = rest
    square = spread = _averaged(square, gradient * gradient, decay)
    means = [_averaged(mean, gradient, decay) for mean in means]
    if means:
        # Rounding can take the variance of a steady gradient below zero.
        spread = core.maximum(square - means[0] * means[0], core.like(square, 0))
    velocity = velocity * momentum + rate * gradient / core.sqrt(spread + epsilon)
    return weight - velocity, square, velocity, *means


class RMSProp(Optimizer):
    """Divides by `sqrt(mean_square + epsilon)`, where the running mean square starts at one.

    `decay` is the part of that mean which each step keeps, and `centered` uses the variance in its place.
    """

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 0.1,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.decay = number(self, "decay", decay, "[0, 1]")
        self.momentum = number(self, "momentum", momentum)
        self.epsilon = number(self, "epsilon", epsilon, "(0, inf)")
        self.centered = flag(self, "centered", centered)
        if centered:
            self.mg = self.parameters.clone("mean_grad", "zeros")
        self.ms = self.parameters.clone("mean_square", "ones")
        self.moment = self.parameters.clone("moment", "zeros")

    def construct(self, gradients: Sequence[Tensor]) -> tuple[bool, ...]:
        state = self.ms, self.moment, *([self.mg] if self.centered else [])
        return self._step(_apply_rms_prop, gradients, state, self.decay, self.momentum, self.epsilon)


@update_rule
def _apply_adagrad(
    weight: Tensor, gradient: Tensor, rate: Tensor, total: Tensor, *, accumulate: bool
) -> tuple[Tensor, ...]:
    total = total + gradient * gradient if accumulate else total
    # An element that has had no gradient yet stays where it is, where 0 / 0 would make it NaN.
    return weight - core.masked(rate * gradient / core.sqrt(total), total != 0), total


class Adagrad(Optimizer):
    """Divides by the root of the sum of squared gradients, which starts at `accum`.

    Without `update_slots` the sum stays as it is.
    """

    def __init__(
        self,
        params: Iterable[Any],
        accum: float = 0.1,
        learning_rate: Any = 0.001,
        update_slots: bool = True,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.update_slots = flag(self, "update_slots", update_slots)
        self.accum = self.parameters.clone("accum", number(self, "accum", accum))

    def construct(self, grads: Sequence[Tensor]) -> tuple[bool, ...]:
        return self._step(_apply_adagrad, grads, [self.accum], accumulate=self.update_slots)
