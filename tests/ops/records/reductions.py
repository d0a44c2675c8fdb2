import numpy as np
from ops.harness import Record, booleans, call, integers, normal, raises

from mycena import ops

INPUT = normal(3, 5, 7)
WHOLE = integers(-100, 100, 3, 5, dtype=np.int8)
EMPTY = normal(0, 3)
NOT_FINITE = np.array(
    [[1, np.nan, 3, np.nan, 0, 2], [np.inf, 0, np.inf, 1, 1, 1], [-np.inf] * 6, [2, 2, -1, -1, 2, 0]]
)
BAD_AXES = [
    raises(ValueError, "from -3 to 2", INPUT, 3),
    raises(TypeError, "axis", INPUT, 1.0),
    raises(TypeError, "Tensor", [1.0], 0),
]


def along(function):
    """A NumPy reduction that takes `(x, axis, keep)`, where an empty tuple means every axis."""
    return lambda x, axis=None, keep=False, **more: function(
        x, axis=None if axis == () else axis, keepdims=keep, **more
    )


def reduction(function, reference, *edges, samples=(), invalid=(), **options):
    samples = [call(INPUT, 1), call(INPUT, (-1, 0), True), *samples]
    return Record(
        function, reference, samples, [call(NOT_FINITE, 1), *edges], [*BAD_AXES, *invalid], **options
    )


def mean(x, axis, keepdims):
    count = x.size if axis is None else np.prod(np.take(x.shape, axis))
    return (x.sum(axis, keepdims=keepdims) / count).astype(x.dtype)


def nanmean(x, **where):
    return np.nansum(x, **where) / np.sum(~np.isnan(x), **where)


def with_index(extreme, index):
    def reference(x, axis=None, keep=False, **more):
        found = np.int64(0) if axis is None else index(x, axis, keepdims=keep)
        return extreme(x, axis, keepdims=keep, **more), found

    return reference


def single_axis(function, reference):
    return Record(
        function,
        reference,
        [call(INPUT, 1), call(INPUT), call(INPUT, -1, True)],
        [
            call(NOT_FINITE, 1),
            call(NOT_FINITE, 0),
            call(WHOLE, 0),
            call(normal(2, 67), 1),
            call(EMPTY, 1),
            call(normal()),
        ],
        [*BAD_AXES, raises(ValueError, "empty", EMPTY, 0), raises(TypeError, "axis", INPUT, (0, 1))],
    )


def spread(function, reference, *edges):
    return Record(
        function,
        lambda x, axis=None, ddof=0, keep=False: reference(x, axis=axis, ddof=ddof, keepdims=keep),
        [call(INPUT, 1), call(INPUT, (0, 2), 1, True)],
        [call(NOT_FINITE, 1), *edges],
        [*BAD_AXES, raises(TypeError, "ddof", INPUT, 0, 0.5)],
    )


def norm(x, order=None, axis=None, keep=False):
    return np.linalg.norm(x, order, axis, keep)


def clipped(tensors, limit, order=2, margin=0.0):
    length = np.linalg.norm(np.concatenate([each.ravel() for each in tensors]), order) + margin
    return [each * min(1, limit / length) for each in tensors]


EMPTIES = call(EMPTY, 0), call(EMPTY, 1)
LONG = call(np.full((100_003, 3), 0.1), 0), call(np.full(300_007, 0.1))
SHAPES = call(normal()), call(INPUT, ()), call(normal(3, 1, 67), 2), call(normal(67, 1, 33), 0)
MASKED = call(INPUT, 1, initial=0.25, where=booleans(5, 7))
GRADIENTS = [normal(3, 4), normal(5), normal()]

RECORDS = [
    reduction(
        ops.sum,
        along(np.sum),
        *EMPTIES,
        *LONG,
        *SHAPES,
        call(WHOLE),
        call(booleans(3, 67), 1),
        call(WHOLE, 1, dtype=np.int8),
        samples=[call(INPUT)],
        invalid=[raises(ValueError, "repeated", INPUT, (0, -3)), raises(TypeError, "bool", INPUT, 0, 1)],
    ),
    Record(ops.reduce_sum, lambda x, axis=None: x.sum(axis, x.dtype), [call(INPUT, 0)], [call(WHOLE)]),
    reduction(ops.mean, along(mean), *EMPTIES, *LONG, *SHAPES, call(WHOLE, 1), samples=[call(INPUT)]),
    reduction(
        ops.prod,
        along(np.prod),
        *EMPTIES,
        call(WHOLE, 1),
        samples=[call(np.array([[2.0, 0, 3], [0, 0, 1]]), 1)],
    ),
    reduction(ops.nansum, along(np.nansum)),
    reduction(ops.nanmean, along(nanmean)),
    reduction(ops.count_nonzero, along(lambda x, **where: np.int32(np.count_nonzero(x, **where)))),
    reduction(ops.any, along(np.any), *EMPTIES, call(np.eye(3, 67, 65, dtype=bool), 1)),
    reduction(ops.all, along(np.all), *EMPTIES, call(~np.eye(3, 67, 65, dtype=bool), 1)),
    reduction(
        ops.amax,
        along(np.amax),
        *SHAPES,
        call(WHOLE, 0),
        call(EMPTY, 0, initial=2),
        samples=[MASKED],
        invalid=[raises(ValueError, "initial", INPUT, where=booleans(7)), raises(ValueError, "empty", EMPTY)],
    ),
    reduction(ops.amin, along(np.amin), call(WHOLE, 0), samples=[MASKED]),
    single_axis(ops.max, with_index(np.max, np.argmax)),
    single_axis(ops.min, with_index(np.min, np.argmin)),
    single_axis(ops.argmax, along(np.argmax)),
    single_axis(ops.argmin, along(lambda x, **where: np.int32(np.argmin(x, **where)))),
    spread(ops.var, np.var, call(normal(4, 500) + 3000, 1), call(WHOLE), call(EMPTY, 1)),
    spread(ops.std, np.std, call(np.ones(5))),
    spread(ops.var_mean, lambda x, ddof, **where: (np.var(x, ddof=ddof, **where), np.mean(x, **where))),
    spread(ops.std_mean, lambda x, ddof, **where: (np.std(x, ddof=ddof, **where), np.mean(x, **where))),
    reduction(ops.logsumexp, along(np.logaddexp.reduce), *EMPTIES, call(INPUT * 1000, 2)),
    Record(
        ops.norm,
        norm,
        [call(INPUT), call(normal(3, 4), "fro"), call(normal(3, 4), 1), call(INPUT, -np.inf, (2, 0), True)]
        + [call(INPUT, order, 1) for order in (1, 3, -2, np.inf)],
        [call(WHOLE), call(NOT_FINITE, 0, 1), call(NOT_FINITE, 2, 1), call(EMPTY)],
        [
            raises(ValueError, "order 3", normal(3, 3), 3),
            raises(ValueError, "number", normal(3), "fro"),
        ],
    ),
    Record(
        ops.clip_by_global_norm,
        clipped,
        [call(GRADIENTS, 1.5), call(GRADIENTS, 100.0)],
        invalid=[raises(ValueError, "positive", GRADIENTS, 0)],
    ),
    Record(
        ops.clip_by_norm,
        lambda tensors, limit, order=2: clipped(tensors, limit, order, 1e-6),
        [call(GRADIENTS, 1.5), call(GRADIENTS, 0.5, np.inf)],
        invalid=[raises(RuntimeError, "NaN", [NOT_FINITE], 1.0, error_if_nonfinite=True)],
    ),
]
