import numpy as np
from ops.harness import Record, call, integers, normal, raises, uniform

from mycena import ops


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def nll_loss(logarithms, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    logarithms = np.moveaxis(logarithms, 1, -1)
    classes = logarithms.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype == np.float64:
        wanted, counted = np.moveaxis(target, 1, -1), True
        count = target.size / classes
    else:
        wanted, counted = target[..., None] == np.arange(classes), target != ignore_index
        count = (wanted @ weight * counted).sum()
    shares = (wanted * (1 - label_smoothing) + label_smoothing / classes) * weight
    losses = -np.where(shares != 0, shares * logarithms, 0).sum(-1) * counted
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]


def cross_entropy(scores, *arguments, **keywords):
    return nll_loss(log_softmax(scores, 1), *arguments, **keywords)


SCORES, LABELS, WEIGHT = normal(6, 5), np.int32([0, 4, 2, 2, 1, 3]), uniform(0.5, 2, 5)
EXTREME = np.array([[1e4, 0, -1e4], [-np.inf, 0, 1], [-np.inf] * 3, [np.nan, 0, 1], [1e30, 1e30, -1e30]])


def normalising(function, reference):
    return Record(
        function,
        reference,
        [call(normal(3, 7)), call(normal(3, 7, 2), 1), call(normal(5, 3), 0)],
        [
            call(EXTREME),
            call(normal(0, 3)),
            call(normal(3, 0)),
            call(normal(3, 1, 67)),
            call(normal(67, 33), 0),
        ],
        [raises(ValueError, "axis", SCORES, 2), raises(TypeError, "axis", SCORES, 0.5)],
    )


RECORDS = [
    normalising(ops.softmax, lambda x, axis=-1: np.exp(log_softmax(x, axis))),
    normalising(ops.log_softmax, log_softmax),
    Record(
        ops.cross_entropy,
        cross_entropy,
        [
            call(SCORES, LABELS),
            call(SCORES, LABELS.astype(np.int64), WEIGHT, ignore_index=2, label_smoothing=0.1),
            call(normal(2, 5, 3), LABELS.reshape(2, 3), reduction="none"),
            call(SCORES, uniform(0, 1, 6, 5), WEIGHT, label_smoothing=0.2),
            call(SCORES, np.int32([0, -100, 2, -100, 1, 3]), reduction="sum"),
        ],
        [
            call(EXTREME, np.int32([2, 1, 0, 1, 0]), reduction="none"),
            call(normal(0, 5), LABELS[:0]),
            call(normal(35, 67), integers(0, 67, 35, dtype=np.uint8)),
        ],
        [
            raises(IndexError, "5", SCORES, LABELS + 1),
            raises(IndexError, "-1", SCORES, LABELS - 1),
            raises(ValueError, "labels of shape", SCORES, LABELS[:4]),
            raises(ValueError, "reduction", SCORES, LABELS, reduction="median"),
        ],
    ),
    Record(
        ops.nll_loss,
        nll_loss,
        [
            call(SCORES, LABELS, WEIGHT, ignore_index=2),
            call(SCORES, LABELS, reduction="none", label_smoothing=0.1),
        ],
        invalid=[raises(TypeError, "integers", SCORES, normal(6))],
    ),
]
