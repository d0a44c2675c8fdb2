"""Each rewrite as a graph before and after, with the cases that it must leave alone."""

import numpy as np
import pytest
from ir.graphs import build, floats, names

from mycena.ir.dtypes import float16, float32, float64, int8, int32
from mycena.ir.graph import TensorType
from mycena.ir.printer import format_graph
from mycena.ir.verifier import verify
from mycena.passes.simplify import simplify
from mycena.primitives import effects, elementwise, movement, reduction
from mycena.runtime.program import Program

SHAPE = (2, 1, 6)


def step(operator, **attributes):
    return lambda add, x: add(operator, x, **attributes)


def chain(*steps):
    def function(add, x):
        for one in steps:
            x = one(add, x)
        return x

    return function


def full(value, shape=(), dtype=float32):
    return lambda add, x: add(movement.full, value=value, dtype=dtype, shape=shape)


def both(operator, left, right, **attributes):
    return lambda add, x: add(operator, left(add, x), right(add, x), **attributes)


def reshape(*shape):
    return step(movement.reshape, shape=shape)


def broadcast(*shape):
    return step(movement.broadcast, shape=shape)


def transpose(*order):
    return step(movement.transpose, order=order)


def cast(dtype):
    return step(elementwise.cast, dtype=dtype)


def slice_(start, stride, count):
    return step(movement.slice_, starts=(0, 0, start), steps=(1, 1, stride), shape=(2, 1, count))


def embed(start, count):
    return step(movement.embed, starts=(0, 0, start), steps=(1, 1, 1), shape=(2, 1, count), fill=7)


def reduce(axis, combine="add"):
    return step(reduction.reduce, axes=(axis,), combine=combine)


def contract(left, right):
    return both(reduction.contract, left, right, batch=0, depth=1)


X = chain()
NOTHING = slice_(0, 1, 0)
EXP = step(elementwise.exp)

REWRITTEN = {
    "reshape to the same shape": (reshape(*SHAPE), X),
    "two reshapes": (chain(reshape(12), reshape(3, 4)), reshape(3, 4)),
    "reshape and back": (chain(reshape(12), reshape(*SHAPE)), X),
    "two broadcasts": (chain(broadcast(2, 3, 6), broadcast(4, 2, 3, 6)), broadcast(4, 2, 3, 6)),
    "reshaped constant": (chain(full(3.0, (6,)), reshape(2, 3)), full(3.0, (2, 3))),
    "transposed constant": (chain(full(-0.0, (2, 3)), transpose(1, 0)), full(-0.0, (3, 2))),
    "transpose of unit axes": (transpose(1, 0, 2), reshape(1, 2, 6)),
    "two transposes": (
        chain(reshape(2, 3, 2), transpose(1, 0, 2), transpose(0, 2, 1)),
        chain(reshape(2, 3, 2), transpose(1, 2, 0)),
    ),
    "transpose and back": (chain(transpose(2, 0, 1), transpose(1, 2, 0)), X),
    "slice of everything": (slice_(0, 1, 6), X),
    "embedding of everything": (embed(0, 6), X),
    "embedding of nothing": (chain(NOTHING, embed(0, 4)), full(7, (2, 1, 4))),
    "empty result": (chain(EXP, NOTHING), full(0, (2, 1, 0))),
    "concatenation with nothing": (both(movement.concat, NOTHING, X, axis=2), X),
    "cast to the same type": (cast(float32), X),
    "cast of a constant rounds twice": (
        chain(full(0.1, dtype=float16), cast(float64)),
        full(float(np.float16(0.1)), dtype=float64),
    ),
    "cast of a constant wraps": (chain(full(200, dtype=int32), cast(int8)), full(-56, dtype=int8)),
    "times one": (both(elementwise.multiply, X, full(1)), X),
    "one times": (both(elementwise.multiply, full(1.0), X), X),
    "times ones still broadcasts": (both(elementwise.multiply, X, full(1, (3, 1))), broadcast(2, 3, 6)),
    "division by a power of two": (
        both(elementwise.divide, X, full(-4.0)),
        both(elementwise.multiply, X, full(-0.25)),
    ),
    "division by one": (both(elementwise.divide, X, full(1.0)), X),
    "sum of nothing": (chain(NOTHING, reduce(2)), full(0, (2, 1, 1))),
    "product of nothing": (chain(NOTHING, reduce(2, "multiply")), full(1, (2, 1, 1))),
    "reduction of one": (reduce(1, "maximum"), X),
    "reduction of a few": (reduce(0), step(reduction.unrolled_reduce, axes=(0,), combine="add")),
    "outer product": (
        contract(reshape(12, 1), reshape(12, 1)),
        chain(both(elementwise.multiply, reshape(12, 1, 1), reshape(1, 12, 1)), reshape(12, 12)),
    ),
    "dot product": (
        contract(reshape(12), reshape(12)),
        chain(reshape(12), both(elementwise.multiply, X, X), reduce(0), reshape()),
    ),
    "common subexpression": (both(elementwise.add, EXP, EXP), chain(EXP, both(elementwise.add, X, X))),
    "dead code": (lambda add, x: (EXP(add, EXP(add, x)), x)[1], X),
}

