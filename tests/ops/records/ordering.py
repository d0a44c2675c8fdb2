"""Sorting, searching and scans."""

import numpy as np
from ops.harness import SPECIAL, Record, booleans, call, integers, normal, raises, uniform

from mycena import ops
from mycena.ops import sorting

X, TIES = normal(3, 5), integers(-3, 3, 2, 9)
HOLES = np.array([[2, np.nan, 1, 5], [4, 3, 0, 1]])


def order(x, axis, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, stable=True)


def sort(x, axis=-1, descending=False):
    indices = order(x, axis, descending)
    return np.take_along_axis(x, indices, axis), indices.astype(np.int32)


def topk(x, k, dim=-1, largest=True):
    return tuple(part.take(range(k), dim) for part in sort(x, dim, largest))


def kthvalue(x, k, axis=-1):
    values, indices = (part.take(k - 1, axis) for part in sort(x, axis))
    return values, indices.astype(np.int64)


def median(x, *, skip_nan=False):
    indices = []
    for row in x:
        holes = np.isnan(row)
        middle = order(row, 0, False)[((~holes).sum() - 1) // 2]
        indices.append(holes.argmax() if holes.any() and not skip_nan else middle)
    return x[range(len(x)), indices], np.array(indices)


def quantile(function):
    return lambda x, q, axis=None, keepdims=False, interpolation="linear": function(
        x, q, axis, keepdims=keepdims, method=interpolation
    )


def scan(function, identity):
    def reference(x, axis, exclusive=False, reverse=False):
        x = np.moveaxis(np.flip(x, axis) if reverse else x, axis, 0)
        x = np.concatenate([np.full_like(x[:1], identity), x[:-1]]) if exclusive else x
        result = np.moveaxis(function(x), 0, axis)
        return np.flip(result, axis) if reverse else result

    return reference


def running(function, dtype):
    def reference(x, axis):
        values = function.accumulate(x, axis)
        positions = np.indices(x.shape)[axis] * ((x == values) | np.isnan(x))
        return values, np.maximum.accumulate(positions, axis).astype(dtype)

    return reference


def searchsorted(sequence, values, right=False):
    if sequence.ndim > 1:
        return np.stack([searchsorted(*pair, right) for pair in zip(sequence, values)])
    return np.searchsorted(sequence, values, "right" if right else "left")


RECORDS = [
    Record(
        ops.sort,
        sort,
        [call(X, 0, True)],
        [call(SPECIAL), call(SPECIAL, 0, True), call(TIES.astype(np.int64) << 40), call(normal(0, 3))],
    ),
    Record(
        ops.topk,
        topk,
        [call(X, 2)],
        [call(integers(0, 50, 2, 203), 3), call(TIES.astype(np.int64), 4, 1, False), call(X, 0)],
        [raises(ValueError, "from 0 to 5", X, 6)],
    ),
    Record(sorting.kthvalue, kthvalue, [call(TIES, 4)], [call(X, 1, 0)], [raises(ValueError, "'k'", X, 0)]),
    Record(ops.median, median, [call(X)], [call(HOLES)], [raises(ValueError, "no elements", normal(2, 0))]),
    Record(ops.nanmedian, lambda x: median(x, skip_nan=True), [call(HOLES.astype(np.float32))]),
    Record(
        ops.quantile,
        quantile(np.quantile),
        [call(X, uniform(0, 1, 2), 1, True)],
        [call(HOLES, 0.4, 1), call(X, [0, 0.3, 1], interpolation="higher")],
        [raises(ValueError, "from 0 to 1", X, 1.5)],
        tolerance=4,
    ),
    Record(ops.nanquantile, quantile(np.nanquantile), [call(HOLES.astype(np.float32), 0.25, 1)]),
    Record(
        ops.searchsorted,
        searchsorted,
        [call(np.sort(TIES), integers(-4, 4, 2, 19), right=True)],
        [call(np.sort(SPECIAL), SPECIAL), call(normal(0), X), call(np.arange(4), 2.5)],
        [raises(ValueError, "must be a vector", X, normal(2, 2))],
    ),
    Record(
        ops.bucketize,
        lambda x, boundaries, right=False: searchsorted(np.array(boundaries), x, right).astype(np.int32),
        [call(TIES, [-1.0, 0.5, 2.0], right=True)],
    ),
    Record(
        ops.histc,
        lambda x, bins, low=0, high=0: np.histogram(x, bins, (low, high) if low < high else None)[0].astype(
            x.dtype
        ),
        [call(TIES, 4, -2, 2)],
        [call(X, 3)],
        [raises(ValueError, "finite", SPECIAL, 3)],
    ),
    Record(
        ops.cumsum,
        scan(lambda x: np.cumsum(x, 0, np.int64 if x.dtype == bool else x.dtype), 0),
        [call(X, 1), call(normal(3, 19), 0, exclusive=True, reverse=True)],
        [
            call(SPECIAL[::-1][1:], 0),
            call(TIES, -1),
            call(booleans(7), 0),
            call(normal(0, 3), 0),
            call(X[:1], 0),
        ],
    ),
    Record(
        ops.cumprod,
        scan(lambda x: np.cumprod(x, 0), 1),
        [
            call(np.array([[2, 0, 3, 0.5, 0], [1, -2, 3, 0.5, 2]]), 1),
            call(X, 0, exclusive=True, reverse=True),
        ],
        [call(TIES, 1)],
    ),
    Record(ops.cummax, running(np.maximum, np.int64), [call(X, 1)], [call(HOLES, 1), call(TIES, 1)]),
    Record(ops.cummin, running(np.minimum, np.int32), [call(TIES, 0)], [call(SPECIAL, 0)]),
    Record(
        ops.logcumsumexp,
        scan(np.logaddexp.accumulate, -np.inf),
        [call(X, 1)],
        [
            call(np.array([-np.inf, -1000, -1001, 500, 501, np.inf, 0]), 0),
            call(X, 0, exclusive=True, reverse=True),
        ],
    ),
    Record(
        ops.diff,
        np.diff,
        [call(X, 2, 1, prepend=normal(3, 1))],
        [call(booleans(6)), call(X, 5, 0)],
        tolerance=4,
    ),
    Record(
        ops.trapz,
        lambda y, x=None, dx=1.0, dim=-1: np.trapezoid(y, x, dx, dim),
        [call(X, normal(3), dim=0)],
        [call(X, dx=0.5)],
        tolerance=4,
    ),
]
