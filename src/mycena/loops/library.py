"""Steps that a device's own libraries carry out. Their fields may hold extents, or once bound, integers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mycena.ir.dtypes import DType
from mycena.loops.steps import LibraryCall


class Matrices(NamedTuple):
    """An operand of BLAS, which counts in elements and takes columns to be consecutive."""

    transposed: bool
    leading: Any
    stride: Any
    """From each matrix of the batch to the next."""


class Product(NamedTuple):
    """`c = a @ b` for each of a batch, as BLAS describes it. `c` is dense. Half precision sums in float32."""

    operand_dtype: DType
    result_dtype: DType
    batch: Any
    m: Any
    n: Any
    k: Any
    a: Matrices
    b: Matrices


class Convolution(NamedTuple):
    """A cross-correlation, solved for one of its three tensors. Each lies in memory with axis 1 innermost."""

    wanted: Literal["output", "input", "weight"]
    dtype: DType
    input: tuple[Any, ...]
    weight: tuple[Any, ...]
    output: tuple[Any, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[Any, ...]
    """On each side."""

    @property
    def given(self) -> list[str]:
        """The other two tensors, in the order in which they are passed."""
        return [role for role in ("input", "output", "weight") if role != self.wanted]


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


@dataclass(frozen=True, eq=False)
class LibraryStep(LibraryCall):
    """Fills its output from its two inputs, each read from an offset in elements."""

    call: Product | Convolution
    offsets: tuple[Any, ...]
