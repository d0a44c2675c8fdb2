"""Colour spaces and filtered scaling, for images whose last axis is the channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import composite
from mycena.ir.dtypes import float32
from mycena.ir.extents import Extent, Shape
from mycena.ops import core
from mycena.ops.core import converted, like, masked
from mycena.ops.creation import positions_along
from mycena.ops.linear import contracted
from mycena.ops.promotion import widening
from mycena.ops.resampling import clamped
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor


def _colours(x: Tensor) -> list[Tensor]:
    require(x.shape[-1:] == (3,), "the last axis must hold three channels, but the shape is {}.", x.shape)
    return [core.narrow(x, x.ndim - 1, channel, 1) for channel in range(3)]


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Zero where `bottom` is."""
    return masked(top / core.select(bottom == 0, like(bottom, 1), bottom), bottom != 0)


def _hsv(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    red, green, blue = _colours(x)
    value = core.maximum(core.maximum(red, green), blue)
    spread = value - core.minimum(core.minimum(red, green), blue)
    others = core.select(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = _ratio(core.select(value == red, green - blue, others), spread * 6)
    return hue - core.floor(hue), masked(_ratio(spread, value), value > 0), value


def _rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    channels = converted(positions_along(hue.ndim - 1, 3, hue.ndim), hue.dtype)
    phase = core.remainder(hue * 6 + (5 - 2 * channels), like(hue, 6))
    return value - value * saturation * clamped(core.minimum(phase, 4 - phase), 0, 1)


@composite
@widening
def rgb_to_hsv(x: Tensor) -> Tensor:
    return core.concat(*_hsv(x), axis=x.ndim - 1)


@composite
@widening
def hsv_to_rgb(x: Tensor) -> Tensor:
    return _rgb(*_colours(x))


@composite
def adjust_colour(x: Tensor, turn: Tensor, scale: Tensor) -> Tensor:
    """Adds `turn` to the hue, and multiplies the saturation by `scale`."""

    @widening
    def adjusted(x: Tensor, turn: Tensor, scale: Tensor) -> Tensor:
        hue, saturation, value = _hsv(x)
        return _rgb(hue + turn, clamped(saturation * scale, 0, 1), value)

    return converted(adjusted(x, turn, scale), x.dtype)


def _filtered(images: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """(batch, height, width, channels) under a matrix of shape (new, old) for each of the two axes."""
    planes = core.transpose(converted(images, float32), order=(0, 3, 2, 1))
    rows = core.transpose(contracted(planes, matrices[0]), order=(0, 1, 3, 2))
    return core.transpose(contracted(rows, matrices[1]), order=(0, 2, 3, 1))


def _numbered(axis: int, count: Extent) -> Tensor:
    return converted(positions_along(axis, count, 2), float32)


def _check_images(images: Tensor, extents: Shape) -> None:
    fits = (
        images.ndim == 4
        and len(extents) == 2
        and all(extent > 0 for extent in (*extents, *images.shape[1:3]))
    )
    require(fits, "images of shape {} cannot be resized to {}.", images.shape, extents)


@composite
def resize_area(images: Tensor, *, extents: Shape, align_corners: bool) -> Tensor:
    """Each new pixel is the mean of the old ones that it covers, weighted by how much of each."""
    _check_images(images, extents)
    matrices = []
    for old, new in zip(images.shape[1:3], extents):
        inset = int(align_corners and new > 1)
        pixels = _numbered(1, old)
        step = like(pixels, old - inset) / (new - inset)
        start = _numbered(0, new) * step
        # The last pixel also stands for whatever lies beyond it.
        ends = core.select(pixels == old - 1, like(pixels, math.inf), pixels + 1)
        overlap = core.minimum(start + step, ends) - core.maximum(start, pixels)
        matrices.append(core.maximum(overlap, like(overlap, 0)) / step if old > 1 else start * 0 + 1)
    return _filtered(images, matrices)


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    def kernel(x: Tensor) -> Tensor:
        angle = core.select(x > 1e-3, x, like(x, 1)) * math.pi
        lobes = radius * core.sin(angle) * core.sin(angle / radius) / (angle * angle)
        return masked(core.select(x > 1e-3, lobes, like(x, 1)), x <= radius)

    return kernel


def _cubic(b: float, c: float) -> Callable[[Tensor], Tensor]:
    """Mitchell and Netravali, "Reconstruction filters in computer graphics" (1988)."""

    def kernel(x: Tensor) -> Tensor:
        near = ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + (6 - 2 * b)
        far = (((-b - 6 * c) * x + (6 * b + 30 * c)) * x - (12 * b + 48 * c)) * x + (8 * b + 24 * c)
        return masked(core.select(x < 1, near, far), x < 2) / 6

    return kernel


FILTERS: dict[str, Callable[[Any], Tensor]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": lambda x: masked(core.exp(x * x * -2), x < 1.5),
    "box": lambda x: masked(core.select(x == 0.5, x, like(x, 1)), x <= 0.5),
    "triangle": lambda x: masked(1 - x, x < 1),
    "keyscubic": _cubic(0, 0.5),
    "mitchellcubic": _cubic(1 / 3, 1 / 3),
}


@composite
def scale_and_translate(
    images: Tensor, scale: Tensor, shift: Tensor, *, extents: Shape, kernel: str, antialias: bool
) -> Tensor:
    """Old position `p` moves to `p * scale + shift`. What comes from outside the image is zero."""
    _check_images(images, extents)
    require(scale.shape == shift.shape == (2,), "the scale and the translation need two numbers each.")
    matrices = []
    for axis, (old, new) in enumerate(zip(images.shape[1:3], extents)):
        factor, offset = (converted(core.narrow(pair, 0, axis, 1), float32) for pair in (scale, shift))
        centres = (_numbered(0, new) + 0.5 - offset) / factor
        distances = core.absolute(_numbered(1, old) + 0.5 - centres)
        weights = FILTERS[kernel](
            distances * core.minimum(factor, like(factor, 1)) if antialias else distances
        )
        matrices.append(masked(_ratio(weights, core.total(weights, (1,))), (centres >= 0) & (centres <= old)))
    return _filtered(images, matrices)
