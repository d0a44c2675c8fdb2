"""Gathers, scatters and masks."""

import numpy as np
from ops.harness import SPECIAL, Record, booleans, call, integers, normal

from mycena import ops

X, TABLE = normal(2, 3, 4), normal(5, 19)
COORDINATES = np.array([[0, 2], [-1, 1], [0, 2]])


def gather(x, indices, axis, batch_dims=0):
    if not batch_dims:
        return x.take(indices, axis)
    return np.stack([gather(item, own, axis - 1, batch_dims - 1) for item, own in zip(x, indices)])


def places(index, axis):
    grid = list(np.indices(index.shape))
    grid[axis] = index
    return tuple(grid)


def scattered(x, key, values, *, add):
    result = x.copy()
    if add:
        np.add.at(result, key, values)
    else:
        result[key] = values
    return result


def one_hot(indices, depth, on=1, off=0, axis=-1):
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


RECORDS = [
    Record(
        ops.gather,
        gather,
        [call(X, integers(-3, 3, 2, 5), 1), call(X, integers(0, 4, 2, 5), 2, 1)],
        [call(X, integers(0, 2, dtype=np.uint8), 0), call(X, integers(0, 2, 0), -1)],
    ),
    Record(ops.index_select, lambda x, axis, index: x.take(index, axis), [call(X, -1, integers(-4, 4, 19))]),
    Record(
        ops.gather_nd,
        lambda x, indices: x[tuple(indices.T)],
        [call(X, COORDINATES)],
        [call(X, np.array([1, 2, 3]))],
    ),
    Record(
        ops.gather_elements,
        lambda x, axis, index: x[places(index, axis)],
        [call(TABLE, 1, integers(-19, 19, 5, 1)), call(X, 1, integers(0, 3, 1, 7, 2))],
    ),
    Record(ops.embedding, lambda indices, table: table[indices], [call(integers(0, 5, 3, 4), TABLE)]),
    Record(
        ops.one_hot,
        one_hot,
        [call(integers(-1, 5, 2, 3), 4, normal(), normal(seed=1), 1)],
        [call(integers(0, 9, 5, dtype=np.uint8), 300), call(integers(0, 2), 0)],
    ),
    Record(
        ops.masked_fill,
        lambda x, mask, value: np.where(mask, value, x),
        [call(X, booleans(3, 1), normal())],
        [call(SPECIAL, booleans(2, len(SPECIAL)), -np.inf)],
    ),
    Record(ops.diag, np.diag, [call(normal(5))], [call(SPECIAL)]),
    Record(ops.diagonal, np.diagonal, [call(X, -1, 2, 1)], [call(TABLE, 3), call(TABLE, 30)]),
    Record(ops.tril, np.tril, [call(X, 1)], [call(SPECIAL.reshape(2, -1))]),
    Record(ops.triu, np.triu, [call(X, -1)], [call(booleans(5, 19), 3)]),
    Record(
        ops.scatter,
        lambda x, axis, index, values: scattered(x, places(index, axis), values, add=False),
        [call(X, 2, integers(-4, 4, 2, 2, 5), normal(2, 2, 5))],
        [call(TABLE, 0, integers(0, 5, 1, 19), 2.5)],
    ),
    Record(
        ops.tensor_scatter_elements,
        lambda x, index, values, axis, reduction: scattered(x, places(index, axis), values, add=True),
        [call(TABLE, integers(0, 5, 7, 19), normal(7, 19), 0, "add")],
    ),
    Record(
        ops.tensor_scatter_update,
        lambda x, indices, values: scattered(x, tuple(indices.T), values, add=False),
        [call(X, COORDINATES, normal(3, 4))],
    ),
    Record(
        ops.tensor_scatter_add,
        lambda x, indices, values: scattered(x, tuple(indices.T), values, add=True),
        [call(X, COORDINATES, normal(3, 4))],
    ),
    Record(
        ops.scatter_nd,
        lambda indices, values, shape: scattered(np.zeros(shape), tuple(indices.T), values, add=True),
        [call(COORDINATES, normal(3), (2, 3))],
    ),
]
