"""Control flow on tensors compiles whole, and gives what an eager run does, gradients included."""

import numpy as np
import pytest

import mycena as ms
from mycena import ops
from mycena.common.trees import leaves

INPUTS = [[0.5, 1.25, 0.3], [-0.7, -2.0, 0.4], [3.0, 2.5, 4.0], [0.01, 0.02, -0.01]]


def branches(x):
    if x.sum() > 5:
        y = x * x
    elif x.sum() > 0:
        y = ops.sin(x)
    else:
        y = -x * ops.exp(x)
    return y * x


def early_return(x):
    if x.sum() < 0:
        return x * x, 1
    y = ops.tanh(x)
    if y.max() > 0.9:
        return y * 2, 2
    return y * x, 3


def settle(x):
    while ops.abs(x).max() > 0.2:
        x = x - 0.3 * ops.tanh(x)
    return x * x


def counting(x):
    steps, total = 0, 0
    while steps < 20:
        steps += 1
        if steps % 2 == 0:
            continue
        total = total + ops.sin(x * steps) / steps
        if total.sum() > 1.5:
            break
    else:
        total = total * 2
    return total, steps, steps / 3


def nested_loops(x):
    outer = 0
    while x.abs().sum() < 9 and outer < 3:
        for inner in range(int(x.abs().max()) + 1):
            x = x + 0.2 * ops.cos(x) * (inner + 1)
        outer += 1
    return x


def return_from_endless_loop(x):
    while True:
        x = x * 1.3 + 0.1 * ops.sin(x)
        if x.abs().max() > 5:
            return x


def long_range_with_break(x):
    for step in range(1000):
        x = x + 0.05 * ops.cos(x) + 0.1
        if x.min() > 1 and step >= 0:
            break
    return x * x, step


def list_index_with_break(x):
    scales = [0.5, 1.5, 2.0, 0.25, 3.0, 1.1, 0.9]
    for position in range(len(scales)):
        x = x * scales[position] + x * x * 0.1
        if x.sum() > 3:
            break
    return x


def logic(x):
    big, positive = x.abs().max() > 1, x.min() > 0
    y = x * x if big and not positive else ops.sin(x)
    if positive or 0 < x.sum() < 0.1:
        y = y * 3
    return y, max(x[0], x[1]) * x, any(each > 1 for each in x)


def containers(x):
    state = {"pair": (x, [x * 2, 1.5]), "name": "kept"}
    scale = lambda value: value * x  # noqa: E731
    while state["pair"][0].abs().sum() > 0.5:
        first, (second, number) = state["pair"]
        state["pair"] = first * 0.5, [scale(ops.tanh(second)), number + 1]
    return (
        [ops.sin(part) for part in (state["pair"][0], state["pair"][1][0])],
        state["pair"][1][1],
        state["name"],
    )


def closure_counter(x):
    calls = 0

    def step(value):
        nonlocal calls
        calls += 1
        return value * 0.6 + 0.01 * value * value

    while x.abs().max() > 0.3:
        x = step(x)
    return x * calls


def in_place(x):
    y = x * 1
    row = y[1:]
    position = 0
    while y.sum() < 4 and position < 3:
        y[position] = y[position] * y[position] + 1
        position += 1
    if y[0] > 1:
        row *= 2
        y[2] = row[0] * x[2]
    return y * row.sum()


def halve(x, depth=0):
    if x.abs().max() < 0.4:
        return x * (depth + 1)
    return ops.sin(halve(x * 0.5, depth + 1)) * x


def tree(x):
    weight = ops.tanh(x)

    def visit(n):
        if n < 2:
            return weight * (n + 1)
        return visit(n - 1) * 0.5 + visit(n - 2) * weight

    return visit((x.abs().sum() * 0.6).astype(ms.int32))


def ping(x):
    return x * x if x.abs().sum() < 0.5 else pong(x * 0.7) + x


def pong(x):
    return ops.cos(x) if x.abs().sum() < 0.4 else ping(x * 0.8) * 0.5


PROGRAMS = [
    branches, early_return, settle, counting, nested_loops, return_from_endless_loop, long_range_with_break,
    list_index_with_break, logic, containers, closure_counter, in_place, halve, tree, ping,
]  # fmt: skip


def assert_same(got, wanted):
    for one, other in zip(leaves(got), leaves(wanted), strict=True):
        if isinstance(other, ms.Tensor):
            assert one.dtype is other.dtype
            np.testing.assert_allclose(one.asnumpy(), other.asnumpy(), rtol=1e-9, atol=1e-12)
        else:
            assert (type(one), one) == (type(other), other)


def derivative(function, order):
    for _ in range(order):
        function = ms.grad(function)
    return function


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("program", PROGRAMS)
def test_compiled_once_and_equal_to_eager(program, order):
    function = derivative(program, order)
    compiled = ms.jit(function, fullgraph=True)
    for values in INPUTS:
        assert_same(compiled(ms.Tensor(values, ms.float64)), function(ms.Tensor(values, ms.float64)))
    assert len(compiled.specialisations) == 1


@pytest.mark.parametrize(("program", "order"), [(settle, 3), (settle, 4), (halve, 3), (branches, 3)])
def test_higher_orders(program, order):
    x = ms.Tensor(INPUTS[0], ms.float64)
    assert_same(ms.jit(derivative(program, order), fullgraph=True)(x), derivative(program, order)(x))


@pytest.mark.parametrize("program", [settle, branches, tree])
def test_eager_gradient_through_a_compiled_call(program):
    x = ms.Tensor(INPUTS[0], ms.float64)
    assert_same(derivative(ms.jit(program, fullgraph=True), 2)(x), derivative(program, 2)(x))
