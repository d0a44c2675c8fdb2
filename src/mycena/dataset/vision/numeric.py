"""Transforms that prepare an image's numbers for a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mycena.dataset.checks import numpy_dtype
from mycena.dataset.transforms.arithmetic import Arithmetic, Move
from mycena.dataset.transforms.base import Transform
from mycena.dataset.transforms.general import TypeCast
from mycena.nn.arguments import choice, flag, number, refusal

__all__ = ["HWC2CHW", "LinearTransformation", "Normalize", "NormalizePad", "Rescale", "ToTensor", "ToType"]

_TO_FLOAT = Move("cast", np.dtype(np.float32))


def _require_image(shape: tuple[int, ...], most: int = 3) -> None:
    if not 2 <= len(shape) <= most:
        hint = " Decode it first." if len(shape) == 1 else ""
        raise ValueError(f"an image must have 2 or 3 axes, but its shape is {shape}.{hint}")


class HWC2CHW(Arithmetic):
    """Moves the channels from last to first. An image without that axis is left alone."""

    def _moves(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Move]:
        _require_image(shape)
        return [Move("transpose", (2, 0, 1))] if len(shape) == 3 else []


class Rescale(Arithmetic):
    """`image * rescale + shift`, in float32."""

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale = number(self, "rescale", rescale, "(-inf, inf)")
        self.shift = number(self, "shift", shift, "(-inf, inf)")

    def _moves(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Move]:
        scaled = [_TO_FLOAT, Move("mul", np.array(self.rescale, np.float32))]
        return [*scaled, Move("add", np.array(self.shift, np.float32))] if self.shift else scaled


class Normalize(Arithmetic):
    """`(image - mean) / std` for each channel, in float32. Channels are last, or unless `is_hwc`, first."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        self.mean = [number(self, "mean", each, "(-inf, inf)") for each in np.ravel(mean).tolist()]
        self.std = [number(self, "std", each, "(0, inf)") for each in np.ravel(std).tolist()]
        if len(self.mean) != len(self.std) or not self.mean:
            raise refusal(self, f"there are {len(self.mean)} means for {len(self.std)} deviations.")
        self.is_hwc = flag(self, "is_hwc", is_hwc)

    def _moves(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Move]:
        _require_image(shape, 32)
        channels = 1 if len(shape) == 2 else shape[-1 if self.is_hwc else -3]
        if len(self.mean) not in (1, channels):
            where = "last" if self.is_hwc else "first"
            raise ValueError(
                f"there are {len(self.mean)} means, and channels come {where}, in a shape {shape}."
            )
        layout = (-1,) if self.is_hwc or len(shape) == 2 else (-1, 1, 1)
        mean, std = (np.array(each, np.float32).reshape(layout) for each in (self.mean, self.std))
        return [_TO_FLOAT, Move("sub", mean), Move("div", std)]


class NormalizePad(Transform):
    """`Normalize`, and then one more channel of zeros."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], dtype: str = "float32", is_hwc: bool = True
    ) -> None:
        self._normalize = Normalize(mean, std, is_hwc)
        self.dtype = choice(self, "dtype", dtype, ("float32", "float16"))

    def _apply(self, value: Any) -> np.ndarray:
        image, axis = self._normalize._apply(value), -1 if self._normalize.is_hwc else -3
        image = np.expand_dims(image, axis) if image.ndim == 2 else image
        return np.concatenate([image, np.zeros_like(image.take([0], axis))], axis, dtype=self.dtype)


class ToTensor(Arithmetic):
    """An image with its channels first and divided by 255. The result is an array."""

    def __init__(self, output_type: Any = np.float32) -> None:
        self.output_type = numpy_dtype(self, "output_type", output_type)

    def _moves(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Move]:
        _require_image(shape)
        layout = Move("transpose", (2, 0, 1)) if len(shape) == 3 else Move("reshape", (1, *shape))
        wide = np.promote_types(self.output_type, np.float32)
        return [layout, Move("cast", wide), Move("div", np.array(255, wide)), Move("cast", self.output_type)]


class ToType(TypeCast):
    """The same as `transforms.TypeCast`."""


class LinearTransformation(Transform):
    """`(image - mean_vector) @ transformation_matrix`, on the flattened image."""

    def __init__(self, transformation_matrix: np.ndarray, mean_vector: np.ndarray) -> None:
        self.transformation_matrix, self.mean_vector = np.array(transformation_matrix), np.array(mean_vector)
        if self.transformation_matrix.shape != (self.mean_vector.size,) * 2:
            raise refusal(self, "the matrix must be square, with a row for each element of the vector.")

    def _apply(self, value: np.ndarray) -> np.ndarray:
        return ((value.ravel() - self.mean_vector.ravel()) @ self.transformation_matrix).reshape(value.shape)
