"""Learning-rate schedules: as cells that compute a step's rate, and as lists with a rate for every step."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float32
from mycena.nn.arguments import flag, integer, number
from mycena.nn.optim.rates import LearningRateSchedule
from mycena.ops import core

__all__ = [
    "CosineDecayLR", "ExponentialDecayLR", "InverseDecayLR", "NaturalExpDecayLR", "PolynomialDecayLR",
    "WarmUpLR", "cosine_decay_lr", "exponential_decay_lr", "inverse_decay_lr", "natural_exp_decay_lr",
    "piecewise_constant_lr", "polynomial_decay_lr", "warmup_lr",
]  # fmt: skip


class _Schedule(LearningRateSchedule):
    def construct(self, global_step: Tensor | int) -> Tensor:
        return self._rate(core.cast(global_step, dtype=float32))

    def _rate(self, step: Tensor) -> Tensor:
        raise NotImplementedError


class _Decay(_Schedule):
    def __init__(
        self, learning_rate: float, decay_rate: float, decay_steps: int, is_stair: bool = False
    ) -> None:
        super().__init__()
        self.learning_rate = number(self, "learning_rate", learning_rate, "(0, inf)")
        self.decay_rate = number(self, "decay_rate", decay_rate, "(0, inf)")
        self.decay_steps = integer(self, "decay_steps", decay_steps)
        self.is_stair = flag(self, "is_stair", is_stair)

    def _periods(self, step: Tensor) -> Tensor:
        return step // self.decay_steps if self.is_stair else step / self.decay_steps


class ExponentialDecayLR(_Decay):
    """`learning_rate * decay_rate ** p`, where `p` is `step / decay_steps`, rounded down if `is_stair`."""

    def _rate(self, step: Tensor) -> Tensor:
        return self.learning_rate * self.decay_rate ** self._periods(step)


class NaturalExpDecayLR(_Decay):
    """`learning_rate * exp(-decay_rate * step)`. With `is_stair` it changes only every `decay_steps`."""

    def _rate(self, step: Tensor) -> Tensor:
        passed = self._periods(step) * self.decay_steps if self.is_stair else step
        return self.learning_rate * core.exp(-self.decay_rate * passed)


class InverseDecayLR(_Decay):
    """`learning_rate / (1 + decay_rate * p)`, with `p` as in `ExponentialDecayLR`."""

    def _rate(self, step: Tensor) -> Tensor:
        return self.learning_rate / (1 + self.decay_rate * self._periods(step))


class CosineDecayLR(_Schedule):
    """Half a cosine wave from `max_lr` down to `min_lr`, where it stays."""

    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        super().__init__()
        self.min_lr = number(self, "min_lr", min_lr)
        self.max_lr = number(self, "max_lr", max_lr, f"[{self.min_lr}, inf)")
        self.decay_steps = integer(self, "decay_steps", decay_steps)

    def _rate(self, step: Tensor) -> Tensor:
        wave = core.cos(step.minimum(self.decay_steps) * (math.pi / self.decay_steps))
        return self.min_lr + 0.5 * (self.max_lr - self.min_lr) * (1 + wave)


class PolynomialDecayLR(_Schedule):
    """From `learning_rate` to `end_learning_rate` as `(1 - step / decay_steps) ** power`.

    With `update_decay_steps`, the span grows by `decay_steps` whenever it has been passed.
    """

    def __init__(
        self,
        learning_rate: float,
        end_learning_rate: float,
        decay_steps: int,
        power: float,
        update_decay_steps: bool = False,
    ) -> None:
        super().__init__()
        self.learning_rate = number(self, "learning_rate", learning_rate, "(0, inf)")
        self.end_learning_rate = number(self, "end_learning_rate", end_learning_rate)
        self.decay_steps = integer(self, "decay_steps", decay_steps)
        self.power = number(self, "power", power, "(0, inf)")
        self.update_decay_steps = flag(self, "update_decay_steps", update_decay_steps)

    def _rate(self, step: Tensor) -> Tensor:
        span = self.decay_steps * (
            (-(-step // self.decay_steps)).maximum(1) if self.update_decay_steps else 1
        )
        left = (span - step).maximum(0) / span
        return (self.learning_rate - self.end_learning_rate) * left**self.power + self.end_learning_rate


class WarmUpLR(_Schedule):
    """A straight line from zero up to `learning_rate`, where it stays."""

    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        super().__init__()
        self.learning_rate = number(self, "learning_rate", learning_rate)
        self.warmup_steps = integer(self, "warmup_steps", warmup_steps)

    def _rate(self, step: Tensor) -> Tensor:
        return self.learning_rate * (step.minimum(self.warmup_steps) / self.warmup_steps)


def _by_epoch(
    function: Callable[..., object],
    rate: Callable[[int], float],
    total: int,
    length: int,
    span: int,
    *settings: float,
) -> list[float]:
    """A rate for each of `total` steps, which is the same throughout an epoch of `length` steps."""
    if not all(isinstance(each, int) and each > 0 for each in (total, length, span)):
        message = f"the numbers of steps and epochs must be positive ints, but got {(total, length, span)}."
        raise bad_call(ValueError, function.__name__, message)
    if not all(0 <= each < math.inf for each in settings):
        raise bad_call(ValueError, function.__name__, f"each of {settings} must be finite and not negative.")
    return [rate(step // length) for step in range(total)]


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """Each rate until the step that is its milestone."""
    lengths = [end - start for start, end in pairwise([0, *milestone])]
    if len(lengths) != len(learning_rates) or any(length < 0 for length in lengths):
        message = f"'milestone' must increase and have one step for each rate, but got {milestone}."
        raise bad_call(ValueError, "piecewise_constant_lr", message)
    return [rate for rate, length in zip(learning_rates, lengths) for _ in range(length)]


def exponential_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """`ExponentialDecayLR` by epochs."""

    def rate(epoch: int) -> float:
        return learning_rate * decay_rate ** (epoch // decay_epoch if is_stair else epoch / decay_epoch)

    return _by_epoch(
        exponential_decay_lr, rate, total_step, step_per_epoch, decay_epoch, learning_rate, decay_rate
    )


def natural_exp_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """`NaturalExpDecayLR` by epochs."""

    def rate(epoch: int) -> float:
        return learning_rate * math.exp(-decay_rate * (epoch - epoch % decay_epoch * is_stair))

    return _by_epoch(
        natural_exp_decay_lr, rate, total_step, step_per_epoch, decay_epoch, learning_rate, decay_rate
    )


def inverse_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """`InverseDecayLR` by epochs."""

    def rate(epoch: int) -> float:
        return learning_rate / (1 + decay_rate * (epoch // decay_epoch if is_stair else epoch / decay_epoch))

    return _by_epoch(
        inverse_decay_lr, rate, total_step, step_per_epoch, decay_epoch, learning_rate, decay_rate
    )


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    """`CosineDecayLR` by epochs."""

    def rate(epoch: int) -> float:
        return min_lr + 0.5 * (max_lr - min_lr) * (
            1 + math.cos(math.pi * min(epoch, decay_epoch) / decay_epoch)
        )

    if min_lr > max_lr:
        raise bad_call(ValueError, "cosine_decay_lr", f"'min_lr' {min_lr} exceeds 'max_lr' {max_lr}.")
    return _by_epoch(cosine_decay_lr, rate, total_step, step_per_epoch, decay_epoch, min_lr, max_lr)


def polynomial_decay_lr(
    learning_rate: float,
    end_learning_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    power: float,
    update_decay_epoch: bool = False,
) -> list[float]:
    """`PolynomialDecayLR` by epochs."""

    def rate(epoch: int) -> float:
        span = decay_epoch * (max(1, math.ceil(epoch / decay_epoch)) if update_decay_epoch else 1)
        return (learning_rate - end_learning_rate) * (
            1 - min(epoch, span) / span
        ) ** power + end_learning_rate

    settings = learning_rate, end_learning_rate, power
    return _by_epoch(polynomial_decay_lr, rate, total_step, step_per_epoch, decay_epoch, *settings)


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    """`WarmUpLR` by epochs."""

    def rate(epoch: int) -> float:
        return learning_rate * min(epoch, warmup_epoch) / warmup_epoch

    return _by_epoch(warmup_lr, rate, total_step, step_per_epoch, warmup_epoch, learning_rate)
