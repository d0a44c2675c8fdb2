"""The two kinds of image, the libraries for them, and checks of the arguments that their transforms share."""

from __future__ import annotations

import enum
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from mycena.common.extras import optional
from mycena.dataset.pipeline.randomness import Draws
from mycena.dataset.transforms.base import RandomTransform
from mycena.nn.arguments import integer, number, refusal

__all__ = ["Border", "Inter", "get_image_num_channels", "get_image_size"]

# Workers are the parallelism here. OpenCV's own threads would fight them, and do not survive a fork.
cv2 = optional("cv2", "vision", lambda module: module.setNumThreads(0))
Image = optional("PIL.Image", "vision")


class Inter(enum.IntEnum):
    """Interpolations. ANTIALIAS and PILCUBIC are Pillow's Lanczos and bicubic filters, whatever the image."""

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5

    @property
    def for_opencv(self) -> int:
        names = "NEAREST", "LANCZOS4", "LINEAR", "CUBIC", "AREA", "CUBIC"
        return getattr(cv2, f"INTER_{names[self]}")

    @property
    def for_pillow(self) -> int:
        return Image.Resampling[("NEAREST", "LANCZOS", "BILINEAR", "BICUBIC", "BOX", "BICUBIC")[self]]


class Border(enum.StrEnum):
    """What padding holds: a constant, the edge, or a mirror image without or with the edge."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


def is_pil(image: Any) -> bool:
    module = sys.modules.get("PIL.Image")
    return not isinstance(image, np.ndarray) and module is not None and isinstance(image, module.Image)


def pixels(image: Any, channels: Sequence[int] = ()) -> np.ndarray:
    """An image as an array, with one of these numbers of channels if any are given."""
    array = image if isinstance(image, np.ndarray) else np.array(image)
    if array.ndim not in (2, 3) or array.dtype.kind in "OSU" or not array.size:
        hint = " Decode it first." if array.ndim == 1 else ""
        raise ValueError(
            f"an image must have 2 or 3 axes, but got {array.dtype} of shape {array.shape}.{hint}"
        )
    if channels and (array.shape[2:] or (1,))[0] not in channels:
        raise ValueError(f"the last axis must be {' or '.join(map(str, channels))} channels: {array.shape}.")
    return array


def to_pil(image: Any) -> Any:
    if is_pil(image):
        return image
    array = pixels(image, (1, 2, 3, 4))
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def like(result: Any, original: Any) -> Any:
    """A result as the kind of image that the original was, with its axis of one channel or its palette."""
    if not is_pil(original):
        array = result if isinstance(result, np.ndarray) else np.array(result)
        return array[..., None] if array.ndim < original.ndim else array
    image = to_pil(result)
    if original.mode == "P" and image.mode == "L":
        image.putpalette(original.getpalette())
    return image


def extents(image: Any) -> tuple[int, int]:
    """Height and width. With more than three axes, an array is a stack of images."""
    if is_pil(image):
        return image.height, image.width
    shape = getattr(image, "shape", ())
    return (shape if len(shape) == 2 else shape[-3:-1]) if len(shape) > 1 else pixels(image).shape[:2]


def get_image_size(image: Any) -> list[int]:
    """The height and width of an array or PIL image."""
    return list(extents(image))


def get_image_num_channels(image: Any) -> int:
    """The channels of an array or PIL image."""
    return (
        len(image.getbands()) if is_pil(image) else image.shape[-1] if len(extents(image)) < image.ndim else 1
    )


class RandomGeometry(RandomTransform):
    """Moves the pixels of several images, such as one and its mask, in the same way."""

    def _check_together(self, values: Sequence[Any]) -> None:
        if len(sizes := set(map(extents, values))) > 1:
            raise ValueError(f"images that are transformed together must have one size, but have {sizes}.")


class Sometimes(RandomTransform):
    """Does `_apply` with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = number(self, "prob", prob, "[0, 1]")

    def _sample(self, value: Any, draws: Draws) -> Any:
        return self._apply(value) if draws.chance(self.prob) else value


def several(owner: object, name: str, given: Any, *counts: int) -> list[Any]:
    """A list of one of these lengths. A lone value counts as a list of one."""
    items = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    if len(items) not in counts:
        wanted = " or ".join(map(str, counts))
        raise refusal(owner, f"'{name}' must be {wanted} numbers, but got {given!r}.", TypeError)
    return items


def pair(owner: object, name: str, given: Any, least: int = 1) -> tuple[int, int]:
    """Two ints, from two or from one for both."""
    items = [integer(owner, name, each, least) for each in several(owner, name, given, 1, 2)]
    return items[0], items[-1]


def span(owner: object, name: str, given: Any, interval: str = "[0, inf)") -> tuple[float, float]:
    low, high = (number(owner, name, each, interval) for each in several(owner, name, given, 2))
    if low > high:
        raise refusal(owner, f"'{name}' must be (least, most), but got {given!r}.")
    return low, high


def around_zero(owner: object, name: str, given: Any) -> tuple[float, float]:
    """A span, or from one number, as far each way."""
    if not isinstance(given, list | tuple):
        given = -number(owner, name, given), given
    return span(owner, name, given, "(-inf, inf)")


def colour(owner: object, name: str, given: Any) -> tuple[float, ...]:
    """One value for all channels, or one for each of three."""
    values = [number(owner, name, each, "[0, 255]") for each in several(owner, name, given, 1, 3)]
    return tuple(values[:1] if len(set(values)) == 1 else values)


def member(owner: object, name: str, given: Any, kind: type[enum.Enum]) -> Any:
    try:
        return kind(given)
    except ValueError:
        raise refusal(
            owner, f"'{name}' must be one of {kind.__name__}'s, but got {given!r}.", TypeError
        ) from None
