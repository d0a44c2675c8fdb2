"""Transforms of brightness, colour and sharpness."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mycena.common.extras import optional
from mycena.dataset.pipeline.randomness import Draws
from mycena.dataset.transforms.base import RandomTransform, Transform
from mycena.dataset.vision import images
from mycena.dataset.vision.cropping import with_opencv
from mycena.dataset.vision.images import Image, Sometimes, cv2, is_pil, like, pixels, to_pil
from mycena.nn.arguments import flag, integer, number, refusal

__all__ = [
    "AdjustBrightness", "AdjustContrast", "AdjustGamma", "AdjustHue", "AdjustSaturation", "AdjustSharpness",
    "AutoContrast", "ConvertColor", "ConvertMode", "Equalize", "GaussianBlur", "Grayscale", "HsvToRgb",
    "Invert", "Posterize", "RandomAdjustSharpness", "RandomAutoContrast", "RandomColor", "RandomColorAdjust",
    "RandomEqualize", "RandomGrayscale", "RandomInvert", "RandomLighting", "RandomPosterize",
    "RandomSharpness", "RandomSolarize", "RgbToHsv", "Solarize",
]  # fmt: skip

ImageEnhance = optional("PIL.ImageEnhance", "vision")
ImageOps = optional("PIL.ImageOps", "vision")

_LEVELS = np.arange(256)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _bytes(image: Any) -> np.ndarray:
    array = pixels(image)
    if array.dtype != np.uint8:
        raise ValueError(f"the image must be uint8, but it is {array.dtype}.")
    return array


def _looked_up(image: Any, table: np.ndarray) -> np.ndarray:
    return with_opencv(lambda each: cv2.LUT(each, table.astype(np.uint8)), _bytes(image))


def _by_channel(image: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return like(cv2.merge(list(map(function, cv2.split(_bytes(image))))), image)


def _blended(image: np.ndarray, factor: float, base: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The image at 1, its base at 0, and beyond it above 1."""
    return with_opencv(lambda each: cv2.addWeighted(each, factor, base(each), 1 - factor, 0), pixels(image))


def _grey(image: np.ndarray) -> np.ndarray:
    if pixels(image, (1, 3)).shape[2:] != (3,):
        return image
    return cv2.cvtColor(image.astype(np.float32) if image.dtype == np.float64 else image, cv2.COLOR_RGB2GRAY)


def brightness(image: Any, factor: float) -> Any:
    return (
        ImageEnhance.Brightness(image).enhance(factor)
        if is_pil(image)
        else _blended(image, factor, np.zeros_like)
    )


def contrast(image: Any, factor: float) -> Any:
    if is_pil(image):
        return ImageEnhance.Contrast(image).enhance(factor)

    def stretched(each: np.ndarray) -> np.ndarray:
        mean = cv2.mean(_grey(each))[0]
        return cv2.addWeighted(each, factor, each, 0, (1 - factor) * mean)

    return with_opencv(stretched, pixels(image))


def saturation(image: Any, factor: float) -> Any:
    if is_pil(image):
        return ImageEnhance.Color(image).enhance(factor)
    channels = images.get_image_num_channels(image)
    return _blended(image, factor, lambda each: cv2.merge([_grey(each).astype(each.dtype)] * channels))


def sharpness(image: Any, factor: float) -> Any:
    def smoothed(each: np.ndarray) -> np.ndarray:
        result = each.copy()
        result[1:-1, 1:-1] = like(cv2.filter2D(each, -1, _SMOOTHING), each)[1:-1, 1:-1]
        return result

    return (
        ImageEnhance.Sharpness(image).enhance(factor) if is_pil(image) else _blended(image, factor, smoothed)
    )


def hue(image: Any, turn: float) -> Any:
    if images.get_image_num_channels(image) == 1:
        return image
    shift = np.uint8(int(turn * 255) % 256)
    if is_pil(image):
        angle, *rest = image.convert("HSV").split()
        return Image.merge("HSV", [Image.fromarray(np.array(angle) + shift), *rest]).convert(image.mode)
    if pixels(image, (3,)).dtype != np.uint8:
        hsv = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + 360 * turn) % 360
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB).astype(image.dtype)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += shift
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def posterized(image: Any, bits: int) -> np.ndarray:
    return _bytes(image) & np.uint8(0xFF00 >> bits & 0xFF)


