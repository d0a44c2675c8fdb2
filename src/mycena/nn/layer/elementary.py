"""Dense and embedding layers, dropout, and cells that only pass on or reshape their input."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mycena import ops
from mycena.common import modes
from mycena.common.dispatch import as_tensor, composite
from mycena.common.initializer import Uniform, initializer
from mycena.common.parameter import Parameter
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import DType, float32, int64
from mycena.nn.arguments import flag, integer, number, refusal, signed
from mycena.nn.cell import Cell
from mycena.nn.layer.activations import get_activation
from mycena.ops import core
from mycena.primitives.base import require

__all__ = ["Dense", "Dropout", "Embedding", "Flatten", "Identity"]


def weight_and_bias(
    shape: tuple[int, ...], weight_init: Any, bias_init: Any, has_bias: bool, dtype: DType
) -> tuple[Parameter, Parameter | None]:
    """`shape` is (outputs, ...). Both are by default uniform within one over the root of fan-in."""
    default = Uniform(math.prod(shape[1:]) ** -0.5)
    weight = Parameter(initializer(default if weight_init is None else weight_init, shape, dtype), "weight")
    if not has_bias:
        return weight, None
    return weight, Parameter(
        initializer(default if bias_init is None else bias_init, shape[0], dtype), "bias"
    )


class Identity(Cell):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def construct(self, input: Any) -> Any:
        return input


class Flatten(Cell):
    """Merges the axes from `start_dim` to `end_dim`. By default the batch axis is kept."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = signed(self, "start_dim", start_dim)
        self.end_dim = signed(self, "end_dim", end_dim)

    def construct(self, x: Tensor) -> Tensor:
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class Dense(Cell):
    """`activation(x @ weight.T + bias)`, along the last axis.

    Args:
        in_channels, out_channels: The extent of the last axis before and after.
        weight_init, bias_init: Anything that `initializer` takes. By default, uniform within
            `1 / sqrt(in_channels)`.
        has_bias: Whether there is a bias.
        activation: A name that `get_activation` knows, a cell or other callable, or None.
        dtype: The parameters' dtype.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.in_channels = integer(self, "in_channels", in_channels)
        self.out_channels = integer(self, "out_channels", out_channels)
        self.has_bias = flag(self, "has_bias", has_bias)
        if not (isinstance(activation, str | None) or callable(activation)) or isinstance(activation, type):
            raise refusal(self, f"'activation' must be a name or a cell, but got {activation!r}.", TypeError)
        shape = self.out_channels, self.in_channels
        self.weight, self.bias = weight_and_bias(shape, weight_init, bias_init, has_bias, dtype)
        self.activation = get_activation(activation) if isinstance(activation, str) else activation

    def construct(self, x: Tensor) -> Tensor:
        result = ops.dense(x, *self._in_precision(self.weight, self.bias))
        return result if self.activation is None else modes.call_user(self.activation, result)

    def extend_repr(self) -> str:
        return self._describe("in_channels", "out_channels", "has_bias")


@composite
def _embedding(table: Tensor, ids: Tensor, *, zero_outside: bool) -> Tensor:
    require(ids.dtype.is_integer, "the ids must be integers, not {}.", ids.dtype, error=TypeError)
    column = core.converted(core.reshape(ids, (*ids.shape, 1, 1)), int64)
    rows = core.reshape(table, (*[1] * ids.ndim, *table.shape))
    if zero_outside:
        inside = (column >= 0) & (column < table.shape[0])
        found = core.masked(core.gather(rows, core.masked(column, inside), axes=(ids.ndim,)), inside)
    else:
        positions = core.check_index(column, limit=table.shape[0], negative=True, operator="Embedding")
        found = core.gather(rows, positions, axes=(ids.ndim,))
    return core.reshape(found, (*ids.shape, table.shape[1]))


class Embedding(Cell):
    """Looks up a row of a table for each id.

    Args:
        vocab_size, embedding_size: The table's shape.
        use_one_hot: Whether an id outside the table gives zeros. Otherwise it raises IndexError, or if it
            is negative counts from the end.
        embedding_table: Anything that `initializer` takes.
        dtype: The table's dtype.
        padding_idx: A row that starts at zero. It is trained like any other.
    """

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Any = "normal",
        dtype: DType = float32,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        self.vocab_size = integer(self, "vocab_size", vocab_size)
        self.embedding_size = integer(self, "embedding_size", embedding_size)
        self.use_one_hot = flag(self, "use_one_hot", use_one_hot)
        self.dtype = dtype
        self.padding_idx = padding_idx
        table = initializer(embedding_table, (vocab_size, embedding_size), dtype)
        self.embedding_table = Parameter(table, "embedding_table")
        if padding_idx is not None:
            if integer(self, "padding_idx", padding_idx, 0) >= vocab_size:
                raise refusal(self, f"'padding_idx' must be below {vocab_size}, but got {padding_idx}.")
            self.embedding_table.asnumpy()[padding_idx] = 0

    def construct(self, ids: Tensor) -> Tensor:
        rows = _embedding(self.embedding_table, as_tensor(ids, "Embedding"), zero_outside=self.use_one_hot)
        return self._in_precision(rows)[0]

    def extend_repr(self) -> str:
        return self._describe("vocab_size", "embedding_size", "use_one_hot", "padding_idx")


class Dropout(Cell):
    """In training, zeroes elements at random and scales the others up to keep the mean.

    Args:
        keep_prob: The probability of *keeping* an element, used if `p` is None.
        p: The probability of dropping an element.
        dtype: Not used. The result has the input's dtype.
    """

    def __init__(self, keep_prob: float = 0.5, p: float | None = None, dtype: DType = float32) -> None:
        super().__init__()
        self.p = None if p is None else number(self, "p", p, "[0, 1)")
        self.keep_prob = number(self, "keep_prob", keep_prob, "(0, 1]") if p is None else keep_prob

    def construct(self, x: Tensor) -> Tensor:
        dropped = 1 - self.keep_prob if self.p is None else self.p
        return ops.dropout(x, dropped) if self.training and dropped else x

    def extend_repr(self) -> str:
        return self._describe("keep_prob" if self.p is None else "p")
