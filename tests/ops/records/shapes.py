"""Views, joins, padding and creation."""

import numpy as np
from ops.harness import SPECIAL, Record, call, integers, normal

from mycena import ops

X, Y, EMPTY = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(0, 3)


def flatten(x, start_dim=1, end_dim=-1):
    return x.reshape(*x.shape[:start_dim], -1, *x.shape[end_dim % x.ndim + 1 :])


def split(x, sizes, axis=0):
    cuts = np.cumsum(sizes)[:-1] if isinstance(sizes, list) else range(sizes, x.shape[axis], sizes)
    return np.split(x, cuts, axis)


def pad(x, padding, mode="constant", value=0):
    pairs = [(0, 0)] * (x.ndim - len(padding) // 2) + np.reshape(padding, (-1, 2))[::-1].tolist()
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    wide = np.pad(x, np.maximum(pairs, 0), mode, **({"constant_values": value} if mode == "constant" else {}))
    return wide[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)]


def as_float32(function):
    """For an operator whose result is float32 whatever is being tested."""

    def reference(*arguments):
        result = function(*arguments)
        return result.astype(np.float32) if result.dtype == np.float64 else result

    return reference


RECORDS = [
    Record(ops.reshape, np.reshape, [call(X, (4, -1))], [call(EMPTY, (3, -1)), call(normal(1), ())]),
    Record(ops.flatten, flatten, [call(X)], [call(X, start_dim=0, end_dim=1)]),
    Record(ops.transpose, np.transpose, [call(X, (1, -1, 0))], [call(X), call(normal(35, 67), (1, 0))]),
    Record(ops.swapaxes, np.swapaxes, [call(X, 0, -1)]),
    Record(ops.movedim, np.moveaxis, [call(X, (0, 2), (1, 0))], [call(X, -1, 0)]),
    Record(ops.expand_dims, np.expand_dims, [call(X, -2)], [call(normal(), 0)]),
    Record(ops.squeeze, np.squeeze, [call(normal(1, 3, 1), -1)], [call(normal(1, 3, 1)), call(normal())]),
    Record(ops.broadcast_to, np.broadcast_to, [call(normal(3, 1), (2, 3, 4))], [call(normal(1), (0,))]),
    Record(
        ops.meshgrid,
        np.meshgrid,
        [call(normal(2), normal(3))],
        [call(normal(2), normal(3), normal(4), indexing="ij")],
    ),
    Record(
        ops.narrow,
        lambda x, axis, start, length: x.take(range(start, start + length), axis),
        [call(X, 2, -3, 2)],
    ),
    Record(ops.slice, lambda x, *_: x[1:, :2, 1:], [call(X, (1, 0, 1), (1, 2, -1))]),
    Record(
        ops.strided_slice,
        lambda x, *_: x[1, None, ..., :0:-2],
        [call(X, (1, 0, 0, 0), (0, 0, 0, 0), (1, 1, 1, -2), 0b1000, 0, 0b100, 0b10, 0b1)],
    ),
    Record(ops.split, split, [call(X, 3, -1)], [call(X, [1, 0, 2], 1), call(EMPTY, 2)]),
    Record(
        ops.chunk,
        lambda x, chunks, axis: split(x, -(-x.shape[axis] // chunks), axis),
        [call(X, 2, 1)],
        [call(X, 3, 2)],
    ),
    Record(ops.tensor_split, np.array_split, [call(X, 3, 2)], [call(X, [2, 1, 9], 1)]),
    Record(ops.unstack, lambda x, axis: list(np.moveaxis(x, axis, 0)), [call(X, 1)]),
    Record(
        ops.concat,
        np.concatenate,
        [call([X, Y[:, :1]], -2)],
        [call([EMPTY, normal(2, 3)]), call([integers(0, 9, 67), integers(0, 9, 5, dtype=np.int64)])],
    ),
    Record(ops.stack, np.stack, [call((X, Y), 1)], [call([normal(seed=seed) for seed in range(35)])]),
    Record(ops.vstack, np.vstack, [call([X[0], Y[0, 0]])]),
    Record(ops.hstack, np.hstack, [call([X, Y])], [call([normal(2), normal()])]),
    Record(ops.tile, np.tile, [call(X, (2, 3))], [call(normal(3), (2, 1, 2)), call(X, (0,))]),
    Record(
        ops.repeat_interleave,
        np.repeat,
        [call(X, 2, 1), call(X, [2, 0, 3], 1)],
        [call(X, 3), call(X, 0, 0)],
    ),
    Record(ops.flip, np.flip, [call(X, (0, -1))], [call(EMPTY, (0, 1)), call(normal(67), 0)]),
    Record(ops.roll, np.roll, [call(X, (1, -5), (1, 2))], [call(X, 7), call(EMPTY, (1, 1), (0, 1))]),
    Record(
        ops.pad,
        pad,
        [
            call(X, (2, -1, 0, 1)),
            *(call(X, (2, 1, -1, 2), mode) for mode in ("reflect", "replicate", "circular")),
        ],
        [call(SPECIAL, (1, 20), value=-np.inf), call(EMPTY, (0, 0, 1, 1), value=2.5)],
    ),
    Record(ops.zeros, as_float32(np.zeros), [call((2, 3))], [call(()), call(0)]),
    Record(ops.ones, as_float32(np.ones), [call(67)]),
    Record(ops.full, as_float32(np.full), [call((2, 3), 1.5)], [call(2, 2**62 + 1), call([1], True)]),
    Record(ops.zeros_like, np.zeros_like, [call(integers(0, 9, 3))], [call(SPECIAL)]),
    Record(ops.ones_like, np.ones_like, [call(integers(0, 9, 3))], [call(SPECIAL)]),
    Record(ops.full_like, np.full_like, [call(X, normal())], [call(integers(0, 9, 3), 2.5)]),
    Record(
        ops.arange,
        as_float32(np.arange),
        [call(67)],
        [call(9, -3, -4), call(3, 0), call(0, 1, 0.3), call(2**62, 2**62 + 3)],
    ),
    Record(ops.linspace, np.linspace, [call(normal(), normal(seed=1), 5)], [call(normal(), 2, 1)]),
    Record(ops.eye, as_float32(np.eye), [call(3)], [call(2, 19), call(0)]),
]