def solarized(image: Any, low: float, high: float) -> np.ndarray:
    """With equal bounds, everything from there up is inverted."""
    array = pixels(image)

    def inverted_within(levels: np.ndarray) -> np.ndarray:
        return np.where((levels >= low) & ((levels <= high) | (low == high)), 255 - levels, levels)

    return _looked_up(array, inverted_within(_LEVELS)) if array.dtype == np.uint8 else inverted_within(array)


class AdjustBrightness(Transform):
    """Multiplies each pixel by a factor."""

    def __init__(self, brightness_factor: float) -> None:
        self.brightness_factor = number(self, "brightness_factor", brightness_factor)

    def _apply(self, value: Any) -> Any:
        return brightness(value, self.brightness_factor)


class AdjustContrast(Transform):
    """Scales each pixel's distance from the mean grey."""

    def __init__(self, contrast_factor: float) -> None:
        self.contrast_factor = number(self, "contrast_factor", contrast_factor)

    def _apply(self, value: Any) -> Any:
        return contrast(value, self.contrast_factor)


class AdjustSaturation(Transform):
    """Scales each pixel's distance from its own grey."""

    def __init__(self, saturation_factor: float) -> None:
        self.saturation_factor = number(self, "saturation_factor", saturation_factor)

    def _apply(self, value: Any) -> Any:
        return saturation(value, self.saturation_factor)


class AdjustSharpness(Transform):
    """Blurs below 1, and sharpens above."""

    def __init__(self, sharpness_factor: float) -> None:
        self.sharpness_factor = number(self, "sharpness_factor", sharpness_factor)

    def _apply(self, value: Any) -> Any:
        return sharpness(pixels(value), self.sharpness_factor)


class AdjustHue(Transform):
    """Turns the colour wheel by a share of the circle, from -0.5 to 0.5."""

    def __init__(self, hue_factor: float) -> None:
        self.hue_factor = number(self, "hue_factor", hue_factor, "[-0.5, 0.5]")

    def _apply(self, value: Any) -> Any:
        return hue(value, self.hue_factor)


class AdjustGamma(Transform):
    """`gain * image ** gamma`, on a scale where white is 1: floats as they are, and uint8 over 255."""

    def __init__(self, gamma: float, gain: float = 1) -> None:
        self.gamma, self.gain = number(self, "gamma", gamma), number(self, "gain", gain, "(-inf, inf)")

    def _apply(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return (self.gain * value**self.gamma).clip(0, 1)
        levels = self.gain * (_LEVELS / 255) ** self.gamma * 255.999
        return like(_looked_up(value, levels.clip(0, 255)), value)


class AutoContrast(Transform):
    """Stretches each channel to the full range, less `cutoff` percent at each end and the `ignore` levels."""

    def __init__(self, cutoff: float = 0.0, ignore: int | Sequence[int] | None = None) -> None:
        self.cutoff = number(self, "cutoff", cutoff, "[0, 50)")
        self.ignore = [
            int(number(self, "ignore", x, "[0, 255]")) for x in np.ravel(() if ignore is None else ignore)
        ]

    def _stretched(self, channel: np.ndarray) -> np.ndarray:
        counts = cv2.calcHist([channel], [0], None, [256], [0, 256]).ravel().astype(np.int64)
        counts[self.ignore] = 0
        cut = int(counts.sum() * self.cutoff / 100)
        low, high = (counts.cumsum() > cut).argmax(), 255 - (counts[::-1].cumsum() > cut).argmax()
        if high <= low:
            return channel
        scale = np.float32(255) / np.float32(high - low)
        return _looked_up(
            channel, (_LEVELS.astype(np.float32) * scale - np.float32(low) * scale).clip(0, 255)
        )

    def _apply(self, value: Any) -> Any:
        if is_pil(value):
            return ImageOps.autocontrast(value, self.cutoff, self.ignore)
        return _by_channel(value, self._stretched)


class Equalize(Transform):
    """Flattens each channel's histogram."""

    def _apply(self, value: Any) -> Any:
        return ImageOps.equalize(value) if is_pil(value) else _by_channel(value, cv2.equalizeHist)


class Invert(Transform):
    """`255 - image`."""

    def _apply(self, value: Any) -> Any:
        return like(255 - pixels(value), value)


class Posterize(Transform):
    """Keeps the highest `bits` of each channel."""

    def __init__(self, bits: int) -> None:
        self.bits = int(number(self, "bits", integer(self, "bits", bits, 0), "[0, 8]"))

    def _apply(self, value: Any) -> Any:
        return posterized(value, self.bits)


class Solarize(Transform):
    """Inverts the levels within `threshold`, or with one number, from it up."""

    def __init__(self, threshold: float | Sequence[float]) -> None:
        bounds = images.several(self, "threshold", threshold, 1, 2)
        self.threshold = images.span(self, "threshold", (bounds[0], bounds[-1]), "[0, 255]")

    def _apply(self, value: Any) -> Any:
        return solarized(value, *self.threshold)


class GaussianBlur(Transform):
    """Blurs with an odd `kernel_size` and a `sigma`, each one number or (x, y).

    By default sigma suits the size.
    """

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] | None = None
    ) -> None:
        self.kernel_size = images.pair(self, "kernel_size", kernel_size)
        if not all(size % 2 for size in self.kernel_size):
            raise refusal(self, f"'kernel_size' must be odd, but got {kernel_size}.")
        given = [number(self, "sigma", each) for each in images.several(self, "sigma", sigma or 0, 1, 2)]
        self.sigma = [each or 0.15 * size + 0.35 for each, size in zip(given * 2, self.kernel_size)]

    def _apply(self, value: Any) -> Any:
        across, down = self.sigma
        return with_opencv(
            lambda each: cv2.GaussianBlur(each, self.kernel_size, across, sigmaY=down), pixels(value)
        )


