"""The classes of products and linear algebra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mycena.ops import linear, products, shapes, summation
from mycena.ops.classes.base import Primitive

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "BatchMatMul", "Cdist", "Cross", "Einsum", "Ger", "MatMul", "Renorm",
]  # fmt: skip


class _Product(Primitive):
    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self._configure(transpose_a=transpose_a, transpose_b=transpose_b)

    def _operands(self, left: Tensor, right: Tensor) -> list[Tensor]:
        sides = (left, self.transpose_a), (right, self.transpose_b)
        return [shapes.swapaxes(side, -1, -2) if flipped else side for side, flipped in sides]


class MatMul(_Product):
    def __call__(self, input: Tensor, mat2: Tensor) -> Tensor:
        return linear.mm(*self._operands(input, mat2))


class BatchMatMul(_Product):
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return linear.bmm(*self._operands(x, y))


class Ger(Primitive):
    __call__ = staticmethod(summation.outer)


class Einsum(Primitive):
    def __init__(self, equation: str) -> None:
        self._configure(equation=equation)

    def __call__(self, x: Sequence[Tensor]) -> Tensor:
        return summation.einsum(self.equation, *x)


class Cdist(Primitive):
    def __init__(self, p: float = 2.0) -> None:
        self._configure(p=p)

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:
        return products.cdist(x1, x2, self.p)


class Renorm(Primitive):
    def __init__(self, p: float, dim: int, maxnorm: float) -> None:
        self._configure(p=p, dim=dim, maxnorm=maxnorm)

    def __call__(self, x: Tensor) -> Tensor:
        return products.renorm(x, self.p, self.dim, self.maxnorm)


class Cross(Primitive):
    def __init__(self, dim: int | None = None) -> None:
        self._configure(dim=dim)

    def __call__(self, input: Tensor, other: Tensor) -> Tensor:
        return products.cross(input, other, self.dim)
