import itertools

import numpy as np
import pytest
from autodiff.checks import assert_close, numerical_gradient, sample

import mycena as ms
from mycena import nn, ops
from mycena.ops import control

x, y = sample(4, 3), sample(3)


def looped(function, axes):
    def each_in_turn(*arguments):
        count = next(len(each) for each, axis in zip(arguments, axes) if axis == 0)
        rows = [
            [each if axis is None else each[i] for each, axis in zip(arguments, axes)] for i in range(count)
        ]
        return ops.stack([function(*row) for row in rows])

    return each_in_turn


FAMILIES = {
    "elementwise": (lambda a, b: ops.where(a > 1, a * b, b), (2, 3), (3,)),
    "movement": (lambda a, b: ops.cat([ops.pad(a.T[::-1], (1, 0)).reshape(-1), b.tile((2,))]), (2, 3), (3,)),
    "reduction": (lambda a, b: ops.logsumexp(a + b, 0), (2, 1), (3,)),
    "contraction": (ops.matmul, (2, 2, 3), (2, 3, 4)),
    "windows": (lambda a, b: ops.conv2d(a, b, stride=2), (1, 2, 5, 5), (2, 2, 3, 3)),
    "gather": (lambda a, b: a[(b * 2).astype(ms.int32)] * b[0], (3, 2), (4,)),
    "scatter": (lambda a, b: ops.tensor_scatter_add(a, (b * 2).astype(ms.int32), b[:, 0]), (3,), (4, 1)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_against_a_loop(mode, family):
    function, *shapes = FAMILIES[family]

    def with_gradients(mapper, axes, a, b):
        return ms.value_and_grad(lambda a, b: mapper(function, axes)(a, b) ** 2, (0, 1))(a, b)

    choices = [axes for axes in itertools.product((0, None), repeat=2) if 0 in axes]
    cases = [
        (axes, *(sample(*([2] if axis == 0 else []), *shape) for axis, shape in zip(axes, shapes)))
        for axes in choices
    ]
    found = mode(lambda: [with_gradients(ms.vmap, *case) for case in cases])()
    assert_close(found, [with_gradients(looped, *case) for case in cases])


def test_the_graph_does_not_grow_with_the_batch():
    compiled = ms.jit(ms.vmap(lambda row: ops.softmax(row) @ y), fullgraph=True)
    compiled(sample(2, 3)), compiled(sample(50, 3))
    assert len({len(each.graph.nodes) for each in compiled.specialisations}) == 1


def test_axes_and_structures(mode):
    def function(pair, table, factor, *, shift):
        return pair[0] * pair[1] * factor, {"sum": table["a"] + shift, "shared": pair[1]}

    vectorised = ms.vmap(function, ([1, None], {"a": -2}, 0), (-1, {"sum": 0, "shared": None}))
    found = mode(vectorised)((x.T, y), {"a": x}, 2, shift=y)
    assert_close(found, ((x * y * 2).T, {"sum": x + y, "shared": y}))
    assert_close(mode(ms.vmap(lambda row: y, 0, 1))(x), np.tile(y.asnumpy()[:, None], 4))


def test_nested_with_closures(mode):
    table = mode(ms.vmap(lambda a: ms.vmap(lambda b: ((a - b) ** 2 * y).sum())(x)))(x)
    assert_close(table, ((x[:, None] - x) ** 2 * y).sum(-1))


def test_gradients_for_each_example(mode):
    net = nn.Dense(3, 2, dtype=ms.float64)
    gradient = ms.grad(lambda row: net(row) ** 2, None, net.weight)
    assert_close(mode(ms.vmap(gradient))(x), looped(gradient, [0])(x))
    assert_close(mode(ms.grad(ms.vmap(lambda row: net(row) ** 2), None, net.weight))(x), gradient(x))


def test_a_composite_keeps_its_own_gradient(mode):
    @ms.common.dispatch.composite
    def straight_through(x):
        return ops.floor(x)

    straight_through.gradient(lambda g, out, x: g * 2)
    assert_close(mode(ms.grad(ms.vmap(straight_through)))(x), np.full((4, 3), 2.0))
    assert_close(mode(ms.grad(ms.vmap(lambda row: ops.stop_gradient(row) * row)))(x), x)


def test_writes(mode):
    def function(row):
        result = ops.zeros((2, 3), row.dtype)
        result[1] = row * row
        row.add_(1)
        return result

    argument = x.copy()
    found = mode(ms.vmap(function))(argument)
    assert_close((found, argument), (ops.stack([x * 0, x * x], 1), x + 1))
    assert_close(ms.grad(ms.vmap(function))(x.copy()), numerical_gradient(lambda x: x * x, x))


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[:, 1:], np.s_[::-1]])
def test_reshape_shares_memory_as_it_does_for_one_example(mode, key):
    def function(example):
        result = example * 1
        result[key].reshape(-1).add_(1)
        return result

    assert_close(mode(ms.vmap(function))(sample(2, 3, 3)), looped(function, [0])(sample(2, 3, 3)))


