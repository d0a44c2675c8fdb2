import numpy as np
from ops.harness import Record, call, normal, raises, uniform

from mycena import ops


def standardised(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def by_channel(vector, x):
    return np.reshape(vector, (-1, *[1] * (x.ndim - 2)))


def batch_norm(x, mean, variance, weight, bias, training=False, eps=1e-5):
    if training:
        x = standardised(x, (0, *range(2, x.ndim)), eps)
    else:
        x = (x - by_channel(mean, x)) / np.sqrt(by_channel(variance, x) + eps)
    return x * by_channel(weight, x) + by_channel(bias, x)


def layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    return standardised(x, tuple(range(-len(shape), 0)), eps) * weight + bias


def group_norm(x, groups, weight=1, bias=0, eps=1e-5):
    standard = standardised(x.reshape(len(x), groups, -1), 2, eps).reshape(x.shape)
    return standard * by_channel(weight, x) + by_channel(bias, x)


IMAGES = normal(3, 4, 2, 5)
AFFINE = normal(4), normal(4, seed=1)
RUNNING = normal(4, seed=2), uniform(0.5, 2, 4)

RECORDS = [
    Record(
        ops.batch_norm,
        batch_norm,
        [
            call(IMAGES, None, None, *AFFINE, True),
            call(normal(9, 4), None, None, *AFFINE, True, eps=0.1),
            call(IMAGES, *RUNNING, *AFFINE),
        ],
        [call(normal(5, 4, 3, 67) + 30, *RUNNING, *AFFINE, True), call(normal(0, 4), *RUNNING, *AFFINE)],
        [raises(ValueError, "channels", normal(2, 3), *RUNNING, *AFFINE)],
    ),
    Record(
        ops.layer_norm,
        layer_norm,
        [
            call(IMAGES, (5,), normal(5), normal(5, seed=1)),
            call(IMAGES, (2, 5), normal(2, 5), eps=0.1),
            call(normal(7), (7,)),
        ],
        [call(normal(3, 67) + 30, (67,)), call(np.ones((2, 5)), (5,)), call(normal(0, 5), (5,))],
        [
            raises(ValueError, "does not end", IMAGES, (4,)),
            raises(ValueError, "weight", IMAGES, (5,), normal(4)),
        ],
    ),
    Record(
        ops.group_norm,
        group_norm,
        [call(IMAGES, 2, *AFFINE), call(IMAGES, 4), call(normal(3, 4), 1, *AFFINE, 0.1)],
        invalid=[raises(ValueError, "groups", IMAGES, 3)],
    ),
]
