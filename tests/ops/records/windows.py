"""Convolution and pooling. The references visit one output position at a time."""

import numpy as np
from ops.harness import Record, call, normal, raises

from mycena import ops


def both(value):
    return tuple(value) if isinstance(value, tuple) else (value, value)


def edges(padding):
    padding = both(padding)
    return [padding[:2], padding[2:]] if len(padding) == 4 else [(amount, amount) for amount in padding]


def conv2d(x, weight, bias=None, stride=1, pad_mode="valid", padding=0, dilation=1, groups=1):
    (down, across), gaps, amounts = both(stride), both(dilation), edges(padding)
    spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], gaps)]
    if pad_mode == "same":
        totals = [
            max(0, span - (extent % step or step))
            for extent, step, span in zip(x.shape[2:], both(stride), spans)
        ]
        amounts = [(total // 2, total - total // 2) for total in totals]
    x = np.pad(x, [(0, 0), (0, 0), *amounts])
    counts = (x.shape[2] - spans[0]) // down + 1, (x.shape[3] - spans[1]) // across + 1
    result = np.zeros((len(x), len(weight), *counts))
    for row, column in np.ndindex(counts):
        window = x[:, :, row * down :, column * across :][:, :, : spans[0] : gaps[0], : spans[1] : gaps[1]]
        parts = zip(np.split(window, groups, 1), np.split(weight, groups))
        result[:, :, row, column] = np.hstack([np.einsum("nchw,ochw->no", *part) for part in parts])
    return result if bias is None else result + bias[:, None, None]


def conv1d(x, weight, bias=None, stride=1, pad_mode="valid", padding=0, dilation=1, groups=1):
    return conv2d(
        x[:, :, None], weight[:, :, None], bias, (1, stride), pad_mode, (0, padding), (1, dilation), groups
    )[:, :, 0]


def taps(extent, size, stride, amounts, dilation, ceil_mode):
    """For each window along an axis, its positions in the input, and its size counting the padding."""
    before, after = amounts
    room = before + extent + after - (size - 1) * dilation - 1
    starts = [start - before for start in range(0, room + (stride if ceil_mode else 1), stride)]
    windows = [start + dilation * np.arange(size) for start in starts if start < extent]
    return [
        (window[(window >= 0) & (window < extent)], (window < extent + after).sum()) for window in windows
    ]


def pooled(x, combine, kernel, stride, padding, dilation, ceil_mode):
    rows, columns = map(
        taps, x.shape[-2:], both(kernel), both(stride), edges(padding), both(dilation), both(ceil_mode)
    )
    cells = [
        [
            combine(
                x[..., row[:, None], column].reshape(*x.shape[:-2], row.size * column.size),
                height * width,
                row,
                column,
            )
            for column, width in columns
        ]
        for row, height in rows
    ]
    return np.moveaxis(np.array(cells), (0, 1), (-2, -1))


def max_pool2d(x, kernel, stride=None, padding=0, dilation=1, return_indices=False, ceil_mode=False):
    def position(values, count, row, column):
        return (row[:, None] * x.shape[-1] + column).ravel()[values.argmax(-1)]

    layout = kernel, stride or kernel, padding, dilation, ceil_mode
    largest = pooled(x, lambda values, *_: values.max(-1), *layout)
    return (largest, pooled(x, position, *layout)) if return_indices else largest


def avg_pool2d(x, kernel, stride=1, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=0):
    def average(values, count, *_):
        return values.sum(-1) / (divisor_override or (count if count_include_pad else values.shape[-1]))

    return pooled(x, average, kernel, stride, padding, 1, ceil_mode)


def adaptive_avg_pool2d(x, size):
    rows, columns = (
        [slice(at * extent // bins, -(-(at + 1) * extent // bins)) for at in range(bins)]
        for extent, wanted in zip(x.shape[-2:], both(size))
        for bins in [wanted or extent]
    )
    cells = [[x[..., row, column].mean((-2, -1)) for column in columns] for row in rows]
    return np.moveaxis(np.array(cells), (0, 1), (-2, -1))


IMAGES = normal(2, 4, 7, 9)
FILTERS = normal(6, 4, 3, 3)
HOLES = np.where(normal(1, 2, 6, 6) > 1.5, np.nan, np.round(normal(1, 2, 6, 6, seed=1)))

RECORDS = [
    Record(
        ops.conv2d,
        conv2d,
        [
            call(IMAGES, normal(6, 2, 3, 2), normal(6), (2, 1), "pad", (1, 0, 2, 1), (1, 2), 2),
            call(IMAGES, FILTERS),
            call(IMAGES, FILTERS, pad_mode="same"),
            call(normal(2, 4, 8, 6), FILTERS, stride=2, pad_mode="same"),
            call(IMAGES, FILTERS, stride=3, pad_mode="pad", padding=(1, 2)),
            call(IMAGES, FILTERS, stride=2, pad_mode="same", dilation=2),
            call(IMAGES, normal(5, 4, 1, 1)),
            call(IMAGES, normal(5, 4, 1, 1), stride=2),
            call(IMAGES, normal(4, 1, 3, 3), pad_mode="same", groups=4),
            call(IMAGES, normal(8, 1, 3, 3), stride=2, groups=4),
            call(IMAGES, normal(3, 4, 7, 9)),
            call(normal(1, 1, 2, 2), normal(1, 1, 5, 5), pad_mode="pad", padding=3),
        ],
        [
            call(normal(0, 4, 5, 5), FILTERS),
            call(normal(3, 17, 13, 35), normal(33, 17, 3, 3), normal(33), pad_mode="same"),
            call(normal(1, 3, 37, 37), normal(19, 3, 7, 7), stride=2, pad_mode="pad", padding=3),
        ],
        [
            raises(ValueError, "channels", normal(2, 3, 7, 9), FILTERS),
            raises(ValueError, "groups", IMAGES, normal(5, 2, 3, 3), groups=2),
            raises(ValueError, "pad_mode", IMAGES, FILTERS, padding=1),
            raises(ValueError, "stride", IMAGES, FILTERS, stride=0),
            raises(ValueError, "conv2d", normal(1, 4, 2, 2), FILTERS),
        ],
        floor=4,
    ),
    Record(
        ops.conv1d,
        conv1d,
        [
            call(normal(2, 4, 11), normal(6, 2, 3), normal(6), 2, "pad", 1, 2, 2),
            call(normal(2, 3, 8), normal(5, 3, 4), pad_mode="same"),
        ],
    ),
    Record(
        ops.max_pool2d,
        max_pool2d,
        [
            call(IMAGES, 3, 2, 1),
            call(IMAGES, 2),
            call(IMAGES, (2, 3), (1, 2), dilation=2),
            call(IMAGES, 2, ceil_mode=True, return_indices=True),
        ],
        [
            call(HOLES, 2, return_indices=True),
            call(normal(0, 2, 4, 4), 2),
            call(normal(1, 3, 5, 67), 3, 1),
            call(-np.abs(IMAGES), 3, 1, 1),
        ],
        [raises(ValueError, "axes", normal(4, 4), 2), raises(ValueError, "kernel_size", IMAGES, 0, 1)],
    ),
    Record(
        ops.avg_pool2d,
        avg_pool2d,
        [
            call(IMAGES, 3, 2, 1, count_include_pad=False),
            call(IMAGES, 2, 2),
            call(IMAGES, (2, 3)),
            call(normal(1, 2, 8, 6), 3, 2, 1, ceil_mode=True),
            call(IMAGES, 3, 3, (1, 0, 0, 1), divisor_override=5),
        ],
        [call(HOLES, 2), call(normal(0, 2, 4, 4), 2), call(normal(1, 3, 5, 67), 3)],
        [raises(ValueError, "divisor_override", IMAGES, 2, divisor_override=-1)],
    ),
    Record(
        ops.adaptive_avg_pool2d,
        adaptive_avg_pool2d,
        [call(IMAGES, (3, 4)), call(IMAGES, 1), call(IMAGES, (None, 11))],
    ),
]
