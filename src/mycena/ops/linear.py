"""Matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import widened
from mycena.ops import core
from mycena.ops.promotion import promoted
from mycena.primitives.base import common_dtype, require
from mycena.primitives.elementwise import broadcast_shapes

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["bias_add", "bidense", "bmm", "dense", "matmul", "mm"]


def widened_operands(*operands: Tensor) -> list[Tensor]:
    """Operands that must share a dtype, in the precision that their products are summed in."""
    dtype = common_dtype([operand._data.type for operand in operands])
    return [core.converted(operand, widened(dtype)) for operand in operands]


def contracted(left: Tensor, right: Tensor, batch: int = 0, depth: int = 1) -> Tensor:
    return core.contract(left, right, batch=batch, depth=depth)


@composite
def _matmul(left: Tensor, right: Tensor) -> Tensor:
    dtype, shapes = left.dtype, (left.shape, right.shape)
    require(left.ndim and right.ndim, "both operands need an axis, but their shapes are {} and {}.", *shapes)
    agree = left.shape[-1] == right.shape[-2 if right.ndim > 1 else 0]
    require(agree, "the inner extents of shapes {} and {} differ.", *shapes)
    left, right = widened_operands(left, right)
    if right.ndim > 1:
        right = core.transpose(right, order=(*range(right.ndim - 2), right.ndim - 1, right.ndim - 2))
    if right.ndim <= 2 or left.ndim == 1:
        # The leading axes are only more rows, or more columns, of one product.
        return core.converted(contracted(left, right), dtype)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (core.broadcast(side, shape=(*batch, *side.shape[-2:])) for side in (left, right))
    return core.converted(contracted(left, right, len(batch)), dtype)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and for broadcasting the leading axes."""
    return _matmul(as_tensor(input, "matmul"), as_tensor(other, "matmul"))


def check_ranks(name: str, wanted: str, valid: bool, *operands: Tensor) -> None:
    if not valid:
        shapes = " and ".join(str(operand.shape) for operand in operands)
        raise bad_call(
            ValueError, name, f"the operands must have {wanted} axes, but their shapes are {shapes}."
        )


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    check_ranks("mm", "two", as_tensor(input, "mm").ndim == as_tensor(mat2, "mm").ndim == 2, input, mat2)
    return _matmul(input, mat2)


def bmm(input_x: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    least = min(as_tensor(input_x, "bmm").ndim, as_tensor(mat2, "bmm").ndim)
    check_ranks("bmm", "two or more", least >= 2, input_x, mat2)
    return _matmul(input_x, mat2)


@composite
def _dense(x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    fits = x.ndim and weight.ndim in (1, 2) and x.shape[-1] == weight.shape[-1]
    require(fits, "an input of shape {} does not fit a weight of shape {}.", x.shape, weight.shape)
    for offset in bias:
        fits = offset.shape in ((), weight.shape[:-1])
        require(fits, "a bias of shape {} does not fit a weight of shape {}.", offset.shape, weight.shape)
    wide, weight, *offsets = widened_operands(x, weight, *bias)
    result = contracted(wide, weight)
    return core.converted(result + offsets[0] if offsets else result, x.dtype)


def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape (outputs, inputs)."""
    operands = (input, weight) if bias is None else (input, weight, bias)
    return _dense(*(as_tensor(operand, "dense") for operand in operands))


@composite
def _bidense(first: Tensor, second: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    fits = first.shape[:-1] == second.shape[:-1] and weight.shape[1:] == first.shape[-1:] + second.shape[-1:]
    message = "inputs of shapes {} and {} do not fit a weight of shape {}."
    require(fits and weight.ndim == 3, message, first.shape, second.shape, weight.shape)
    for offset in bias:
        require(offset.shape == weight.shape[:1], "the bias must have shape {}.", weight.shape[:1])
    left, right, weight, *offsets = widened_operands(first, second, weight, *bias)
    result = contracted(contracted(right, weight), left, left.ndim - 1)
    return core.converted(result + offsets[0] if offsets else result, first.dtype)


def bidense(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, along the inputs' last axes."""
    operands = (input1, input2, weight, bias)[: 3 if bias is None else 4]
    return _bidense(*(as_tensor(operand, "bidense") for operand in operands))


def along_channels(vector: Tensor, x: Tensor, role: str) -> Tensor:
    """A vector shaped to broadcast along axis 1 of `x`."""
    fits = x.ndim >= 2 and vector.shape == x.shape[1:2]
    require(
        fits,
        "the {} of shape {} does not match the channels (axis 1) of shape {}.",
        role,
        vector.shape,
        x.shape,
    )
    return core.reshape(vector, (1, *vector.shape, *[1] * (x.ndim - 2)))


@composite
def _bias_add(x: Tensor, bias: Tensor) -> Tensor:
    return core.add(*promoted(x, along_channels(bias, x, "bias")))


def bias_add(input_x: Tensor, bias: Tensor) -> Tensor:
    """Adds a vector along the channels, which are axis 1."""
    return _bias_add(as_tensor(input_x, "bias_add"), as_tensor(bias, "bias_add"))
