"""Resizing, sampling and rearranging images. The references build matrices, or visit each point."""

import colorsys
import itertools
import math

import numpy as np
from ops.harness import Record, call, integers, normal, raises, uniform

from mycena import ops


def cubic(distance, slope):
    if distance <= 1:
        return (slope + 2) * distance**3 - (slope + 3) * distance**2 + 1
    return slope * (distance**3 - 5 * distance**2 + 8 * distance - 4)


def neighbours(point, mode, slope=-0.75):
    """Pairs of a pixel and its weight."""
    below = math.floor(point)
    if mode == "bicubic":
        return [(at, cubic(abs(point - at), slope)) for at in range(below - 1, below + 3)]
    return [(below, below + 1 - point), (below + 1, point - below)]


def resizing(old, new, step, mode, corners):
    matrix = np.zeros((new, old))
    for at, row in enumerate(matrix):
        point = at * (old - 1) / max(new - 1, 1) if corners else (at + 0.5) * step - 0.5
        if mode.startswith("nearest"):
            row[min(int((at + 0.5 * (mode != "nearest")) * step), old - 1)] = 1
        elif mode == "bicubic" and not corners:
            for pixel, weight in neighbours(round(point * 1024) / 1024, mode, -0.5):
                if 0 <= pixel < old:
                    row[pixel] = weight
            row /= row.sum()
        else:
            for pixel, weight in neighbours(round(point * 1024) / 1024 if mode == "bicubic" else point, mode):
                row[np.clip(pixel, 0, old - 1)] += weight
    return matrix


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=False):
    for axis, old in enumerate(x.shape[2:], 2):
        new = int(old * scale_factor) if size is None else size[axis - 2]
        matrix = resizing(old, new, old / new if size else 1 / scale_factor, mode, align_corners)
        x = np.moveaxis(np.tensordot(matrix.astype(x.dtype), x, (1, axis)), 0, axis)
    return x


def folded(point, extent, padding, corners):
    low, high = (0, extent - 1) if corners else (-0.5, extent - 0.5)
    while padding == "reflection" and not low <= point <= high:
        point = 2 * (low if point < low else high) - point
    return point if padding == "zeros" else min(max(point, 0), extent - 1)


def value_at(image, point, mode="bilinear", fold=lambda pixel, extent: pixel):
    total = np.zeros(len(image))
    choices = [[(round(each), 1)] if mode == "nearest" else neighbours(each, mode) for each in point]
    for pairs in itertools.product(*choices):
        pixel = [int(fold(at, extent)) for (at, _), extent in zip(pairs, image.shape[1:])]
        if all(0 <= at < extent for at, extent in zip(pixel, image.shape[1:])):
            total += image[:, *pixel] * math.prod(weight for _, weight in pairs)
    return total


def grid_sample(x, grid, mode="bilinear", padding="zeros", corners=False):
    def fold(point, extent):
        return folded(point, extent, padding, corners)

    result = np.zeros((*grid.shape[:-1], x.shape[1]))
    for at in np.ndindex(grid.shape[:-1]):
        units, extents = (grid[at][::-1] + 1) / 2, np.array(x.shape[2:])
        point = units * (extents - 1) if corners else units * extents - 0.5
        if mode == "bicubic":
            result[at] = value_at(x[at[0]], point, mode, fold)
        else:
            result[at] = value_at(x[at[0]], list(map(fold, point, extents)), mode)
    return np.moveaxis(result, -1, 1)