class Grayscale(Transform):
    """Grey, in one channel or three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise refusal(self, f"'num_output_channels' must be 1 or 3, but got {num_output_channels!r}.")
        self.num_output_channels = num_output_channels

    def _apply(self, value: Any) -> Any:
        grey = to_pil(value).convert("L")
        result = grey.convert("RGB") if self.num_output_channels == 3 else grey
        return result if is_pil(value) else like(result, value)


class ConvertMode(enum.IntEnum):
    """The conversions of `ConvertColor`, by OpenCV's names and numbers."""

    COLOR_BGR2BGRA = COLOR_RGB2RGBA = 0
    COLOR_BGRA2BGR = COLOR_RGBA2RGB = 1
    COLOR_BGR2RGBA = COLOR_RGB2BGRA = 2
    COLOR_RGBA2BGR = COLOR_BGRA2RGB = 3
    COLOR_BGR2RGB = COLOR_RGB2BGR = 4
    COLOR_BGRA2RGBA = COLOR_RGBA2BGRA = 5
    COLOR_BGR2GRAY = 6
    COLOR_RGB2GRAY = 7
    COLOR_GRAY2BGR = COLOR_GRAY2RGB = 8
    COLOR_GRAY2BGRA = COLOR_GRAY2RGBA = 9
    COLOR_BGRA2GRAY = 10
    COLOR_RGBA2GRAY = 11


class ConvertColor(Transform):
    """Changes the order or number of the channels."""

    def __init__(self, convert_mode: ConvertMode) -> None:
        self.convert_mode = images.member(self, "convert_mode", convert_mode, ConvertMode)

    def _apply(self, value: Any) -> Any:
        channels = (1,) if "_GRAY" in self.convert_mode.name else (1, 3, 4)
        return cv2.cvtColor(pixels(value, channels), int(self.convert_mode))


class RgbToHsv(Transform):
    """Hue, saturation and value, of an image or a batch. Hue and saturation are from 0 to 1."""

    def __init__(self, is_hwc: bool = False) -> None:
        self.is_hwc = flag(self, "is_hwc", is_hwc)

    def _converted(self, channels: np.ndarray) -> Sequence[np.ndarray]:
        (red, green, blue), most = channels, channels.max(0)
        chroma = most - channels.min(0)
        spread = np.where(chroma == 0, 1, chroma)
        sixths = np.select(
            [red == most, green == most],
            [(green - blue) / spread, 2 + (blue - red) / spread],
            4 + (red - green) / spread,
        )
        return sixths / 6 % 1, chroma / np.where(most == 0, 1, most), most

    def _apply(self, value: np.ndarray) -> np.ndarray:
        axis = -1 if self.is_hwc else -3
        if value.ndim not in (3, 4) or value.shape[axis] != 3:
            raise ValueError(f"there must be 3 channels {'last' if self.is_hwc else 'first'}: {value.shape}.")
        return np.stack(self._converted(np.moveaxis(value, axis, 0).astype(np.float64)), axis)


class HsvToRgb(RgbToHsv):
    """The inverse of `RgbToHsv`."""

    def _converted(self, channels: np.ndarray) -> Sequence[np.ndarray]:
        angle, purity, level = channels
        places = [(start + 6 * angle) % 6 for start in (5, 3, 1)]
        return [level * (1 - purity * np.minimum(place, 4 - place).clip(0, 1)) for place in places]


