"""Transforms of an image together with its boxes: rows of x, y, width, height and anything more."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mycena.dataset.pipeline.randomness import Draws
from mycena.dataset.transforms.base import RandomTransform, Transform, callables, run_all
from mycena.dataset.vision import cropping
from mycena.dataset.vision.images import Inter, extents, pixels
from mycena.nn.arguments import number

__all__ = [
    "BoundingBoxAugment", "RandomCropWithBBox", "RandomHorizontalFlipWithBBox", "RandomResizeWithBBox",
    "RandomResizedCropWithBBox", "RandomVerticalFlipWithBBox", "ResizeWithBBox",
]  # fmt: skip

Boxed = tuple[np.ndarray, np.ndarray]


class _WithBoxes(Transform):
    def _moved(self, image: np.ndarray, boxes: np.ndarray, draws: Draws) -> Boxed:
        """The boxes may be changed in place."""
        raise NotImplementedError

    def _run(self, values: Sequence[Any], draws: Draws) -> Sequence[Any]:
        if len(values) != 2 or np.ndim(values[1]) != 2 or values[1].shape[1] < 4:
            raise ValueError("it needs an image, and boxes with a row of at least four numbers for each.")
        image, boxes = pixels(values[0]), values[1].astype(np.float32)
        # Annotations are rounded, or count pixels from one, so a box may end just past the edge.
        if (boxes[:, :4] < 0).any() or (boxes[:, :2] + boxes[:, 2:4] > np.add(extents(image)[::-1], 1)).any():
            raise ValueError(f"a box lies outside the image of shape {image.shape}.")
        return self._moved(image, boxes, draws)


def _scaled(boxes: np.ndarray, before: Sequence[int], image: np.ndarray) -> Boxed:
    boxes[:, :4] *= np.tile(np.divide(extents(image), before)[::-1], 2).astype(np.float32)
    return image, boxes


def _within(boxes: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """What is left of the boxes in a crop."""
    starts = boxes[:, :2] - (left, top)
    starts, ends = starts.clip(0), np.minimum(starts + boxes[:, 2:4], (width, height))
    boxes[:, :2], boxes[:, 2:4] = starts, ends - starts
    return boxes[(ends > starts).all(1)]


class ResizeWithBBox(_WithBoxes, cropping.Resize):
    """`Resize`, of an image and its boxes."""

    def _moved(self, image: np.ndarray, boxes: np.ndarray, draws: Draws) -> Boxed:
        return _scaled(boxes, extents(image), self._sample(image, draws))


class RandomResizeWithBBox(_WithBoxes, cropping.RandomResize):
    """`RandomResize`, of an image and its boxes."""

    def _moved(self, image: np.ndarray, boxes: np.ndarray, draws: Draws) -> Boxed:
        return _scaled(boxes, extents(image), self._sample(image, draws))


class RandomCropWithBBox(_WithBoxes, cropping.RandomCrop):
    """`RandomCrop`, of an image and its boxes. Those outside the crop are dropped."""

    def _moved(self, image: np.ndarray, boxes: np.ndarray, draws: Draws) -> Boxed:
        image, top, left = self._placed(image, draws)
        return image, _within(boxes, top, left, *self.size)


class RandomResizedCropWithBBox(_WithBoxes, cropping.RandomResizedCrop):
    """`RandomResizedCrop`, of an image and its boxes. Those outside the crop are dropped."""

    def _moved(self, image: np.ndarray, boxes: np.ndarray, draws: Draws) -> Boxed:
        box = self._box(*extents(image), draws)
        image = cropping.resized(cropping.cropped(image, *box), *self.size, self.interpolation)
        return _scaled(_within(boxes, *box), box[2:], image)


class RandomHorizontalFlipWithBBox(_WithBoxes, cropping.RandomHorizontalFlip):
    """`RandomHorizontalFlip`, of an image and its boxes."""

    _coordinate = 0

    def _moved(self, image: np.ndarray, boxes: np.ndarray, draws: Draws) -> Boxed:
        if not draws.chance(self.prob):
            return image, boxes
        at = self._coordinate
        boxes[:, at] = image.shape[1 - at] - boxes[:, at] - boxes[:, at + 2]
        return cropping.flipped(image, vertically=bool(at)), boxes


class RandomVerticalFlipWithBBox(RandomHorizontalFlipWithBBox):
    """`RandomVerticalFlip`, of an image and its boxes."""

    _coordinate = 1


class BoundingBoxAugment(_WithBoxes, RandomTransform):
    """Applies a transform inside each box, with probability `ratio`."""

    def __init__(self, transform: Callable[..., Any], ratio: float = 0.3) -> None:
        self._parts = callables(self, "transform", transform)
        self.ratio = number(self, "ratio", ratio, "[0, 1]")

    def _moved(self, image: np.ndarray, boxes: np.ndarray, draws: Draws) -> Boxed:
        image = image.copy()
        for left, top, width, height in boxes[:, :4].astype(int):
            inside = image[top : top + height, left : left + width]
            if inside.size and draws.chance(self.ratio):
                (changed,) = run_all(self._parts, [inside.copy()], draws)
                inside[...] = cropping.resized(pixels(changed), *extents(inside), Inter.LINEAR)
        return image, boxes
