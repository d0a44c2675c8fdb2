import itertools
import operator
import random

import numpy as np
import pytest

from mycena.ir.extents import (
    Polynomial,
    Symbols,
    ceiling_divide,
    dense_strides,
    exact_quotient,
    hint,
    same,
    same_shape,
)

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ALL_SIZES = list(itertools.product(range(7), repeat=2))


def random_formula(draw, depth, operations):
    """A function of two sizes, which works on integers and polynomials alike."""
    if depth == 0:
        number = draw.randint(-3, 6)
        return draw.choice([lambda a, b: a, lambda a, b: b, lambda a, b: number])
    operation = draw.choice(operations)
    left, right = (random_formula(draw, draw.randrange(depth), operations) for _ in range(2))
    return lambda a, b: operation(left(a, b), right(a, b))


def value_at(extent, symbols, sizes):
    return extent.evaluate(symbols.atom_values(sizes)) if isinstance(extent, Polynomial) else extent


def check_against_integers(formula, hints):
    """Traces `formula` once and checks it wherever its guards hold. Gives how many sizes that was."""
    symbols = Symbols()
    try:
        expected = formula(*hints)
    except ZeroDivisionError:
        with pytest.raises(ZeroDivisionError):
            formula(*map(symbols.new, hints))
        return 0
    traced = formula(*map(symbols.new, hints))
    accepts = symbols.guard_function()
    assert hint(traced) == expected
    assert accepts(*hints)
    checked = 0
    for sizes in ALL_SIZES:
        if accepts(*sizes):
            try:
                expected = formula(*sizes)
            except ZeroDivisionError:  # An exact quotient, such as a * b // a, is kept for empty tensors.
                continue
            assert value_at(traced, symbols, sizes) == expected, (traced, hints, sizes)
            checked += 1
    return checked


def test_arithmetic_agrees_with_integers_wherever_the_guards_hold():
    draw = random.Random(0)
    checked = sum(
        check_against_integers(random_formula(draw, 4, ARITHMETIC), (draw.randint(2, 6), draw.randint(2, 6)))
        for _ in range(400)
    )
    assert checked > 200 * len(ALL_SIZES)


@pytest.mark.parametrize("relation", RELATIONS)
def test_a_guard_accepts_exactly_the_sizes_with_the_same_answer(relation):
    draw = random.Random(1)
    for _ in range(60):
        left, right = (random_formula(draw, 3, ARITHMETIC[:3]) for _ in range(2))
        symbols, hints = Symbols(), draw.choice(ALL_SIZES)
        extents = list(map(symbols.new, hints))
        answer = relation(left(*extents), right(*extents))
        accepts = symbols.guard_function()
        for sizes in ALL_SIZES:
            assert accepts(*sizes) == (relation(left(*sizes), right(*sizes)) == answer)


def test_branching_code_is_right_wherever_the_guards_hold():
    draw = random.Random(2)
    operations = [*ARITHMETIC, min, max, lambda a, b: abs(a) if b else -a, lambda a, b: a + int(b)]
    checked = sum(
        check_against_integers(random_formula(draw, 4, operations), (draw.randint(2, 6), draw.randint(2, 6)))
        for _ in range(300)
    )
    assert checked > 50 * len(ALL_SIZES)


@pytest.mark.parametrize(
    "use", [int, lambda n: len(range(n)), lambda n: n / 2, lambda n: 1 / n, lambda n: n * 0.5, lambda n: n**2]
)
def test_using_a_size_as_a_number_pins_it(use):
    symbols = Symbols()
    assert use(symbols.new(4)) == use(4)
    assert [size for size in range(9) if symbols.guard_function()(size)] == [4]


def test_a_users_lookup_means_the_integer_and_is_guarded():
    symbols = Symbols()
    assert symbols.new(3) + 1 in {4, 7}
    assert [symbols.guard_function()(size) for size in (3, 5)] == [True, False]


def test_what_holds_for_all_sizes_needs_no_guard():
    symbols = Symbols()
    a, b = symbols.new(3), symbols.new(3)
    assert (a + b) * (a - b) == a * a - b * b
    assert a + 1 > a
    assert type(a - a) is int
    assert same(6 * a * b // (2 * b), 3 * a)
    assert same((4 * a + 8) % 4, 0)
    assert not same(a, b)
    assert not same(a, 3)
    assert not same_shape((a,), (a, 1))
    assert not symbols.guards


def test_symbols_of_different_compilations_differ():
    assert Symbols().new(3) != Symbols().new(3)


def test_a_symbolic_divisor_is_guarded_against_zero():
    symbols = Symbols()
    assert hint(7 // symbols.new(2)) == 3
    assert [symbols.guard_function()(size) for size in (0, 1, 9)] == [False, True, True]


def test_exact_quotient_undoes_multiplication_and_nothing_else():
    draw, symbols = random.Random(3), Symbols()
    a, b = symbols.new(5), symbols.new(11)
    for _ in range(200):
        quotient, divisor = (random_formula(draw, 3, ARITHMETIC[:3])(a, b) for _ in range(2))
        if isinstance(divisor, Polynomial) or abs(divisor) > 1:
            assert same(exact_quotient(quotient * divisor, divisor), quotient)
            assert exact_quotient(quotient * divisor + 1, divisor) is None
    assert exact_quotient(a, 0) is None


def test_ceiling_divide():
    symbols = Symbols()
    rounded = ceiling_divide(symbols.new(5), 4)
    assert [value_at(rounded, symbols, [size]) for size in range(10)] == [0, 1, 1, 1, 1, 2, 2, 2, 2, 3]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_dense_strides_are_numpys(order):
    shape = (2, 3, 5)
    array = np.empty([shape[axis] for axis in order], np.uint8).transpose(np.argsort(order))
    assert dense_strides(shape, order) == array.strides
