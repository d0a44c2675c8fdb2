"""The classes that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mycena.ops import elementwise, random
from mycena.ops.classes.base import Primitive

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["Dropout", "StandardNormal", "UniformReal"]


def _joint_seed(first: int, second: int) -> int | None:
    """One stream for each pair of seeds. Two zeros select the default stream."""
    return (first * 0x9E3779B1 + second) % 2**32 if first or second else None


class StandardNormal(Primitive):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self._configure(seed=seed, seed2=seed2)

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return random.randn(shape, seed=_joint_seed(self.seed, self.seed2))


class UniformReal(Primitive):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self._configure(seed=seed, seed2=seed2)

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return random.rand(shape, seed=_joint_seed(self.seed, self.seed2))


class Dropout(Primitive):
    """Gives the result, and a mask that is one where an element was kept."""

    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        self._configure(keep_prob=keep_prob, Seed0=Seed0, Seed1=Seed1)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not 0 < self.keep_prob <= 1:
            raise self._refusal(f"'keep_prob' must be above 0 and at most 1, but got {self.keep_prob}.")
        mask = random.bernoulli(x, self.keep_prob, _joint_seed(self.Seed0, self.Seed1))
        return elementwise.where(mask != 0, x / self.keep_prob, 0), mask
