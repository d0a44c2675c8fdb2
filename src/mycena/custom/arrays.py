"""Reads and writes of array elements, for all lanes at once: views where possible, and gathers otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.common.tensor import Tensor
from mycena.custom.functions import ADD, COMBINERS, MULTIPLY
from mycena.custom.values import (
    Affine,
    Counter,
    Scalar,
    affine,
    aligned,
    along,
    constant,
    identity,
    padded,
    reduced,
    scalar,
    spread,
)
from mycena.ir.dtypes import bool_, int64
from mycena.ops import core


@dataclass(eq=False)
class Array:
    """An argument, a result or a temporary. Each write gives it a new tensor."""

    tensor: Tensor
    is_input: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.tensor.shape))


@dataclass(frozen=True)
class Context:
    """Where in the kernel a statement is."""

    kernel: str
    loops: tuple[Counter, ...] = ()
    mask: Tensor | None = None
    """Which lanes reach the statement, if not all do."""

    @property
    def lanes(self) -> tuple[int, ...]:
        return tuple(loop.count for loop in self.loops if loop.axis is not None)

    def masked(self, value: Tensor, otherwise: Tensor) -> Tensor:
        return value if self.mask is None else core.select(*aligned(self.mask, value, otherwise))


class Place:
    """One element of an array for each lane. Making one checks its indices."""

    def __init__(self, array: Array, indices: Sequence[Any], context: Context) -> None:
        if len(indices) != len(array.shape):
            raise IndexError(f"an array of shape {array.shape} needs {len(array.shape)} indices.")
        self.array, self.context = array, context
        self.wanted = [self._normalised(index, extent) for index, extent in zip(indices, array.shape)]
        self.indices = [self._checked(index, extent) for index, extent in zip(self.wanted, array.shape)]

    @staticmethod
    def _normalised(index: Any, extent: int) -> Affine | Scalar:
        if isinstance(index, int | np.integer) and not isinstance(index, bool):
            return Affine({}, int(index) + extent if -extent <= index < 0 else int(index))
        return affine(index) or scalar(index)

    def _checked(self, index: Affine | Scalar, extent: int) -> Affine | Scalar:
        if isinstance(index, Affine):
            least, most = index.bounds
            if least >= 0 and most < extent:
                return index
            if self.context.mask is None:
                worst = least if least < 0 else most
                raise IndexError(f"index {worst} is out of range for an axis of size {extent}.")
        position = scalar(index).tensor
        position = self.context.masked(position, constant(0, position.dtype))
        return Scalar(core.check_index(position, limit=extent, negative=False, operator=self.context.kernel))

    def _sliced(self) -> dict[int, Counter | None]:
        """The dimensions that a slice can serve, each with the lanes that run along it, if any."""
        found: dict[int, Counter | None] = {}
        for dimension, index in enumerate(self.indices):
            if isinstance(index, Affine) and len(index.terms) <= 1:
                counter = next(iter(index.terms), None)
                if counter is None or (counter.axis is not None and counter not in found.values()):
                    found[dimension] = counter
        return found

    def _window(self, sliced: dict[int, Counter | None]) -> dict[str, tuple[int, ...]]:
        ranges: list[tuple[int, ...]] = [(0, 1, extent) for extent in self.array.shape]
        for dimension, counter in sliced.items():
            index = self.indices[dimension]
            assert isinstance(index, Affine)
            ranges[dimension] = index.offset, *((index.terms[counter], counter.count) if counter else (1, 1))
        return {name: tuple(x[at] for x in ranges) for at, name in enumerate(("starts", "steps", "shape"))}

    def read(self) -> Scalar:
        sliced, lanes = self._sliced(), self.context.lanes
        moving = {at: each.axis for at, each in sliced.items() if each and each.axis is not None}
        gathered = [at for at in range(len(self.indices)) if at not in sliced]
        x = core.slice_(self.array.tensor, **self._window(sliced))
        x = core.transpose(x, order=(*moving, *gathered, *(at for at in sliced if at not in moving)))
        x = along(x, list(moving.values()), lanes)
        if gathered:
            positions = [padded(scalar(self.indices[at]).tensor, x.ndim) for at in gathered]
            x = core.gather(x, *positions, axes=tuple(range(len(lanes), len(lanes) + len(gathered))))
        return Scalar(core.reshape(x, x.shape[: len(lanes)]))

    def store(self, value: Scalar) -> None:
        x, lanes = value.to(self.array.tensor.dtype), self.context.lanes
        told_apart = {next(iter(each.terms)) for each in self._affine() if len(each.terms) == 1}
        if all(loop in told_apart for loop in self.context.loops if loop.axis is not None):
            # No two lanes share an element, so those that are masked can store what is there already.
            x = x if self.context.mask is None else self.context.masked(x, self.read().tensor)
            if not self._replace_window(x):
                self._scatter(spread(x, lanes), self._flat(), None)
        elif self.context.mask is None:
            self._scatter(spread(x, lanes), self._flat(), None)
        else:
            spare = constant(math.prod(self.array.shape), int64)
            self._scatter(spread(x, lanes), self.context.masked(self._flat(), spare), None, spare=True)

    def accumulate(self, value: Scalar, combine: str) -> None:
        dtype, lanes = self.array.tensor.dtype, self.context.lanes
        if self.context.mask is not None or value.tensor.dtype is not dtype:
            value = Scalar(self.context.masked(value.to(dtype), identity(combine, dtype)))
        position = padded(self._flat(), len(lanes))
        axes = tuple(axis for axis, extent in enumerate(lanes) if position.shape[axis] != extent)
        total = reduced(value, lanes, axes, combine)
        if not self._replace_window(COMBINERS[combine](self.read(), Scalar(total)).tensor):
            self._scatter(spread(total, position.shape), position, combine)

    def _affine(self) -> list[Affine]:
        return [index for index in self.indices if isinstance(index, Affine)]

    def _flat(self) -> Tensor:
        position: Any = 0
        for index, extent in zip(self.indices, self.array.shape):
            position = ADD(MULTIPLY(position, extent), index)
        return scalar(position).tensor

    def _replace_window(self, x: Tensor) -> bool:
        """Store without a scatter, which could not be fused, if the elements are a slice of the array."""
        sliced, shape = self._sliced(), self.array.shape
        window = self._window(sliced)
        is_repeated = any(loop.axis is None for loop in self.context.loops)
        if len(sliced) < len(shape) or (is_repeated and window["shape"] != shape):
            return False
        lanes = self.context.lanes
        axes = [each.axis for each in sliced.values() if each and each.axis is not None]
        x = spread(x, tuple(extent if axis in axes else 1 for axis, extent in enumerate(lanes)))
        x = core.transpose(x, order=(*axes, *(axis for axis in range(len(lanes)) if axis not in axes)))
        x = core.reshape(x, window["shape"])
        if window["shape"] != shape or any(window["starts"]):
            placement = {**window, "shape": shape, "fill": 0}
            inside = core.embed(core.full(value=True, dtype=bool_, shape=x.shape), **placement)
            x = core.select(inside, core.embed(x, **placement), self.array.tensor)
        self.array.tensor = x
        return True

    def _scatter(self, x: Tensor, position: Tensor, combine: str | None, *, spare: bool = False) -> None:
        """With `spare`, the position past the end may be used, for values that are to be dropped."""
        size, rank = math.prod(self.array.shape), max(1, x.ndim)
        flat = core.reshape(self.array.tensor, (size,))
        if spare:
            flat = core.embed(flat, starts=(0,), steps=(1,), shape=(size + 1,), fill=0)
        x = padded(x, rank)
        flat = core.scatter(padded(flat, rank), x, spread(position, x.shape), axes=(0,), combine=combine)
        self.array.tensor = core.reshape(core.narrow(flat, 0, 0, size) if spare else flat, self.array.shape)
