"""Measures of images of shape (batch, channels, height, width), whose pixels run up to `max_val`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mycena import ops
from mycena.common.dispatch import as_tensor
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float32
from mycena.nn.arguments import integer, number, refusal
from mycena.nn.cell import Cell

__all__ = ["MSSSIM", "PSNR", "SSIM", "ImageGradients"]


def _checked(cell: Cell, *images: Tensor) -> None:
    shapes = [as_tensor(image, cell.cls_name).shape for image in images]
    if len(shapes[0]) != 4 or shapes[0] != shapes[-1]:
        raise refusal(cell, f"images must have one shape of four axes, but got {shapes}.")


class ImageGradients(Cell):
    """Each pixel's difference from the one below and from the one to its right, or zero at the edge."""

    def construct(self, images: Tensor) -> tuple[Tensor, Tensor]:
        _checked(self, images)
        down, across = images[:, :, 1:] - images[:, :, :-1], images[..., 1:] - images[..., :-1]
        return ops.pad(down, (0, 0, 0, 1)), ops.pad(across, (0, 1))


class _Comparison(Cell):
    def __init__(self, max_val: float = 1.0) -> None:
        super().__init__()
        self.max_val = number(self, "max_val", max_val, "(0, inf)")

    def _scaled(self, *images: Tensor) -> list[Tensor]:
        _checked(self, *images)
        return [image.astype(float32) / self.max_val for image in images]


class PSNR(_Comparison):
    """The peak signal-to-noise ratio of each pair of images, in decibels."""

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        first, second = self._scaled(img1, img2)
        return ops.log(ops.mean(ops.square(first - second), (1, 2, 3))) * (-10 / math.log(10))


class SSIM(_Comparison):
    """The structural similarity of each pair of images, under a Gaussian window (Wang et al., 2004)."""

    def __init__(
        self,
        max_val: float = 1.0,
        filter_size: int = 11,
        filter_sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
    ) -> None:
        super().__init__(max_val)
        self.filter_size = integer(self, "filter_size", filter_size)
        self.filter_sigma = number(self, "filter_sigma", filter_sigma, "(0, inf)")
        self.k1, self.k2 = number(self, "k1", k1), number(self, "k2", k2)
        bell = np.exp(-0.5 * ((np.arange(filter_size) - (filter_size - 1) // 2) / filter_sigma) ** 2)
        self._window = Tensor((bell / bell.sum()).reshape(1, 1, 1, -1), float32)

    def _blurred(self, x: Tensor) -> Tensor:
        planes = ops.reshape(x, (-1, 1, *x.shape[2:]))
        planes = ops.conv2d(ops.conv2d(planes, self._window), ops.swapaxes(self._window, 2, 3))
        return ops.reshape(planes, (*x.shape[:2], *planes.shape[2:]))

    def _similarities(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """For each channel, the whole measure, and its part for contrast and structure."""
        left, right = self._blurred(first), self._blurred(second)
        shared, apart = left * right, left * left + right * right
        covariance = self._blurred(first * second) - shared
        variances = self._blurred(first * first + second * second) - apart
        structure = (2 * covariance + self.k2**2) / (variances + self.k2**2)
        whole = structure * (2 * shared + self.k1**2) / (apart + self.k1**2)
        return ops.mean(whole, (2, 3)), ops.mean(structure, (2, 3))

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        return ops.mean(self._similarities(*self._scaled(img1, img2))[0], 1)


class MSSSIM(SSIM):
    """`SSIM` at successively halved scales, each raised to one of `power_factors` (Wang et al., 2003)."""

    def __init__(
        self,
        max_val: float = 1.0,
        power_factors: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
        filter_size: int = 11,
        filter_sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
    ) -> None:
        super().__init__(max_val, filter_size, filter_sigma, k1, k2)
        self.power_factors = tuple(number(self, "power_factors", power) for power in power_factors)

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        images, factors = self._scaled(img1, img2), []
        for power in self.power_factors[:-1]:
            factors.append(ops.relu(self._similarities(*images)[1]) ** power)
            images = [ops.avg_pool2d(image, 2, 2) for image in images]
        last = ops.relu(self._similarities(*images)[0]) ** self.power_factors[-1]
        return ops.mean(math.prod(factors, start=last), 1)
