"""Index arithmetic, fuzzed against its value at every point."""

import math
import random

import numpy as np
import pytest

from mycena.ir.extents import Polynomial, Symbols, dense_strides
from mycena.loops.index import ZERO, Axis, Index, Quotient, dot, new_axes, reshaped


def number(extent, sizes):
    return extent.evaluate(sizes) if isinstance(extent, Polynomial) else extent


def every_point(axes, sizes=None):
    return dict(zip(axes, np.indices([number(axis.extent, sizes) for axis in axes])))


def evaluate(index, points, sizes=None):
    total = number(index.constant, sizes)
    for atom, factor in index.terms.items():
        if isinstance(atom, Axis):
            value = points[atom]
        else:
            quotient, remainder = divmod(evaluate(atom.dividend, points, sizes), number(atom.divisor, sizes))
            value = quotient if isinstance(atom, Quotient) else remainder
        total = total + value * number(factor, sizes)
    return total


def random_index(draw, points, depth):
    """An index, and its values as plain integer arithmetic gives them."""
    index, values = ZERO, 0
    for axis in draw.sample(list(points), draw.randint(1, len(points))):
        part, own = Index.of(axis), points[axis]
        if depth and draw.random() < 0.5:
            (part, own), divisor = random_index(draw, points, depth - 1), draw.choice([1, 2, 3, 4, 6, 8, 12])
            part, own = (
                (part // divisor, own // divisor) if draw.random() < 0.5 else (part % divisor, own % divisor)
            )
        factor = draw.choice([1, 1, 1, 2, 3, 4, 6, 12, -1, -2, -4])
        index, values = index + part * factor, values + own * factor
    constant = draw.choice([0, 0, 0, 1, 2, 7, -1, -5])
    return index + constant, values + constant


def random_indices(seed, count=600):
    draw = random.Random(seed)
    for _ in range(count):
        points = every_point([Axis(draw.choice([1, 2, 3, 4, 6, 9])) for _ in range(draw.randint(1, 3))])
        yield draw, points, *random_index(draw, points, draw.randint(0, 2))


def test_divmod_rounds_down_as_integers_do():
    for draw, points, index, values in random_indices(0):
        divisor = draw.choice([1, 2, 3, 4, 5, 6, 8, 12, 24])
        for got, wanted in zip(divmod(index, divisor), divmod(values, divisor)):
            assert np.all(evaluate(got, points) == wanted), (index, divisor)


def test_bounds_hold_and_are_exact_without_division():
    for _, _, index, values in random_indices(1):
        low, high = index.bounds()
        assert low <= values.min() and values.max() <= high, index
        if all(isinstance(atom, Axis) for atom in index.terms):
            assert (low, high) == (values.min(), values.max())


def test_dot_keeps_the_value_of_what_it_recombines():
    for draw, points, index, values in random_indices(2):
        divisor, stride = draw.choice([2, 3, 4, 6]), draw.choice([1, 2, 5])
        strides = [draw.choice([divisor, divisor, divisor + 1]) * stride, stride]
        wanted = values // divisor * strides[0] + values % divisor * strides[1]
        assert np.all(evaluate(dot(divmod(index, divisor), strides), points) == wanted), (index, divisor)


def test_substituting_a_split_axis_keeps_the_values():
    for draw, points, index, values in random_indices(3):
        first, *others = points
        inner = draw.choice([size for size in range(1, 10) if first.extent % size == 0])
        parts = [Axis(first.extent // inner), Axis(inner)]
        split = index.substitute({first: Index.of(parts[0]) * inner + Index.of(parts[1])})
        finer = every_point([*parts, *others])
        assert np.all(evaluate(split, finer) == values.reshape(finer[parts[0]].shape)), index


def test_needless_divisions_vanish():
    (_, _, _), (plane, row, column) = new_axes([5, 3, 4])
    flat = plane * 12 + row * 4 + column
    assert divmod(flat, 4) == (plane * 3 + row, column)
    assert divmod(flat, 12) == (plane, row * 4 + column)
    assert divmod(column, 4) == (ZERO, column)
    assert divmod(plane * 4 + column, 8) == (plane // 2, plane % 2 * 4 + column)
    assert flat // 5 // 7 == flat // 35
    assert dot(divmod(flat, 7), [7, 1]) == flat
    assert flat - flat == ZERO
    assert divmod(column + 1, 4) != (ZERO, column + 1)


def random_shape(draw, factors):
    shape = [1] * draw.randint(1, 4)
    for factor in factors:
        shape[draw.randrange(len(shape))] *= factor
    return shape


def check_reshaped(axes, indices, shape, sizes=None):
    points, actual = every_point(axes, sizes), [number(extent, sizes) for extent in shape]
    for index, wanted in zip(indices, np.unravel_index(np.arange(math.prod(actual)), actual), strict=True):
        assert np.all(np.ravel(evaluate(index, points, sizes)) == wanted), (axes, shape)


def test_chains_of_reshapes_keep_row_major_order():
    draw = random.Random(4)
    for _ in range(400):
        factors = draw.choices([2, 2, 3, 5], k=draw.randint(0, 5))
        shape = random_shape(draw, factors)
        axes, indices = new_axes(shape)
        for _ in range(3):
            old, shape = shape, random_shape(draw, factors)
            indices = reshaped(indices, old, shape)
            check_reshaped(axes, indices, shape)


def test_symbolic_reshapes_are_right_for_every_size_that_the_guards_accept():
    draw, checked = random.Random(5), 0
    for _ in range(150):
        symbols = Symbols()
        factors = [symbols.new(draw.randint(2, 6)), symbols.new(draw.randint(2, 6)), 2, 3][
            : draw.randint(2, 4)
        ]
        old, shape = random_shape(draw, factors), random_shape(draw, factors)
        axes, indices = new_axes(old)
        indices, accepts = reshaped(indices, old, shape), symbols.guard_function()
        for sizes in [(1, 4), (2, 2), (2, 7), (3, 6), (7, 2), (5, 5)]:
            if accepts(*sizes):
                check_reshaped(axes, indices, shape, symbols.atom_values(sizes))
                checked += 1
    assert checked > 450


@pytest.mark.parametrize(("old", "new"), [([6, 4], [4, 6]), ([24], [2, 3, 4]), ([2, 1, 12], [8, 3, 1])])
def test_a_reshaped_dense_buffer_is_addressed_without_division(old, new):
    indices = new_axes(old)[1]
    assert dot(reshaped(indices, old, new), dense_strides(new)) == dot(indices, dense_strides(old))


def test_a_reshape_leaves_untouched_dimensions_independent():
    indices = new_axes([5, 6, 4, 7])[1]
    first, *_, last = reshaped(indices, [5, 6, 4, 7], [5, 8, 3, 7])
    assert (first, last) == (indices[0], indices[-1])
