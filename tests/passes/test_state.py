import numpy as np
import pytest
from ir.graphs import floats, names, stateful

from mycena.ir.printer import format_graph
from mycena.passes.state import state_to_values
from mycena.primitives import elementwise, movement
from mycena.runtime.program import Program


def test_a_load_sees_the_latest_write_and_the_last_write_wins():
    def function(add, load, assign, x):
        before = load(x)
        assign(x, add(elementwise.exp, before))
        between = load(x)
        assign(x, add(elementwise.negative, between))
        return before, between, load(x)

    assert format_graph(state_to_values(stateful(function, floats(3)))).splitlines()[1:] == [
        "  %1: Float32[3] = exp(%0)",
        "  %2: Float32[3] = negative(%1)",
        "  update %0 = %2",
        "  return %0, %1, %2",
    ]


def test_reading_alone_leaves_no_update():
    graph = state_to_values(stateful(lambda add, load, assign, x: [add(elementwise.exp, load(x))], floats(3)))
    assert names(graph) == ["exp"]
    assert not graph.updates


def test_the_pass_changes_nothing_the_second_time():
    once = state_to_values(
        stateful(lambda add, load, assign, x: [assign(x, add(elementwise.exp, load(x)))], floats(3))
    )
    assert once.updates
    assert format_graph(state_to_values(once)) == format_graph(once)


def test_the_state_token_is_not_a_result():
    assert Program(stateful(lambda add, load, assign, x: [load(x)], floats(3))).types == [floats(3)]


def test_a_write_must_keep_the_type():
    with pytest.raises(ValueError, match="cannot be stored"):
        stateful(lambda add, load, assign, x, y: [assign(x, load(y))], floats(3), floats(4))


def test_a_swap_reads_both_before_writing_either():
    def function(add, load, assign, x, y):
        old_x, old_y = load(x), load(y)
        assign(x, old_y)
        assign(y, old_x)
        return [old_x]

    x, y = np.arange(50_000, dtype=np.float32), np.full(50_000, -1, np.float32)
    old_x, old_y = x.copy(), y.copy()
    result = Program(stateful(function, floats(50_000), floats(50_000))).bind()(x, y)[0]
    np.testing.assert_array_equal([x, y, result], [old_y, old_x, old_x])


@pytest.mark.parametrize("size", [5, 300])
@pytest.mark.parametrize("rearrangement", ["transpose", "reverse", "first row"])
def test_a_write_reads_its_whole_source_first(rearrangement, size):
    shape = (size, size)
    operator, attributes, reference = {
        "transpose": (movement.transpose, {"order": (1, 0)}, np.transpose),
        "reverse": (movement.slice_, {"starts": (size - 1,) * 2, "steps": (-1, -1), "shape": shape}, np.flip),
        "first row": (
            movement.slice_,
            {"starts": (0, 0), "steps": (1, 1), "shape": (1, size)},
            lambda x: x[:1],
        ),
    }[rearrangement]

    def function(add, load, assign, x):
        assign(x, add(elementwise.add, load(x), add(operator, load(x), **attributes)))

    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    wanted = x + reference(x)
    Program(stateful(function, floats(*shape))).bind()(x)
    np.testing.assert_array_equal(x, wanted)
