"""The classes of reductions. Unlike the functions, these never widen integers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mycena.common.dispatch import as_tensor, composite
from mycena.ir import dtypes
from mycena.ops import conversion, core, reductions
from mycena.ops.classes.base import Primitive
from mycena.ops.parsing import axes_of, integers
from mycena.ops.promotion import widening
from mycena.ops.reductions import Axis

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "ArgMaxWithValue", "ArgMinWithValue", "Argmax", "Argmin", "L2Normalize", "ReduceAll", "ReduceAny",
    "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
]  # fmt: skip


class _Reduction(Primitive):
    def __init__(self, keep_dims: bool = False) -> None:
        self._configure(keep_dims=keep_dims)


class ReduceSum(Primitive):
    """With `skip_mode`, an empty `axis` means no axis instead of all."""

    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        self._configure(keep_dims=keep_dims, skip_mode=skip_mode)

    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        if self.skip_mode and axis is not None and not integers(axis, self.name, "axis"):
            return core.copy(x)
        return reductions.sum(x, axis, self.keep_dims, dtype=as_tensor(x, self.name).dtype)


class ReduceProd(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.prod(x, axis, self.keep_dims, as_tensor(x, self.name).dtype)


class ReduceMean(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.mean(x, axis, self.keep_dims)


class ReduceMax(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.amax(x, axis, self.keep_dims)


class ReduceMin(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.amin(x, axis, self.keep_dims)


class ReduceAll(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.all(x, axis, self.keep_dims)


class ReduceAny(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.any(x, axis, self.keep_dims)


class Argmax(Primitive):
    def __init__(self, axis: int = -1, output_type: dtypes.DType = dtypes.int32) -> None:
        self._configure(axis=axis, output_type=output_type)

    def __call__(self, input_x: Tensor) -> Tensor:
        return conversion.cast(reductions.argmax(input_x, self.axis), self.output_type)


class Argmin(Primitive):
    def __init__(self, axis: int = -1, output_type: dtypes.DType = dtypes.int32) -> None:
        self._configure(axis=axis, output_type=output_type)

    def __call__(self, x: Tensor) -> Tensor:
        return conversion.cast(reductions.argmin(x, self.axis), self.output_type)


class ArgMaxWithValue(Primitive):
    """Gives the indices first, and then the values."""

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self._configure(axis=axis, keep_dims=keep_dims)

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return reductions.max(input, self.axis, self.keep_dims)[::-1]


class ArgMinWithValue(Primitive):
    """Gives the indices first, and then the values."""

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self._configure(axis=axis, keep_dims=keep_dims)

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return reductions.min(input, self.axis, self.keep_dims)[::-1]


class L2Normalize(Primitive):
    """Divides by the length along `axis`, whose square is taken to be at least `epsilon`."""

    def __init__(self, axis: Axis = 0, epsilon: float = 1e-4) -> None:
        self._configure(axis=axis, epsilon=epsilon)

    def __call__(self, x: Tensor) -> Tensor:
        return _l2_normalize(
            x, self.epsilon, axes=axes_of(self.axis, as_tensor(x, self.name).ndim, self.name)
        )


@composite
@widening
def _l2_normalize(x: Tensor, epsilon: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    return x / core.sqrt(core.maximum(core.total(x * x, axes), epsilon))
