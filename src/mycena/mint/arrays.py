"""Shapes, indexing and arithmetic, where PyTorch's arguments or meanings differ from those in `ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mycena import ops
from mycena.common import overloads
from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ops import elementwise

__all__ = [
    "add", "allclose", "cat", "cdist", "chunk", "clone", "concat", "diag", "diff", "dot", "equal", "fix",
    "flatten", "gather", "index_add", "index_select", "item", "meshgrid", "narrow", "permute",
    "repeat_interleave", "scatter", "scatter_add", "select", "softmax", "split", "squeeze", "stack", "sub",
    "transpose", "triangular_solve", "vdot", "where",
]  # fmt: skip

add, sub, fix = elementwise.add_method, ops.subtract, ops.trunc
allclose, repeat_interleave, select = overloads.allclose, overloads.repeat_interleave, overloads.slice_at
gather, scatter, scatter_add = ops.gather_elements, overloads.scatter, overloads.add_along
index_add, transpose, triangular_solve = overloads.add_slices, ops.swapdims, overloads.triangular_solve


def clone(input: Tensor) -> Tensor:
    """The same values in memory of their own."""
    return Tensor.copy(as_tensor(input, "clone"))


def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    return as_tensor(input, "item").item()


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return ops.concat(tensors, dim)


concat = cat


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return ops.stack(tensors, dim)


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into pieces of one size, of which the last may be smaller, or of the sizes listed."""
    return ops.split(tensor, split_size_or_sections, dim)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` pieces of one size."""
    return ops.chunk(input, chunks, dim)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    return ops.narrow(input, dim, start, length)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a range of axes, by default all of them."""
    return ops.flatten(input, start_dim=start_dim, end_dim=end_dim)


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    return ops.squeeze(input, dim)


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.transpose(input, dims)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector along its own axis of a common grid. The default `indexing` is "ij"."""
    listed = len(tensors) == 1 and isinstance(tensors[0], tuple | list)
    return ops.meshgrid(*(tensors[0] if listed else tensors), indexing=indexing or "ij")


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.index_select(input, dim, index)


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on the given diagonal, or that diagonal of a matrix."""
    return overloads.diag(as_tensor(input, "diag"), diagonal)


def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """`input` where the condition holds and `other` elsewhere. Without them, the positions where it holds."""
    if input is None and other is None:
        return ops.nonzero(condition, as_tuple=True)
    return ops.where(condition, input, other)


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the elements are the same. `eq` compares element by element."""
    return as_tensor(input, "equal").shape == as_tensor(other, "equal").shape and bool(
        ops.all(input == other)
    )


def diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    return ops.diff(input, n, dim, prepend, append)


def softmax(input: Tensor, dim: int = -1, *, dtype: Any = None) -> Tensor:
    return ops.softmax(input, dim, dtype=dtype)


def dot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors."""
    if not as_tensor(input, "dot").ndim == as_tensor(other, "dot").ndim == 1:
        raise bad_call(ValueError, "dot", f"it takes two vectors, but got {input.shape} and {other.shape}.")
    return ops.matmul(input, other)


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the first vector conjugated."""
    return dot(ops.conj(input), other)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`. `compute_mode` is a hint, and is not needed."""
    return ops.cdist(x1, x2, p)
