"""Finding infinities and NaN, as loss scaling must.

Ascend keeps an overflow flag in hardware, which programs read after ordering the read behind the gradients
with `depend`. A CPU has no such flag, so here a status looks at the tensors that it was made to depend on.
"""

from __future__ import annotations

import functools
from typing import Any

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.common.trees import leaves
from mycena.ir.dtypes import bool_, float32
from mycena.ops import core, elementwise, reductions
from mycena.ops.classes.base import Primitive
from mycena.ops.mutation import overwrite

__all__ = ["FloatStatus", "NPUAllocFloatStatus", "NPUClearFloatStatus", "NPUGetFloatStatus"]

_STATUS_SHAPE = (8,)


@composite
def _also_finite(so_far: Tensor, x: Tensor) -> Tensor:
    return so_far & reductions.all(elementwise.isfinite(x))


def all_finite(inputs: Any) -> Tensor:
    """A Bool scalar: whether no tensor among `inputs` holds an infinity or NaN."""
    # A sparse gradient has numbers among its leaves.
    tensors = (as_tensor(each, "all_finite") for each in leaves(inputs) if not isinstance(each, int))
    return functools.reduce(_also_finite, tensors, core.full(value=True, dtype=bool_, shape=()))


class FloatStatus(Primitive):
    """One float32: 1 if the tensor holds an infinity or NaN, and otherwise 0."""

    def __call__(self, x: Tensor) -> Tensor:
        return core.reshape(core.converted(~all_finite(x), float32), (1,))


class _Status(Tensor):
    watched: tuple[Tensor, ...] = ()

    def _follow(self, dependency: Any) -> None:
        self.watched += tuple(each for each in leaves(dependency) if isinstance(each, Tensor))


def _status(operator: Primitive, x: Any) -> _Status:
    if not isinstance(x, _Status):
        raise bad_call(TypeError, operator.name, "the input must come from NPUAllocFloatStatus.")
    return x


def _zeros() -> Tensor:
    return core.full(value=0, dtype=float32, shape=_STATUS_SHAPE)


class NPUAllocFloatStatus(Primitive):
    """A new status, of eight zeros."""

    def __call__(self) -> Tensor:
        return _Status(_zeros())


class NPUClearFloatStatus(Primitive):
    """Makes a status zero, and has it forget what it depended on."""

    def __call__(self, x: Tensor) -> Tensor:
        _status(self, x).watched = ()
        overwrite(x, 0, self.name)
        return _zeros()


class NPUGetFloatStatus(Primitive):
    """Stores 1 in a status if anything that it was made to `depend` on is not finite, and otherwise 0."""

    def __call__(self, x: Tensor) -> Tensor:
        watched = _status(self, x).watched
        if not watched:
            message = (
                "a CPU has no overflow flag. Write `status = ops.depend(status, gradients)` before this."
            )
            raise bad_call(RuntimeError, self.name, message)
        overwrite(x, ~all_finite(watched), self.name)
        return _zeros()
