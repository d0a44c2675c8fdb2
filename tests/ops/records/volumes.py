"""Convolution and pooling over any number of axes. The references visit one position at a time."""

import numpy as np
from ops.harness import Record, call, normal, raises, uniform

from mycena import ops


def window(position, stride, sizes, dilation=1):
    starts = np.multiply(position, stride)
    return ..., *(slice(at, at + (size - 1) * dilation + 1, dilation) for at, size in zip(starts, sizes))


def over_windows(combine, x, size, stride, padding=0, fill=0):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    counts = [(extent - size) // stride + 1 for extent in x.shape[2:]]
    cells = [
        combine(x[window(at, stride, [size] * rank)].reshape(*x.shape[:2], -1)) for at in np.ndindex(*counts)
    ]
    return np.stack(cells, -1).reshape(*cells[0].shape, *counts)


def conv3d(x, weight, bias, stride, mode, padding):
    flat = weight.reshape(*weight.shape[:2], -1)
    return over_windows(
        lambda taps: np.einsum("nck,ock->no", taps, flat) + bias, x, weight.shape[2], stride, padding
    )


def conv_transpose(x, weight, bias=None, stride=1, padding=0, extra=0, groups=1, dilation=1):
    sizes = weight.shape[2:]
    spans = [
        (count - 1) * stride + (size - 1) * dilation + 1 + extra for count, size in zip(x.shape[2:], sizes)
    ]
    result = np.zeros((len(x), weight.shape[1] * groups, *spans))
    for at in np.ndindex(x.shape[2:]):
        parts = zip(np.split(x[..., *at], groups, 1), np.split(weight, groups))
        result[window(at, stride, sizes, dilation)] += np.hstack([np.tensordot(*part, 1) for part in parts])
    result = result[..., *(slice(padding, span - padding) for span in spans)]
    return result if bias is None else result + bias[:, None, None]


def maxima(x, cells):
    """Values and flat positions, given for each sample and channel the slices along each axis."""
    numbers = np.arange(x[0, 0].size).reshape(x.shape[2:])
    positions = np.zeros((*x.shape[:2], *map(len, cells(0, 0))), np.int64)
    for sample, channel, *at in np.ndindex(positions.shape):
        cell = tuple(ranges[each] for ranges, each in zip(cells(sample, channel), at))
        positions[sample, channel, *at] = numbers[cell].ravel()[x[sample, channel][cell].argmax()]
    values = np.take_along_axis(x.reshape(*x.shape[:2], -1), positions.reshape(*x.shape[:2], -1), 2)
    return values.reshape(positions.shape), positions


def adaptive_max_pool2d(x, size, return_indices=False):
    cells = [
        [slice(at * extent // bins, -(-(at + 1) * extent // bins)) for at in range(bins)]
        for extent, bins in zip(x.shape[2:], size)
    ]
    result = maxima(x, lambda *_: cells)
    return result if return_indices else result[0]


SHIFTS = uniform(0, 1, 2, 2, 2).astype(np.float32)


def fractional_max_pool2d(x, size, counts, ratio, return_indices, shifts):
    def ranges(extent, count, shift):
        step = (extent - size) / (count - 1)
        starts = [int((at + shift) * step) - int(shift * step) for at in range(count - 1)]
        return [slice(start, start + size) for start in (*starts, extent - size)]

    return maxima(x, lambda *at: list(map(ranges, x.shape[2:], counts, shifts[at][::-1])))


def max_unpool2d(x, positions, size, output_size):
    result = np.zeros((*x.shape[:2], np.prod(output_size)))
    np.put_along_axis(result, positions.reshape(*x.shape[:2], -1), x.reshape(*x.shape[:2], -1), 2)
    return result.reshape(*x.shape[:2], *output_size)


X, VOLUME = normal(2, 2, 5, 7), normal(1, 2, 3, 4, 5)

RECORDS = [
    Record(ops.conv3d, conv3d, [call(VOLUME, normal(3, 2, 2, 2, 2), normal(3), 1, "pad", 1)], floor=4),
    Record(
        ops.conv_transpose2d,
        conv_transpose,
        [
            call(normal(2, 4, 3, 2), normal(4, 3, 3, 2), normal(6), 2, 1, 1, 2),
            call(X, normal(2, 3, 2, 2), None, 1, 2, 1, 1, 2),
        ],
        [call(X, normal(2, 1, 1, 1), None, 3), call(normal(0, 2, 2, 2), normal(2, 1, 2, 2))],
        [
            raises(ValueError, "does not fit", X, normal(3, 3, 2, 2)),
            raises(ValueError, "output_padding", X, normal(2, 3, 2, 2), output_padding=1),
            raises(ValueError, "would give", X, normal(2, 3, 2, 2), padding=3),
        ],
        floor=4,
    ),
    Record(
        ops.max_pool3d,
        lambda x, *window: over_windows(lambda taps: taps.max(-1), x, *window, -np.inf),
        [call(VOLUME, 2, 2, 1)],
    ),
    Record(
        ops.avg_pool1d,
        lambda *arguments: over_windows(lambda taps: taps.mean(-1), *arguments),
        [call(normal(2, 3, 8), 3, 2, 1)],
    ),
    Record(
        ops.lp_pool2d,
        lambda x, power, *window: over_windows(lambda taps: np.linalg.norm(taps, power, -1), x, *window),
        [call(X, 2, 2, 2)],
        [call(np.zeros((1, 1, 2, 2)), 3, 2, 1)],
    ),
    Record(
        ops.adaptive_max_pool2d,
        adaptive_max_pool2d,
        [call(X, (3, 4)), call(X, (6, 2), True)],
        [call(np.where(X > 1, np.nan, X.round()), (2, 3), True), call(X, (1, 7), True)],
        [raises(ValueError, "output_size", X, (0, 2))],
    ),
    Record(
        ops.fractional_max_pool2d,
        fractional_max_pool2d,
        [call(X, 2, (3, 4), None, True, SHIFTS)],
        invalid=[raises(ValueError, "do not fit", X, 2, 5), raises(ValueError, "output_ratio", X, 2)],
    ),
    Record(
        ops.max_unpool2d,
        max_unpool2d,
        [call(normal(1, 2, 1, 2), np.array([[[[5, 3]], [[0, 9]]]]), 2, output_size=(2, 5))],
        invalid=[raises(IndexError, "max_unpool", normal(1, 1, 1, 1), np.full((1, 1, 1, 1), 4), 2)],
    ),
]