def test_shared_state_changes_once(mode):
    w = ms.Parameter(y)

    def function(row):
        before = row * w
        ops.assign(w, w * 2)
        return before + row * w

    assert_close((mode(ms.vmap(ms.grad(function)))(x), w), (x * 0 + 3 * y, 2 * y))


def test_examples_share_each_random_draw(mode):
    draw = mode(ms.vmap(lambda row: ops.rand(3)))
    first, second = draw(x).asnumpy(), draw(x).asnumpy()
    assert (first == first[0]).all()
    assert (first != second).all()


def test_a_compiled_batch_follows_attributes():
    net = nn.LeakyReLU(0.5)
    compiled = ms.jit(ms.vmap(net), fullgraph=True)
    assert_close(compiled(-x), -0.5 * x)
    net.alpha = 0.25
    assert_close(compiled(-x), -0.25 * x)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ms.vmap(ops.sin, "0"), TypeError, "in_axes"),
        (lambda: ms.vmap(ops.sin, None)(x), ValueError, "at least one"),
        (lambda: ms.vmap(ops.sin, 2)(x), ValueError, "out of range"),
        (lambda: ms.vmap(ops.add, (0,))(x, x), ValueError, "2 items"),
        (lambda: ms.vmap(ops.add)(x, y), ValueError, r"\[4, 3\]"),
        (lambda: ms.vmap(ops.sin, 0, None)(x), ValueError, "differs between"),
        (lambda: ms.vmap(lambda row: row + sample(2))(x), ValueError, r"\(3,\) and \(2,\)"),
        (lambda: ms.vmap(lambda row: row.asnumpy())(x), RuntimeError, "vmap.*asnumpy"),
        (lambda: ms.vmap(lambda row: ops.assign(y, row))(x), ValueError, "all share"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()


def root_or_square(x, limit):
    return control.branch(x > limit, lambda x: [ops.sqrt(x - 1)], lambda x: [x * x], [x])[0]


def grown(x, factor, limit):
    def body(going, x, factor, limit):
        return [x * factor < limit, x * factor]

    return control.loop(body, [x < limit, x], [factor, limit])[1]


def test_branches(mode):
    values, one = x.reshape(-1), ms.Tensor(1.0, ms.float64)
    assert 0 < (values > 1).sum() < len(values)
    for axes, arguments in ((0, None), (values, one)), ((None, 0), (one + 1, values + 1)):
        found = mode(ms.vmap(root_or_square, axes))(*arguments)
        assert_close(found, looped(root_or_square, axes)(*arguments))
    gradient = mode(ms.grad(ms.vmap(root_or_square, (0, None))))(values, one)
    assert_close(gradient, ops.where(values > 1, 0.5 / ops.sqrt(values - 1), 2 * values))


def test_loops(mode):
    values, limit = x.reshape(-1), ms.Tensor(1.3, ms.float64)
    for axes, arguments in (
        ((0, None, None), (values, limit, limit)),
        ((None, 0, None), (y[0] / 9, values + 1, limit)),
    ):
        assert_close(mode(ms.vmap(grown, axes))(*arguments), looped(grown, axes)(*arguments))
