"""The operators that `operators.py` times. To add one, add a row.

A row has the operands for a size, the small and the large size, and the call in Mycena and in PyTorch. A call
takes the framework's package and then the operands. With `layer=True` it takes only the package and the size,
and gives what is to be called on the operands.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    operands: Callable
    sizes: tuple[int, int]
    ours: Callable
    torch: Callable
    comparable: bool = True
    """Whether the two give the same numbers, which random draws and fresh weights do not."""
    layer: bool = False


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def indices(limit, *shape):
    return np.random.default_rng(1).integers(0, limit, shape)


def square(n):
    return [floats(n, n)]


def squares(n):
    return [floats(n, n), floats(n, n, seed=1)]


def vector(n):
    return [floats(n * n)]


def definite(n):
    x = floats(n, n)
    return [x @ x.T / n + np.eye(n, dtype=np.float32)]


def complexes(n):
    return [floats(n, 2 * n, seed=seed).view(np.complex64) for seed in (0, 1)]


def images(n):
    return [floats(n, 32, 8 * n, 8 * n)]


def sequences(n):
    return [floats(8 * n, 4 * n, 32 * n)]


def alike(operands, sizes, call, **options):
    """A case whose call is spelled the same on `mycena.ops` and on `torch`."""
    return Case(operands, sizes, lambda ms, *xs: call(ms.ops, *xs), call, **options)


def functional(operands, sizes, call):
    """The same, on `mycena.ops` and on `torch.nn.functional`."""
    return Case(
        operands, sizes, lambda ms, *xs: call(ms.ops, *xs), lambda torch, *xs: call(torch.nn.functional, *xs)
    )


def layer(operands, build):
    """A layer with weights of its own, built alike from each framework's `nn`."""
    both = [lambda package, size: build(package.nn, size)] * 2
    return Case(operands, BATCH, *both, comparable=False, layer=True)


WIDE, MEDIUM, CUBIC, BATCH = (16, 2048), (16, 1024), (16, 512), (1, 8)

