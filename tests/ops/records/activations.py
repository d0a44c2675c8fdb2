import math

import numpy as np
from ops.harness import AWKWARD_SHAPES, SPECIAL, Record, call, integers, normal, raises, uniform

from mycena import ops

INPUT = uniform(-8, 8, 3, 7)


def activation(function, reference, *variants, edges=(), invalid=(), floor=0):
    """Each variant is a tuple of further arguments."""
    variants = variants or [()]
    samples = [call(INPUT, *variant) for variant in variants]
    specials = [call(SPECIAL, *variant) for variant in variants]
    return Record(function, reference, samples, [*specials, *edges], invalid, floor=floor)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gated(x, gate):
    return np.where(x == -np.inf, 0, x * gate)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return gated(x, (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
    return gated(x, np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2)


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def prelu(x, weight):
    return np.where(x > 0, x, x * weight.reshape(-1, *[1] * (x.ndim - 2)))


def glu(x, axis=-1):
    value, gate = np.split(x, 2, axis)
    return value * sigmoid(gate)


AWKWARD = [call(normal(*shape)) for shape in AWKWARD_SHAPES]
WHOLE = call(integers(-9, 10, 7))

RECORDS = [
    activation(
        ops.relu,
        lambda x: np.maximum(x, 0),
        edges=[WHOLE, *AWKWARD],
        invalid=[raises(TypeError, "Tensor", [1.0])],
    ),
    activation(ops.relu6, lambda x: np.clip(x, 0, 6), edges=[WHOLE]),
    activation(ops.leaky_relu, lambda x, alpha=0.2: np.where(x > 0, x, alpha * x), (), (3,)),
    Record(
        ops.prelu,
        prelu,
        [call(normal(2, 3, 5), normal(3)), call(normal(4, 3), normal(1)), call(normal(5), normal(1))],
        invalid=[raises(ValueError, "3 channels", normal(2, 3), normal(2))],
    ),
    activation(ops.hardtanh, lambda x, low=-1, high=1: np.clip(x, low, high), (), (-2, 5.5)),
    activation(ops.hardsigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    activation(ops.hardswish, lambda x: gated(x, np.clip(x / 6 + 0.5, 0, 1))),
    activation(ops.threshold, lambda x, limit, value: np.where(x <= limit, value, x), (0.5, 9.0)),
    activation(ops.hardshrink, lambda x, width: np.where(np.abs(x) <= width, 0, x), (2.5,)),
    activation(
        ops.softshrink,
        lambda x, width: np.sign(x) * np.maximum(np.abs(x) - width, 0),
        (2.5,),
        invalid=[raises(ValueError, "negative", INPUT, -1)],
    ),
    activation(ops.elu, elu, (), (0.3,), invalid=[raises(TypeError, "alpha", INPUT, "one")]),
    activation(ops.selu, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    activation(
        ops.celu,
        lambda x, alpha: alpha * elu(x / alpha),
        (2.0,),
        invalid=[raises(ValueError, "zero", INPUT, 0)],
    ),
    activation(ops.sigmoid, sigmoid, edges=[WHOLE]),
    activation(ops.logsigmoid, lambda x: -np.logaddexp(0, -x)),
    activation(ops.softplus, softplus, (), (2, 3), (1, 1000), invalid=[raises(ValueError, "zero", INPUT, 0)]),
    activation(ops.softsign, lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))),
    activation(ops.tanhshrink, lambda x: x - np.tanh(x), floor=1),
    activation(ops.silu, lambda x: gated(x, sigmoid(x))),
    activation(ops.fast_gelu, lambda x: gated(x, sigmoid(1.702 * x))),
    activation(
        ops.gelu,
        gelu,
        ("tanh",),
        (),
        edges=AWKWARD,
        invalid=[raises(ValueError, "approximate", INPUT, "fast")],
        floor=0.1,
    ),
    activation(ops.mish, lambda x: gated(x, np.tanh(np.logaddexp(0, x)))),
    Record(
        ops.glu,
        glu,
        [call(normal(3, 8)), call(normal(4, 3), 0)],
        invalid=[raises(ValueError, "even", normal(3)), raises(ValueError, "axis", normal(2), 1)],
    ),
]