class _SometimesOnArray(Sometimes):
    def _sample(self, value: Any, draws: Draws) -> Any:
        return super()._sample(pixels(value), draws)


class RandomAdjustSharpness(_SometimesOnArray):
    """`AdjustSharpness` with probability `prob`."""

    def __init__(self, degree: float, prob: float = 0.5) -> None:
        super().__init__(prob)
        self.degree = number(self, "degree", degree)

    def _apply(self, value: Any) -> Any:
        return sharpness(value, self.degree)


class RandomAutoContrast(_SometimesOnArray, AutoContrast):
    """`AutoContrast` with probability `prob`."""

    def __init__(
        self, cutoff: float = 0.0, ignore: int | Sequence[int] | None = None, prob: float = 0.5
    ) -> None:
        Sometimes.__init__(self, prob)
        AutoContrast.__init__(self, cutoff, ignore)


class RandomEqualize(_SometimesOnArray, Equalize):
    """`Equalize` with probability `prob`."""


class RandomInvert(_SometimesOnArray, Invert):
    """`Invert` with probability `prob`."""


class RandomGrayscale(Sometimes):
    """Turns grey with probability `prob`, keeping the number of channels."""

    def __init__(self, prob: float = 0.1) -> None:
        super().__init__(prob)

    def _apply(self, value: Any) -> Any:
        return Grayscale(images.get_image_num_channels(value))._apply(value)


class RandomColor(RandomTransform):
    """`AdjustSaturation` by a factor within `degrees`."""

    def __init__(self, degrees: Sequence[float] = (0.1, 1.9)) -> None:
        self.degrees = images.span(self, "degrees", degrees)

    def _sample(self, value: Any, draws: Draws) -> Any:
        return saturation(value, draws.uniform(*self.degrees))


class RandomSharpness(RandomColor):
    """`AdjustSharpness` by a factor within `degrees`."""

    def _sample(self, value: Any, draws: Draws) -> Any:
        return sharpness(value, draws.uniform(*self.degrees))


_ADJUSTMENTS = brightness, contrast, saturation, hue


class RandomColorAdjust(RandomTransform):
    """Four adjustments in a random order. Each takes (least, most), or how far to go from no change."""

    def __init__(
        self, brightness: Any = (1, 1), contrast: Any = (1, 1), saturation: Any = (1, 1), hue: Any = (0, 0)
    ) -> None:
        self._adjustments = []
        for function, given in zip(_ADJUSTMENTS, (brightness, contrast, saturation, hue)):
            name = function.__name__
            neutral, least, interval = (0, -np.inf, "[-0.5, 0.5]") if name == "hue" else (1, 0, "[0, inf)")
            if not isinstance(given, list | tuple):
                given = max(least, neutral - number(self, name, given)), neutral + given
            if (bounds := images.span(self, name, given, interval)) != (neutral, neutral):
                self._adjustments.append((function, bounds))

    def _sample(self, value: Any, draws: Draws) -> Any:
        for function, bounds in draws.shuffled(self._adjustments):
            value = function(value, draws.uniform(*bounds))
        return value


class RandomPosterize(RandomTransform):
    """`Posterize` to a number of bits within `bits`."""

    def __init__(self, bits: int | Sequence[int] = (8, 8)) -> None:
        self.bits = images.pair(self, "bits", bits)
        images.span(self, "bits", self.bits, "[1, 8]")

    def _sample(self, value: Any, draws: Draws) -> Any:
        return posterized(value, draws.integer(*self.bits))


class RandomSolarize(RandomTransform):
    """`Solarize` between two random levels within `threshold`."""

    def __init__(self, threshold: Sequence[int] = (0, 255)) -> None:
        self.threshold = list(map(int, images.span(self, "threshold", threshold, "[0, 255]")))

    def _sample(self, value: Any, draws: Draws) -> Any:
        low, high = sorted(draws.integer(*self.threshold) for _ in range(2))
        return solarized(value, low, high)


class RandomLighting(RandomTransform):
    """Adds noise of deviation `alpha` along the principal components of ImageNet's colours."""

    _components = np.array(
        [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
    )
    _strengths = np.array([55.46, 4.794, 1.148])

    def __init__(self, alpha: float = 0.05) -> None:
        self.alpha = number(self, "alpha", alpha)

    def _sample(self, value: Any, draws: Draws) -> Any:
        image = pixels(value, (3,))
        shift = self._components @ (self._strengths * draws.generator().normal(0, self.alpha, 3))
        return like(with_opencv(lambda each: cv2.add(each, (*shift, 0)), image), value)
