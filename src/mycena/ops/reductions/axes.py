"""The arguments that reductions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.ir.dtypes import DType
from mycena.ir.extents import Extent, product
from mycena.ops import core
from mycena.ops.parsing import axes_of, dtype_of

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor


Axis = int | Sequence[int] | None
Axes = tuple[int, ...]


def over(name: str, x: Tensor, axis: Any, keep: Any) -> dict[str, Any]:
    """A reduction's checked attributes: its `axes`, in order, and whether to `keep` them with extent one."""
    rank = as_tensor(x, name).ndim
    if type(keep) is not bool:
        raise bad_call(TypeError, name, f"the flag that keeps axes must be a bool, but got {keep!r}.")
    if type(axis) is int and -rank <= axis < rank:
        return {"axes": (axis % rank,), "keep": keep}
    axes = () if axis is None else axes_of(axis, rank or 1, name)  # A scalar accepts axis 0 and -1.
    return {"axes": tuple(sorted(axes) if axes and rank else range(rank)), "keep": keep}


def shaped(reduced: Tensor, axes: Axes, keep: bool) -> Tensor:
    if keep:
        return reduced
    return core.reshape(
        reduced, tuple(extent for axis, extent in enumerate(reduced.shape) if axis not in axes)
    )


def count_over(x: Tensor, axes: Axes) -> Extent:
    return product(x.shape[axis] for axis in axes)


def optional_dtype(dtype: Any, name: str) -> DType | None:
    return None if dtype is None else dtype_of(dtype, name)


def either(name: str, spellings: dict[str, Any], default: Any = None) -> Any:
    """The value of an argument that has several names, of which one at most may be used."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise bad_call(TypeError, name, f"{' and '.join(map(repr, spellings))} mean the same; give only one.")
    return given[0] if given else default


def method_axes(name: str, axis: Axis, dim: Axis, **keep: bool | None) -> tuple[Any, bool]:
    """Methods take both NumPy's names and PyTorch's."""
    return either(name, {"axis": axis, "dim": dim}), either(name, keep, False)