KEPT = {
    "reshape of a broadcast": chain(broadcast(2, 3, 6), reshape(36)),
    "transpose that keeps the shape": chain(reshape(2, 3, 2), transpose(2, 1, 0)),
    "reversal": slice_(5, -1, 6),
    "shorter slice": slice_(0, 1, 5),
    "shift": embed(1, 6),
    "padding": embed(0, 7),
    "concatenation": both(movement.concat, X, X, axis=2),
    "narrowing and back": chain(cast(float16), cast(float32)),
    "float constant to integer": chain(full(1e30), cast(int32)),
    "times zero": both(elementwise.multiply, X, full(0.0)),
    "times nearly one": both(elementwise.multiply, X, full(1 + 2**-23)),
    "plus zero": both(elementwise.add, X, full(0.0)),
    "minus itself": both(elementwise.subtract, X, X),
    "over itself": both(elementwise.divide, X, X),
    "logarithm of a power": chain(EXP, step(elementwise.log)),
    "division by three": both(elementwise.divide, X, full(3.0)),
    "division by zero": both(elementwise.divide, X, full(0.0)),
    "division by infinity": both(elementwise.divide, X, full(np.inf)),
    "division whose reciprocal overflows": both(elementwise.divide, X, full(2.0**-140)),
    "zeros of both signs": both(elementwise.atan2, full(0.0), full(-0.0)),
    "operands in another order": chain(
        lambda add, x: (x, EXP(add, x)),
        lambda add, pair: (add(elementwise.subtract, *pair), add(elementwise.subtract, *pair[::-1])),
    ),
    "long reduction": reduce(2),
    "matrix product": contract(reshape(3, 4), chain(EXP, reshape(3, 4))),
}


def text(function):
    return format_graph(build(function, floats(*SHAPE)))


def simplified(function):
    graph = build(function, floats(*SHAPE))
    result = simplify(graph)
    verify(result)
    assert format_graph(graph) == text(function), "the pass changed its input"
    return format_graph(result)


@pytest.mark.parametrize("name", REWRITTEN)
def test_rewritten(name):
    before, after = REWRITTEN[name]
    assert text(before) != text(after)
    assert simplified(before) == text(after)


@pytest.mark.parametrize("name", KEPT)
def test_kept(name):
    assert simplified(KEPT[name]) == text(KEPT[name])


@pytest.mark.parametrize("divisor", [2.0**-140, 2.0**-127, 0.5, -8.0, 2.0**127, 3.0])
def test_division_by_a_constant_keeps_every_bit(divisor):
    x = np.array([0.0, -0.0, 1e-45, 3e-39, 1.1, -7.3, 3e38, np.inf], np.float32)
    (got,) = Program(build(both(elementwise.divide, X, full(divisor)), floats(8))).bind()(x)
    with np.errstate(over="ignore"):
        assert got.tobytes() == (x / np.float32(divisor)).tobytes()


def test_integer_products_are_left_to_plain_loops():
    graph = simplify(build(contract(X, X), TensorType(int32, (5, 6))))
    assert "contract" not in names(graph)
    assert graph.outputs[0].type == TensorType(int32, (5, 5))


def test_effects_are_neither_merged_nor_dropped():
    def function(add, x):
        for _ in range(2):
            add(effects.host_call, EXP(add, x), function=print, results=(floats(),))
        return x

    assert names(simplify(build(function, floats(3)))) == ["exp", "host_call", "host_call"]


def test_an_update_is_kept_unless_it_changes_nothing():
    graph = build(lambda add, x, y: (cast(float32)(add, x), EXP(add, y)), floats(3), floats(3))
    graph.updates, graph.outputs = dict(zip(graph.inputs, graph.outputs)), []
    result = simplify(graph)
    assert result.updates == {graph.inputs[1]: result.nodes[0].output}