FAMILIES = {
    "elementwise": {
        "add": alike(squares, WIDE, lambda f, x, y: f.add(x, y)),
        "tanh": alike(square, WIDE, lambda f, x: f.tanh(x)),
        "complex mul": alike(complexes, MEDIUM, lambda f, x, y: f.mul(x, y)),
        "lgamma": alike(lambda n: [abs(floats(n, n)) + 0.1], MEDIUM, lambda f, x: f.lgamma(x)),
        "erfinv": alike(lambda n: [np.tanh(floats(n, n)) * 0.99], MEDIUM, lambda f, x: f.erfinv(x)),
    },
    "reductions": {
        "sum": alike(square, WIDE, lambda f, x: f.sum(x, 0)),
        "argmax": alike(square, WIDE, lambda f, x: f.argmax(x, 1)),
        "logsumexp": alike(square, WIDE, lambda f, x: f.logsumexp(x, 1)),
    },
    "sorting": {
        "sort rows": alike(square, MEDIUM, lambda f, x: f.sort(x)),
        "sort int64": alike(lambda n: [indices(1 << 40, n * n)], MEDIUM, lambda f, x: f.sort(x)),
        "topk": alike(square, WIDE, lambda f, x: f.topk(x, 10)),
        "median": alike(square, MEDIUM, lambda f, x: f.median(x, 1)),
        "unique": Case(
            lambda n: [indices(n * 8, n * n)],
            MEDIUM,
            lambda ms, x: ms.ops.unique(x),
            lambda torch, x: torch.unique(x, return_inverse=True),
            comparable=False,
        ),
        "searchsorted": alike(
            lambda n: [np.sort(floats(n * 16)), floats(n * n)], MEDIUM, lambda f, x, y: f.searchsorted(x, y)
        ),
    },
    "scans": {
        "cumsum rows": alike(square, WIDE, lambda f, x: f.cumsum(x, 1)),
        "cumsum columns": alike(square, WIDE, lambda f, x: f.cumsum(x, 0)),
        "cumsum vector": alike(vector, WIDE, lambda f, x: f.cumsum(x, 0)),
        "cummax": alike(square, MEDIUM, lambda f, x: f.cummax(x, 1)),
        "logcumsumexp": alike(square, MEDIUM, lambda f, x: f.logcumsumexp(x, 1)),
    },
    "indexing": {
        "index_select": alike(
            lambda n: [floats(n, n), indices(n, n)], WIDE, lambda f, x, at: f.index_select(x, 0, at)
        ),
        "gather_elements": Case(
            lambda n: [floats(n, n), indices(n, n, n)],
            MEDIUM,
            lambda ms, x, at: ms.ops.gather_elements(x, 1, at),
            lambda torch, x, at: torch.gather(x, 1, at),
        ),
        "masked_select": alike(
            lambda n: [floats(n, n), floats(n, n) > 0], MEDIUM, lambda f, x, mask: f.masked_select(x, mask)
        ),
        "nonzero": alike(lambda n: [floats(n, n) > 0], MEDIUM, lambda f, mask: f.nonzero(mask)),
    },
    "scatter": {
        "scatter_add": alike(
            lambda n: [*squares(n), indices(n, n, n)], MEDIUM, lambda f, x, y, at: x.scatter_add(1, at, y)
        ),
        "segment sum": Case(
            lambda n: [floats(n * 16, 64), indices(n, n * 16)],
            WIDE,
            lambda ms, x, ids: ms.ops.unsorted_segment_sum(x, ids, len(x) // 16),
            lambda torch, x, ids: torch.zeros(len(x) // 16, 64).index_add_(0, ids, x),
        ),
        "bincount": alike(lambda n: [indices(n, n * n)], MEDIUM, lambda f, x: f.bincount(x)),
        "histc": alike(square, MEDIUM, lambda f, x: f.histc(x, 64, -4, 4)),
    },
    "einsum": {
        "attention scores": alike(
            lambda n: [floats(4, n, 8, 64, seed=seed) for seed in (0, 1)],
            (4, 256),
            lambda f, x, y: f.einsum("bqhd,bkhd->bhqk", x, y),
        ),
        "chain of three": alike(squares, CUBIC, lambda f, x, y: f.einsum("ij,jk,lk->il", x, y, x)),
        "cdist": alike(
            lambda n: [floats(n, 64, seed=seed) for seed in (0, 1)], MEDIUM, lambda f, x, y: f.cdist(x, y)
        ),
    },
    "fft": {
        "fft": Case(complexes, MEDIUM, lambda ms, x, _: ms.ops.fft(x), lambda torch, x, _: torch.fft.fft(x)),
        "rfft2": Case(square, MEDIUM, lambda ms, x: ms.ops.rfft2(x), lambda torch, x: torch.fft.rfft2(x)),
    },
    "random": {
        "randn": alike(square, MEDIUM, lambda f, x: f.randn_like(x), comparable=False),
        "randperm": alike(vector, MEDIUM, lambda f, x: f.randperm(len(x)), comparable=False),
        "multinomial": alike(
            lambda n: [abs(floats(n, n))], MEDIUM, lambda f, x: f.multinomial(x, 16, True), comparable=False
        ),
    },
    "convolution": {
        "conv2d 3x3": functional(
            lambda n: [*images(n), floats(32, 32, 3, 3)], BATCH, lambda f, x, w: f.conv2d(x, w)
        ),
        "depthwise": functional(
            lambda n: [*images(n), floats(32, 1, 3, 3)], BATCH, lambda f, x, w: f.conv2d(x, w, groups=32)
        ),
        "transposed": functional(
            lambda n: [*images(n), floats(32, 16, 4, 4)],
            BATCH,
            lambda f, x, w: f.conv_transpose2d(x, w, None, 2, 1),
        ),
        "conv3d": functional(
            lambda n: [floats(2, 16, *[3 * n] * 3), floats(32, 16, 3, 3, 3)],
            BATCH,
            lambda f, x, w: f.conv3d(x, w),
        ),
    },
    "pooling": {
        "max_pool2d": functional(images, BATCH, lambda f, x: f.max_pool2d(x, 3, 2)),
        "avg_pool2d": functional(images, BATCH, lambda f, x: f.avg_pool2d(x, 2, 2)),
        "adaptive_avg_pool2d": functional(images, BATCH, lambda f, x: f.adaptive_avg_pool2d(x, 7)),
    },
    "interpolation": {
        "nearest": functional(images, BATCH, lambda f, x: f.interpolate(x, (x.shape[2] * 2,) * 2)),
        "bilinear": functional(
            images, BATCH, lambda f, x: f.interpolate(x, (x.shape[2] * 2,) * 2, mode="bilinear")
        ),
        "grid_sample": functional(
            lambda n: [*images(n), np.tanh(floats(n, 8 * n, 8 * n, 2))],
            BATCH,
            lambda f, x, grid: f.grid_sample(x, grid, align_corners=False),
        ),
    },
    "losses": {
        "cross_entropy": functional(
            lambda n: [floats(n, n), indices(n, n)], WIDE, lambda f, x, y: f.cross_entropy(x, y)
        ),
        "binary, with logits": functional(
            lambda n: [floats(n, n), np.float32(floats(n, n, seed=1) > 0)],
            MEDIUM,
            lambda f, x, y: f.binary_cross_entropy_with_logits(x, y),
        ),
        "ctc_loss": functional(
            lambda n: [
                floats(20 * n, 4 * n, 32) - 4,
                indices(31, 4 * n, 4 * n) + 1,
                np.full(4 * n, 20 * n),
                np.full(4 * n, 4 * n),
            ],
            BATCH,
            lambda f, *xs: f.ctc_loss(*xs),
        ),
    },
    "recurrent": {
        "LSTM": layer(sequences, lambda nn, n: nn.LSTM(32 * n, 32 * n)),
        "GRU": layer(sequences, lambda nn, n: nn.GRU(32 * n, 32 * n)),
    },
    "attention": {
        "MultiheadAttention": layer(
            lambda n: sequences(n) * 3, lambda nn, n: nn.MultiheadAttention(32 * n, 8)
        ),
    },
    # Last, because the threads of NumPy's LAPACK go on spinning for a while.
    "linear algebra": {
        "inverse": alike(definite, CUBIC, lambda f, x: f.inverse(x)),
        "cholesky": Case(
            definite, CUBIC, lambda ms, x: ms.ops.cholesky(x), lambda torch, x: torch.linalg.cholesky(x)
        ),
        "qr": Case(definite, CUBIC, lambda ms, x: ms.ops.qr(x), lambda torch, x: torch.linalg.qr(x)),
        "svd": Case(
            definite, (16, 256), lambda ms, x: ms.ops.svd(x)[0], lambda torch, x: torch.linalg.svd(x)[1]
        ),
    },
}
