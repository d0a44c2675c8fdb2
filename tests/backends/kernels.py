"""Programs with awkward sizes, each with its answer from NumPy, for trying on every target."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ir.graphs import graph_of
from numpy.lib.stride_tricks import sliding_window_view

import mycena as ms
from mycena import ops


class Kernel(NamedTuple):
    function: Callable
    reference: Callable
    arrays: list

    def check(self, results):
        wanted = self.reference(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in self.arrays))
        for got, want in zip(results, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
            assert got.shape == np.shape(want)
            tolerance = max(2e-6, np.finfo(got.dtype).eps) if got.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * float(np.abs(want).max()))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(limit, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(0, limit, shape).astype(dtype)


def alike(function, *arrays):
    """A kernel that is spelled the same for tensors and arrays."""
    return Kernel(function, function, list(arrays))


def convolve(x, kernel, stride, padding, groups):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, kernel.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    pairs = zip(np.split(windows, groups, 1), np.split(kernel, groups))
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)


def convolution(shape, outputs, size, stride=1, padding=0, groups=1):
    return Kernel(
        lambda x, kernel: ops.conv2d(x, kernel, None, stride, "pad", padding, 1, groups),
        lambda x, kernel: convolve(x, kernel, stride, padding, groups),
        [normal(*shape), normal(outputs, shape[1] // groups, size, size)],
    )


def convolution_gradients(x, kernel, weights):
    """For stride 1 and a 3 by 3 kernel padded by 1, both are convolutions themselves."""
    return (
        convolve(weights, kernel.swapaxes(0, 1)[:, :, ::-1, ::-1], 1, 1, 1),
        convolve(x.swapaxes(0, 1), weights.swapaxes(0, 1), 1, 1, 1).swapaxes(0, 1),
    )


def scattered(table, rows, values):
    total = np.zeros_like(table)
    np.add.at(total, rows, values)
    return total


def tails(*arrays):
    return tuple(result for x in arrays for result in (x * 3 - 1, (x - 9).max(axis=1), (x + 1).sum(0)))


KERNELS = {
    "product": alike(lambda a, b: a @ b, normal(37, 53), normal(53, 71)),
    "tiled product": alike(lambda a, b: a @ b.T, normal(205, 301), normal(131, 301)),
    "thin products": alike(
        lambda a, b: (a.T @ b, a[:, :1].T @ b, b.T @ a[:, :1]), normal(67, 3), normal(67, 5)
    ),
    "batched float64 product": alike(lambda a: a @ a.transpose(0, 2, 1), normal(3, 13, 9, dtype=np.float64)),
    "integer product": alike(lambda a, b: a @ b, integers(99, 5, 19), integers(99, 19, 11)),
    "convolution": convolution((2, 5, 9, 11), 19, 3, padding=1),
    "strided convolution": convolution((3, 3, 12, 13), 7, 5, stride=2),
    "pointwise convolution": convolution((2, 19, 5, 7), 21, 1),
    "depthwise convolution": convolution((2, 19, 7, 9), 19, 3, stride=2, padding=1, groups=19),
    "convolution gradients": Kernel(
        ms.grad(lambda x, kernel, weights: (ops.conv2d(x, kernel, pad_mode="same") * weights).sum(), (0, 1)),
        convolution_gradients,
        [normal(2, 5, 7, 9), normal(11, 5, 3, 3), normal(2, 11, 7, 9)],
    ),
    "pooling": Kernel(
        lambda x: ops.max_pool2d(x, 3, 2),
        lambda x: sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5)),
        [normal(2, 3, 9, 37)],
    ),
    "transposes": alike(lambda a, b: (a.T + 1, b.transpose(2, 0, 1) * 2), normal(131, 67), normal(5, 19, 35)),
    "narrow and wide transposes": alike(
        lambda a, b: (a.T + 1, b.T + 1), integers(99, 67, 35, dtype=np.int8), normal(35, 21, dtype=np.float64)
    ),
    "tails": alike(tails, *(normal(3, width) for width in (1, 3, 7, 17, 67))),
    "narrow tails": alike(
        lambda a, b, c: (a * 3, b * 2, c > 0),
        integers(40, 67, dtype=np.int8),
        normal(35, dtype=np.float16),
        normal(21),
    ),
    "strides and reversals": alike(
        lambda x: (x[::2] + 1, x[::-1] + 1, x[::-3] + 1, x[::2].sum()), normal(67)
    ),
    "concatenation": Kernel(
        lambda *pieces: ops.concat(pieces, 1),
        lambda *pieces: np.concatenate(pieces, 1),
        [normal(3, 5), normal(3, 19)],
    ),
    "softmax": Kernel(
        lambda x: ops.softmax(x, -1),
        lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
        [normal(301, 67)],
    ),
    "maths": Kernel(
        lambda x: (ops.tanh(x), ops.sin(x), ops.floor(x), ops.log(x * x + 1)),
        lambda x: (np.tanh(x), np.sin(x), np.floor(x), np.log(x * x + 1)),
        [normal(37)],
    ),
    "gathers": alike(lambda table, rows: (table[rows], table[:, 4][rows]), normal(7, 5), integers(7, 35)),
    "scatter": Kernel(
        ms.grad(lambda table, rows, values: (table[rows] * values).sum()),
        scattered,
        [normal(7, 19), integers(7, 35), normal(35, 19)],
    ),
}


@functools.cache
def graph(name):
    return graph_of(KERNELS[name].function, *KERNELS[name].arrays)
