"""A tensor's description, and the same values under another dtype or identity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mycena.common import modes
from mycena.common.data import Handle
from mycena.common.dispatch import as_tensor
from mycena.common.trees import map_leaves
from mycena.ir.dtypes import DType, float32, int32
from mycena.ops import core
from mycena.ops.parsing import dtype_of

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "cast", "depend", "dtype", "identity", "is_tensor", "numel", "print_", "rank", "scalar_to_tensor",
    "shape", "size", "stop_gradient", "tuple_to_array",
]  # fmt: skip

Tree = TypeVar("Tree")


def shape(input_x: Tensor) -> tuple[int, ...]:
    return as_tensor(input_x, "shape").shape


def dtype(input_x: Tensor) -> DType:
    return as_tensor(input_x, "dtype").dtype


def rank(input_x: Tensor) -> int:
    """The number of axes."""
    return as_tensor(input_x, "rank").ndim


def size(input_x: Tensor) -> int:
    """The number of elements."""
    return as_tensor(input_x, "size").size


def numel(input: Tensor) -> int:
    """The number of elements."""
    return as_tensor(input, "numel").size


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Handle)


def cast(input: Tensor | float, dtype: DType) -> Tensor:
    """A tensor or number as a tensor of `dtype`. A tensor that has that dtype is returned, not copied."""
    dtype = dtype_of(dtype, "cast")
    if isinstance(input, Handle) and input.dtype is dtype:
        return input
    return core.cast(input, dtype=dtype)


def scalar_to_tensor(input_x: float, dtype: DType = float32) -> Tensor:
    return cast(input_x, dtype)


def tuple_to_array(input_x: Sequence[float]) -> Tensor:
    """A vector of int32, or of float32 if there is a float among the numbers."""
    floats = any(isinstance(number, float) for number in input_x)
    return core.copy(np.array(input_x, (float32 if floats else int32).numpy))


def identity(x: Tree) -> Tree:
    """A view of each tensor in `x`."""
    return map_leaves(lambda leaf: core.alias(leaf) if isinstance(leaf, Handle) else leaf, x)


def stop_gradient(value: Tree) -> Tree:
    """A view of each tensor in `value`, through which no gradient flows."""
    return map_leaves(lambda leaf: core.stop_gradient(leaf) if isinstance(leaf, Handle) else leaf, value)


def depend(value: Tree, expr: Any) -> Tree:
    """`value`, once `expr` has been computed. Effects always keep program order, so nothing need be done."""
    if hasattr(type(value), "_follow"):  # An overflow status, which looks at what it depends on.
        value._follow(expr)  # type: ignore[attr-defined]
    return value


def print_(*input_x: Any) -> None:
    """Print each argument on a line of its own. Compiled code does so each time that it runs."""
    modes.call_user(print, *input_x, sep="\n")
