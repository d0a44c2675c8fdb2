import numpy as np
import pytest
from ir.graphs import build, floats, stateful

from mycena.ir.dtypes import int32
from mycena.ir.graph import TensorType
from mycena.primitives import effects, elementwise, indexing, movement
from mycena.runtime.program import Program

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def compiled(function, *types):
    return Program(build(function, *(types or [floats(2, 3)]))).bind()


def around(function, *results):
    """A program that negates its input for `function`, and negates the results."""

    def graph(add, x):
        values = add(effects.host_call, add(elementwise.negative, x), function=function, results=results)
        return tuple(
            add(elementwise.negative, value) for value in (values if len(results) != 1 else [values])
        )

    return compiled(graph)


def test_results_flow_back_into_compiled_code():
    executable = around(lambda x: (x.T * 2, x.argmin()), floats(3, 2), TensorType(int32, ()))
    doubled, position = executable(X)
    np.testing.assert_array_equal(doubled, X.T * 2)
    assert (position, position.dtype) == (-5, np.int32)


def test_calls_run_once_each_in_program_order_though_nothing_links_them():
    calls = []

    def graph(add, x):
        late = add(movement.transpose, add(elementwise.negative, x), order=(1, 0))
        for name, operands in [("a", [late]), ("b", []), ("c", [x]), ("d", [late, x])]:
            add(
                effects.host_call,
                *operands,
                function=lambda *arrays, name=name: calls.append(
                    (name, [array.tolist() for array in arrays])
                ),
                results=(),
            )
        return x

    executable = compiled(graph)
    assert not calls
    executable(X)
    executable(X)
    late, early = (-X.T).tolist(), X.tolist()
    assert calls == [("a", [late]), ("b", []), ("c", [early]), ("d", [late, early])] * 2


def test_the_function_owns_its_arguments():
    kept = []

    def graph(add, x):
        add(effects.host_call, x, function=lambda array: array.fill(-1), results=())
        add(effects.host_call, x, function=kept.append, results=())
        return x

    executable = compiled(graph)
    np.testing.assert_array_equal(executable(X.copy()), [X])
    executable(X + 1)
    np.testing.assert_array_equal(kept, [X, X + 1])


def test_empty_arguments_and_results():
    shapes = []

    def function(array):
        shapes.append(array.shape)
        return [array.T]

    executable = compiled(
        lambda add, x: add(effects.host_call, x, function=function, results=(floats(3, 0),)), floats(0, 3)
    )
    assert executable(X[:0])[0].shape == (3, 0)
    assert shapes == [(0, 3)]


def test_an_exception_passes_through_and_later_effects_do_not_happen():
    errors, calls = [KeyError("once")], []

    def fail_once(array):
        if errors:
            raise errors.pop()

    def function(add, load, assign, x):
        add(effects.host_call, load(x), function=fail_once, results=())
        add(effects.host_call, function=lambda: calls.append("later"), results=())
        assign(x, add(elementwise.negative, load(x)))

    executable, x = Program(stateful(function, floats(2, 3))).bind(), X.copy()
    with pytest.raises(KeyError, match="once"):
        executable(x)
    assert (calls, x.tolist()) == ([], X.tolist())
    executable(x)
    assert (calls, x.tolist()) == (["later"], (-X).tolist())


def test_a_bad_index_stops_later_calls():
    calls = []

    def graph(add, x):
        positions = add(indexing.check_index, x, limit=3, negative=False, operator="lookup")
        add(effects.host_call, function=lambda: calls.append("later"), results=())
        return positions

    executable = compiled(graph, TensorType(int32, (2,)))
    with pytest.raises(IndexError, match="'lookup', index 7 is out of range"):
        executable(np.array([0, 7], np.int32))
    assert not calls
    assert executable(np.array([0, 2], np.int32))[0].tolist() == [0, 2]
    assert calls == ["later"]


@pytest.mark.parametrize(
    ("results", "error", "message"),
    [
        ([np.zeros(3, np.int32)], ValueError, r"shape \(3,\) where \(2, 3\)"),
        ([X], TypeError, "float32"),
        ([], ValueError, "shorter"),
        ([X.astype(np.int32)] * 2, ValueError, "longer"),
    ],
    ids=["shape", "dtype", "too few", "too many"],
)
def test_results_unlike_the_declared_ones_are_refused(results, error, message):
    with pytest.raises(error, match=message):
        around(lambda x: results, TensorType(int32, (2, 3)))(X)


def test_the_function_may_call_the_program_that_called_it():
    def count_down(x):
        return [x if x[0, 0] == 0 else x - executable(-x - 1)[0]]

    executable = around(count_down, floats(2, 3))
    np.testing.assert_array_equal(executable(X + 2), [(X + 2) + (X + 1) + X])
