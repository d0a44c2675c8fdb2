"""The operator classes that do more than pass their arguments to a function."""

import numpy as np
from ops.harness import Record, call, integers, normal, raises, uniform

import mycena as ms
from mycena import ops

MATRIX, BLOCK, BYTES = normal(3, 4), normal(2, 3, 4), integers(-100, 100, 3, 5, dtype=np.int8)


def record(primitive, reference, samples, **more):
    return Record(primitive, reference, samples, name=repr(primitive), **more)


def softmax_cross_entropy(logits, labels):
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    return -(labels * np.log(chances)).sum(1), chances - labels


RECORDS = [
    record(ops.Mod(), np.fmod, [call(BYTES, 7)]),
    record(
        ops.GeLU(),
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        [call(MATRIX)],
    ),
    record(ops.Flatten(), lambda x: x.reshape(len(x), -1), [call(BLOCK), call(normal(3))]),
    record(ops.Squeeze(), np.squeeze, [call(normal(1, 3, 1))]),
    record(ops.Concat(1), lambda pieces: np.concatenate(pieces, 1), [call((MATRIX, normal(3, 2)))]),
    record(ops.Stack(-1), lambda pieces: np.stack(pieces, -1), [call([MATRIX, MATRIX + 1])]),
    record(ops.Unstack(1), lambda x: list(x.T), [call(MATRIX)]),
    record(
        ops.Split(1, 2),
        lambda x: np.split(x, 2, 1),
        [call(MATRIX)],
        invalid=[raises(ValueError, "equal", BLOCK)],
    ),
    record(ops.BroadcastTo((2, -1, 4)), lambda x: np.broadcast_to(x, (2, 3, 4)), [call(normal(3, 1))]),
    record(ops.ReverseV2([1]), np.fliplr, [call(MATRIX)]),
    record(
        ops.Pad(((1, 0), (2, 3))),
        lambda x: np.pad(x, ((1, 0), (2, 3))),
        [call(MATRIX)],
        invalid=[raises(ValueError, "each axis", BLOCK)],
    ),
    record(ops.Gather(), np.take, [call(MATRIX, np.int32([3, 0, 3]), 1)]),
    record(
        ops.OneHot(0),
        lambda labels, depth, on, off: np.where(np.arange(depth)[:, None] == labels, on, off),
        [call(np.int32([1, 5, 0]), 3, 2.0, -1.0)],
    ),
    record(
        ops.Slice(),
        lambda x, *_: x[1:, 1:3],
        [call(MATRIX, (1, 1), (-1, 2))],
        invalid=[raises(ValueError, "each axis", MATRIX, (0,), (1,))],
    ),
    record(
        ops.StridedSlice(begin_mask=8, end_mask=8, ellipsis_mask=4, new_axis_mask=2, shrink_axis_mask=1),
        lambda x, *_: x[1, None, ..., ::-2],
        [call(BLOCK, (1, 0, 0, 0), (2, 0, 0, 0), (1, 1, 1, -2))],
        invalid=[raises(ValueError, "equally long", BLOCK, (0,), (1, 1), (1,))],
    ),
    record(
        ops.ReduceSum(True),
        lambda x, axis: x.sum(axis, x.dtype, keepdims=True),
        [call(BLOCK, 1), call(BYTES, 0)],
    ),
    record(ops.ReduceSum(skip_mode=True), np.sum, [call(BLOCK, ()), call(BLOCK, 0)]),
    record(ops.ReduceProd(), lambda x, axis: x.prod(axis, x.dtype), [call(BLOCK, 1), call(BYTES, 0)]),
    record(ops.ReduceMean(True), lambda x: x.mean(keepdims=True), [call(BLOCK)]),
    record(ops.ReduceMax(), np.max, [call(BLOCK, (0, 2))]),
    record(ops.ReduceMin(), np.min, [call(BLOCK, 1)]),
    record(ops.ReduceAll(), np.all, [call(BYTES > -60, 1)]),
    record(ops.ReduceAny(), np.any, [call(BYTES > 60, 0)]),
    record(ops.Argmax(), lambda x: np.int32(x.argmax(-1)), [call(BLOCK)]),
    record(ops.Argmin(0, ms.int64), lambda x: x.argmin(0), [call(BLOCK)]),
    record(ops.ArgMaxWithValue(), lambda x: (x.argmax(0), x.max(0)), [call(MATRIX)]),
    record(ops.ArgMinWithValue(1), lambda x: (x.argmin(1), x.min(1)), [call(MATRIX)]),
    record(
        ops.L2Normalize(),
        lambda x: x / np.sqrt(np.maximum((x * x).sum(0), 1e-4)),
        [call(MATRIX), call(MATRIX / 1000)],
    ),
    record(ops.MatMul(transpose_a=True), lambda x, y: x.T @ y, [call(MATRIX, normal(3, 5))]),
    record(ops.BatchMatMul(transpose_b=True), lambda x, y: x @ y.mT, [call(BLOCK, normal(2, 5, 4))]),
    record(ops.BiasAdd("NHWC"), np.add, [call(BLOCK, normal(4))]),
    record(ops.SoftmaxCrossEntropyWithLogits(), softmax_cross_entropy, [call(MATRIX, uniform(0, 1, 3, 4))]),
    record(
        ops.SigmoidCrossEntropyWithLogits(),
        lambda x, y: y * np.logaddexp(0, -x) + (1 - y) * np.logaddexp(0, x),
        [call(MATRIX, uniform(0, 1, 3, 4))],
        edges=[call(MATRIX * 1000, uniform(0, 1, 3, 4))],
        invalid=[raises(ValueError, "one shape", MATRIX, normal(4))],
    ),
]
