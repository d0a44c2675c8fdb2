import numpy as np
from ops.harness import Record, call, integers, normal, raises

from mycena import ops


def pair(left, right):
    return call(normal(*left), normal(*right, seed=1))


def transposed_product(left, right, flips):
    """Operands that are views, so that each layout of a product is met."""
    swap = np.swapaxes if isinstance(left, np.ndarray) else ops.swapaxes
    left, right = (swap(side, -1, -2) if flip else side for side, flip in zip((left, right), flips))
    return left @ right


SHAPES = [
    ((7, 5), (5, 19)),
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((3, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 3, 5), (5,)),
    ((2, 3, 5), (5, 4)),
    ((3, 5), (2, 5, 4)),
    ((2, 3, 5), (2, 5, 4)),
    ((2, 1, 3, 5), (4, 5, 6)),
    ((1, 3, 5), (2, 5, 4)),
    ((3, 1), (1, 4)),
]
AWKWARD = [
    ((0, 5), (5, 3)),
    ((3, 0), (0, 4)),
    ((0, 3, 2), (2, 4)),
    ((67, 301), (301, 131)),
    ((1, 67), (67, 33)),
]

RECORDS = [
    Record(
        ops.matmul,
        np.matmul,
        [pair(*shapes) for shapes in SHAPES],
        [*(pair(*shapes) for shapes in AWKWARD), call(integers(-9, 9, 7, 5), integers(-9, 9, 5, 19))],
        [
            raises(ValueError, "inner", normal(2, 3), normal(4, 2)),
            raises(ValueError, "broadcast", normal(2, 3, 3), normal(4, 3, 3)),
            raises(ValueError, "axis", normal(), normal(3)),
            raises(TypeError, "dtype", normal(2, 2), np.eye(2, dtype=np.float16)),
        ],
        floor=4,
    ),
    Record(
        transposed_product,
        transposed_product,
        [
            call(
                normal(*batch, *(7, 5)[:: 1 - 2 * left]),
                normal(*batch, *(5, 19)[:: 1 - 2 * right]),
                (left, right),
            )
            for batch in ((), (2,))
            for left, right in ((1, 1), (0, 1), (1, 0))
        ],
    ),
    Record(
        ops.mm,
        np.matmul,
        [pair((3, 5), (5, 4))],
        invalid=[raises(ValueError, "two", normal(3), normal(3, 2))],
    ),
    Record(ops.bmm, np.matmul, [pair((2, 3, 5), (2, 5, 4))]),
    Record(
        ops.dense,
        lambda x, weight, bias=0: x @ weight.T + bias,
        [
            call(normal(7, 5), normal(19, 5), normal(19)),
            pair((2, 3, 5), (4, 5)),
            pair((5,), (4, 5)),
            pair((3, 5), (5,)),
        ],
        [call(normal(0, 5), normal(3, 5), normal(3)), call(normal(2, 0), normal(3, 0), normal(3))],
        [
            raises(ValueError, "weight", normal(2, 3), normal(3, 4)),
            raises(ValueError, "bias", normal(2, 3), normal(4, 3), normal(3)),
        ],
    ),
    Record(
        ops.bias_add,
        lambda x, bias: x + bias.reshape(-1, *[1] * (x.ndim - 2)),
        [pair((2, 3, 4, 5), (3,)), pair((2, 3), (3,))],
        invalid=[raises(ValueError, "channels", normal(2, 3), normal(2))],
    ),
]
