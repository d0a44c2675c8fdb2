"""Transforms of any array, and those that combine others."""

from __future__ import annotations

import enum
import operator as operators
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mycena.dataset.checks import numpy_dtype
from mycena.dataset.pipeline.blocks import padded
from mycena.dataset.pipeline.randomness import Draws
from mycena.dataset.transforms.arithmetic import Arithmetic, Move
from mycena.dataset.transforms.base import RandomTransform, Transform, callables, run_all
from mycena.ir import dtypes
from mycena.nn.arguments import integer, number, refusal, signed

__all__ = [
    "Compose", "Concatenate", "Duplicate", "Fill", "Mask", "OneHot", "PadEnd", "RandomApply", "RandomChoice",
    "RandomOrder", "Relational", "Slice", "TypeCast", "Unique",
]  # fmt: skip


class Container(RandomTransform):
    """Runs some of the transforms or functions that it holds."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.transforms = self._parts = callables(self, "transforms", transforms)

    def _chosen(self, draws: Draws) -> Sequence[Callable[..., Any]]:
        return self._parts

    def _run(self, values: Sequence[Any], draws: Draws) -> Sequence[Any]:
        return run_all(self._chosen(draws), values, draws)


class Compose(Container):
    """All of these transforms or functions, in turn."""

    @property
    def _is_random(self) -> bool:  # type: ignore[override]
        return any(getattr(part, "_is_random", False) for part in self._parts)


class RandomApply(Container):
    """All of these with probability `prob`, and otherwise none."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], prob: float = 0.5) -> None:
        super().__init__(transforms)
        self.prob = number(self, "prob", prob, "[0, 1]")

    def _chosen(self, draws: Draws) -> Sequence[Callable[..., Any]]:
        return self._parts if draws.chance(self.prob) else ()


class RandomChoice(Container):
    """One of these, at random."""

    def _chosen(self, draws: Draws) -> Sequence[Callable[..., Any]]:
        return [draws.choice(self._parts)]


class RandomOrder(Container):
    """All of these, in a random order."""

    def _chosen(self, draws: Draws) -> Sequence[Callable[..., Any]]:
        return draws.shuffled(self._parts)


def flattened(operations: Sequence[Callable[..., Any]]) -> list[Callable[..., Any]]:
    return [
        part for each in operations for part in (flattened(each._parts) if type(each) is Compose else [each])
    ]


class TypeCast(Arithmetic):
    """Converts to a dtype of Mycena's or NumPy's."""

    def __init__(self, data_type: Any) -> None:
        self.data_type = numpy_dtype(self, "data_type", data_type)

    def _moves(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Move]:
        return [Move("cast", self.data_type)]


class OneHot(Transform):
    """Adds a last axis of classes, with a one at each label. With smoothing the result is float64."""

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.num_classes = integer(self, "num_classes", num_classes)
        self.smoothing_rate = number(self, "smoothing_rate", smoothing_rate, "[0, 1]")

    def _encoded(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind not in "iu":
            raise ValueError(f"labels must be integers, but are {labels.dtype}.")
        if len(wrong := labels[(labels < 0) | (labels >= self.num_classes)]):
            raise ValueError(f"labels must be from 0 to {self.num_classes - 1}, but one is {wrong[0]}.")
        hot, rate = labels[..., None] == np.arange(self.num_classes), self.smoothing_rate
        return hot * (1 - rate) + rate / self.num_classes if rate else hot.astype(labels.dtype)

    def _apply_to_rows(self, rows: np.ndarray) -> np.ndarray:
        return self._encoded(rows.reshape(len(rows), *(extent for extent in rows.shape[1:] if extent != 1)))

    def _apply(self, value: Any) -> np.ndarray:
        return self._encoded(value.squeeze())


def _like(value: np.ndarray, constant: Any) -> Any:
    if isinstance(constant, str | bytes) != (value.dtype.kind in "SU"):
        raise ValueError(f"{constant!r} does not suit an array of {value.dtype}.")
    return constant


class Fill(Transform):
    """Sets every element to `fill_value`."""

    def __init__(self, fill_value: str | bytes | float) -> None:
        self.fill_value = fill_value

    def _apply(self, value: np.ndarray) -> np.ndarray:
        return np.full(
            value.shape, _like(value, self.fill_value), None if value.dtype.kind in "SU" else value.dtype
        )


class Slice(Transform):
    """Takes an int, list, slice, or None or Ellipsis for all, of each axis in turn. No axis is removed."""

    def __init__(self, *slices: Any) -> None:
        if not all(isinstance(each, int | list | slice | None) or each is ... for each in slices):
            raise refusal(
                self, f"each index must be an int, list, slice, None or Ellipsis: {slices}.", TypeError
            )
        self.slices = slices

    def _apply(self, value: np.ndarray) -> np.ndarray:
        for axis, index in enumerate(self.slices):
            if index is not None and index is not ...:
                value = value[(slice(None),) * axis + ([index] if isinstance(index, int) else index,)]
        return value


class Relational(enum.IntEnum):
    """The comparisons of `Mask`."""

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


class Mask(Transform):
    """Compares each element with a constant."""

    def __init__(self, operator: Relational, constant: Any, dtype: Any = dtypes.bool_) -> None:
        self.operator, self.constant = Relational(operator), constant
        self.dtype = numpy_dtype(self, "dtype", dtype)

    def _apply(self, value: np.ndarray) -> np.ndarray:
        compare = getattr(operators, self.operator.name.lower())
        return np.asarray(compare(value, _like(value, self.constant)), self.dtype)


class PadEnd(Transform):
    """Fills out or cuts the end of each axis to `pad_shape`, in which None leaves an axis alone."""

    def __init__(self, pad_shape: Sequence[int | None], pad_value: Any = None) -> None:
        self.pad_shape = [None if each is None else integer(self, "pad_shape", each) for each in pad_shape]
        self.pad_value = pad_value

    def _apply(self, value: np.ndarray) -> np.ndarray:
        own = [*value.shape, *[0] * len(self.pad_shape)]
        return padded(
            value, [wanted or extent for wanted, extent in zip(self.pad_shape, own)], self.pad_value
        )


class Concatenate(Transform):
    """Joins its inputs along an axis, between `prepend` and `append`."""

    def __init__(
        self, axis: int = 0, prepend: np.ndarray | None = None, append: np.ndarray | None = None
    ) -> None:
        self.axis, self.prepend, self.append = signed(self, "axis", axis), prepend, append

    def _run(self, values: Sequence[Any], draws: Draws) -> Sequence[Any]:
        parts = [np.asarray(part) for part in (self.prepend, *values, self.append) if part is not None]
        if len({part.dtype.kind in "SU" for part in parts}) > 1:
            raise ValueError("strings and numbers cannot be joined.")
        return [np.concatenate(parts, self.axis)]


class Duplicate(Transform):
    """Gives its input twice."""

    def _run(self, values: Sequence[Any], draws: Draws) -> Sequence[Any]:
        (value,) = values
        return value, value.copy()


class Unique(Transform):
    """Gives the distinct elements in order of appearance, the place of each element in those, and counts."""

    def _run(self, values: Sequence[Any], draws: Draws) -> Sequence[Any]:
        (value,) = values
        distinct, first, places, counts = np.unique_all(value.ravel())
        order = np.argsort(first)
        return distinct[order], np.argsort(order)[places].astype(np.int32), counts[order].astype(np.int32)
