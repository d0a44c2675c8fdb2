"""A tensor's description, and the same values under another dtype or identity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mycena.common import devices, modes
from mycena.common.data import Handle
from mycena.common.dispatch import as_tensor
from mycena.common.trees import map_leaves
from mycena.ir.dtypes import DType, bool_, float32, int32
from mycena.ops import core
from mycena.ops.parsing import dtype_of

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "cast", "deepcopy", "depend", "dtype", "identity", "is_complex", "is_floating_point", "is_tensor",
    "move_to", "numel", "print_", "rank", "scalar_cast", "scalar_to_array", "scalar_to_tensor", "shape",
    "size", "stop_gradient", "tuple_to_array", "type_as",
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
    if isinstance(input, Handle) and input.dtype.is_complex and not dtype.is_complex and dtype is not bool_:
        return core.converted(core.real(input), dtype)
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


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """`cast` to the dtype of `other`."""
    return cast(input, as_tensor(other, "type_as").dtype)


def deepcopy(input_x: Tensor) -> Tensor:
    """The same elements in memory of their own."""
    return core.copy(as_tensor(input_x, "deepcopy"))


def move_to(input: Tensor, to: str = "CPU", blocking: bool = True) -> Tensor:
    """A copy on "CPU", "GPU" or such as "GPU:1". `blocking` is a hint: reading a value always waits."""
    return devices.moved(as_tensor(input, "move_to"), devices.named(to, "move_to", "to"))


def is_floating_point(input: Tensor) -> bool:
    return as_tensor(input, "is_floating_point").dtype.is_float


def is_complex(input: Tensor) -> bool:
    return as_tensor(input, "is_complex").dtype.is_complex


def scalar_to_array(input_x: float) -> Tensor:
    """A number as a scalar of int32 or float32."""
    return cast(input_x, float32 if isinstance(input_x, float) else int32)


def scalar_cast(input_x: Any, input_y: DType) -> Any:
    """The only element of a tensor, or a number, as the Python number that the dtype `input_y` would hold."""
    number = input_x.item() if isinstance(input_x, Handle) else input_x  # type: ignore[attr-defined]
    return dtype_of(input_y, "scalar_cast").round(number)