def affine_grid(theta, size, corners=False):
    lines = [np.linspace(-1, 1, count) * (1 if corners else 1 - 1 / count) for count in size[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("...k,njk->n...j", points, theta)


def crop_and_resize(images, boxes, owners, size, method="bilinear", outside=0.0):
    result, last = np.full((len(boxes), *size, images.shape[3]), outside), np.array(images.shape[1:3]) - 1
    for box, *at in np.ndindex(result.shape[:3]):
        point = (boxes[box, :2] + (boxes[box, 2:] - boxes[box, :2]) * at / (np.array(size) - 1)) * last
        if np.all((point >= 0) & (point <= last)):
            result[box, *at] = value_at(images[owners[box]].transpose(2, 0, 1), point, method)
    return result


def deformable_conv2d(x, weight, offsets, kernel, strides, padding, bias):
    across, down, scales = offsets.reshape(len(x), 3, *kernel, *offsets.shape[2:]).swapaxes(0, 1)
    result = np.zeros((len(x), len(weight), *offsets.shape[2:])) + bias[:, None, None]
    for at in np.ndindex(scales.shape):
        sample, i, j, row, column = at
        point = (
            row * strides[2] + i - padding[0] + down[at],
            column * strides[3] + j - padding[2] + across[at],
        )
        result[sample, :, row, column] += weight[:, :, i, j] @ value_at(x[sample], point) * scales[at]
    return result


def unfold(x, kernel, dilation=1, padding=0, stride=1):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    spans = [(size - 1) * dilation + 1 for size in kernel]
    starts = itertools.product(
        *(range(0, extent - span + 1, stride) for extent, span in zip(x.shape[2:], spans))
    )
    windows = [x[:, :, i : i + spans[0] : dilation, j : j + spans[1] : dilation] for i, j in starts]
    return np.stack([window.reshape(len(x), -1) for window in windows], -1)


def fold(x, size, kernel, *options):
    shape = (len(x), x.shape[1] // math.prod(kernel), *size)
    numbers = unfold(np.arange(1, math.prod(shape) + 1).reshape(shape), kernel, *options)
    return np.bincount(numbers.ravel(), x.ravel(), math.prod(shape) + 1)[1:].reshape(shape)


def pixel_shuffle(x, block):
    result = np.zeros((len(x), x.shape[1] // block**2, x.shape[2] * block, x.shape[3] * block))
    for i, j in np.ndindex(block, block):
        result[:, :, i::block, j::block] = x[:, i * block + j :: block**2]
    return result


def pixel_unshuffle(x, block):
    parts = [x[:, :, i::block, j::block] for i, j in np.ndindex(block, block)]
    return np.stack(parts, 2).reshape(len(x), -1, *parts[0].shape[2:])


def by_pixel(function):
    return lambda x, *others: np.apply_along_axis(lambda pixel: function(*pixel, *others), -1, x)


def turned(red, green, blue, turn):
    hue, *others = colorsys.rgb_to_hsv(red, green, blue)
    return colorsys.hsv_to_rgb((hue + turn) % 1, *others)


X, GRID, COLOURS = normal(2, 2, 4, 5), uniform(-1.6, 1.6, 2, 3, 2, 2), uniform(0, 1, 2, 5, 3)

RECORDS = [
    Record(
        ops.interpolate,
        interpolate,
        [
            call(X, (7, 3), mode="bilinear"),
            call(X, (9, 1), mode="bilinear", align_corners=True),
            call(X, (8, 7)),
            call(X, scale_factor=1.7, mode="nearest-exact"),
            call(X, (7, 3), mode="bicubic"),
            call(normal(1, 2, 2, 1, 3), scale_factor=2.5, mode="trilinear"),
        ],
        [
            call(X, (6, 6), mode="bicubic", align_corners=True),
            call(integers(0, 9, 1, 2, 5), (7,)),
            call(normal(0, 2, 3), (4,), mode="linear"),
        ],
        [
            raises(ValueError, "exactly one", X),
            raises(ValueError, "3 axes", X, 3, mode="linear"),
            raises(ValueError, "positive", X, 0),
            raises(ValueError, "align_corners", X, 3, align_corners=True),
        ],
        floor=2,
    ),
    Record(
        ops.grid_sample,
        grid_sample,
        [
            call(X, GRID),
            call(X, GRID, "bicubic", "reflection", True),
            call(normal(1, 2, 3, 2, 4), uniform(-1.2, 1.2, 1, 2, 1, 2, 3), "bilinear", "border"),
        ],
        [call(X, GRID * 3, "nearest", "reflection")],
        [
            raises(ValueError, "does not fit", X, normal(2, 3, 2, 3)),
            raises(ValueError, "mode", X, GRID, "area"),
        ],
        floor=2,
    ),
    Record(
        ops.affine_grid,
        affine_grid,
        [call(normal(2, 2, 3), (2, 1, 3, 4))],
        [call(normal(1, 3, 4), (1, 1, 2, 3, 2), True)],
    ),
    Record(
        lambda images, *others: ops.crop_and_resize(images, *others).astype(images.dtype),
        crop_and_resize,
        [call(normal(2, 4, 5, 2), uniform(-0.2, 1.2, 3, 4), integers(0, 2, 3), (2, 3), "bilinear", 7.0)],
        [call(normal(2, 4, 5, 2), uniform(0, 1, 3, 4), integers(0, 2, 3), (2, 3), "nearest")],
        [raises(IndexError, "crop_and_resize", X, uniform(0, 1, 1, 4), np.array([2]), (2, 2))],
        name="crop_and_resize",
        floor=2,
    ),
    Record(
        ops.deformable_conv2d,
        deformable_conv2d,
        [call(X, normal(3, 2, 2, 2), normal(2, 12, 2, 4), (2, 2), (1, 1, 2, 1), (1, 0, 0, 0), normal(3))],
        floor=4,
    ),
    Record(
        ops.unfold, unfold, [call(X, (2, 3), 2, 1, 2)], invalid=[raises(ValueError, "does not fit", X, 6)]
    ),
    Record(
        ops.fold,
        fold,
        [call(normal(2, 8, 12), (4, 7), (2, 2), 1, 1, 2)],
        invalid=[raises(ValueError, "windows", normal(2, 8, 11), (4, 7), 2)],
    ),
    Record(
        ops.pixel_shuffle,
        pixel_shuffle,
        [call(normal(2, 8, 2, 3), 2)],
        invalid=[raises(ValueError, "squared", X, 2)],
    ),
    Record(
        ops.pixel_unshuffle,
        pixel_unshuffle,
        [call(normal(2, 2, 4, 6), 2)],
        invalid=[raises(ValueError, "multiples", X, 2)],
    ),
    Record(ops.channel_shuffle, lambda x, groups: x[:, [0, 3, 1, 4, 2, 5]], [call(normal(2, 6, 3), 2)]),
    Record(
        ops.mirror_pad,
        lambda x, pairs, mode: np.pad(x, pairs, mode.lower()),
        [call(normal(3, 4), ((3, 0), (1, 2)), "SYMMETRIC"), call(normal(3, 4), ((2, 0), (1, 2)), "REFLECT")],
        invalid=[raises(ValueError, "too short", normal(3), ((4, 0),), "SYMMETRIC")],
    ),
    Record(
        ops.RGBToHSV(),
        by_pixel(colorsys.rgb_to_hsv),
        [call(COLOURS)],
        [call(np.zeros((1, 3)))],
        name="RGBToHSV",
    ),
    Record(ops.AdjustHue(), by_pixel(turned), [call(COLOURS, -0.3)], name="AdjustHue"),
]
