"""Learning rates that depend on the step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from mycena.common.dispatch import composite
from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.nn.arguments import number, refusal
from mycena.nn.cell import Cell
from mycena.ops import core

__all__ = ["LearningRateSchedule"]


class LearningRateSchedule(Cell):
    """The base of schedules. `construct(global_step)` gives the rate for a step, counted from zero."""


class ConstantRate(LearningRateSchedule):
    """A fixed rate, for a group of parameters beside others that have a schedule."""

    def __init__(self, learning_rate: Parameter) -> None:
        super().__init__()
        self.learning_rate = learning_rate

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate


@composite
def _listed_rate(rates: Tensor, step: Tensor) -> Tensor:
    operator = "learning_rate, a list with one rate for each step"
    position = core.check_index(
        core.reshape(step, (1,)), limit=rates.shape[0], negative=False, operator=operator
    )
    return core.reshape(core.gather(rates, position, axes=(0,)), ())


class ListedRates(ConstantRate):
    """One rate for each step. A step beyond the last raises IndexError."""

    def construct(self, global_step: Tensor) -> Tensor:
        return _listed_rate(self.learning_rate, global_step)


def as_rate(optimizer: Cell, rate: Any, name: str) -> Parameter | Cell:
    """A number as a parameter called `name`, and a list or a schedule as a cell."""
    if isinstance(rate, Cell):
        return rate
    if isinstance(rate, Tensor | np.ndarray):
        rate = (rate.asnumpy() if isinstance(rate, Tensor) else rate).tolist()
    if not isinstance(rate, Iterable) or isinstance(rate, str):
        return Parameter(np.array(number(optimizer, "learning_rate", rate), np.float32), name)
    rates = [
        number(optimizer, "learning_rate", float(each) if isinstance(each, Tensor) else each) for each in rate
    ]
    if not rates:
        raise refusal(optimizer, "'learning_rate' is an empty list.")
    return ListedRates(Parameter(np.array(rates, np.float32), name))
