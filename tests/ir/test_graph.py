"""The verifier, the printer and the keys of constants."""

import pytest
from ir.graphs import build, floats

from mycena.ir.dtypes import float32, int32
from mycena.ir.extents import Symbols
from mycena.ir.graph import TensorType, Value, exact_key
from mycena.ir.printer import format_graph
from mycena.ir.source import Source
from mycena.ir.verifier import InvalidGraphError, verify
from mycena.primitives import effects, elementwise, movement


@pytest.fixture
def graph():
    def function(add, x, y):
        return add(movement.transpose, add(elementwise.add, x, y), order=(1, 0))

    graph = build(function, floats(2, 3), floats(3))
    graph.updates[graph.inputs[0]] = graph.nodes[0].output
    return graph


DAMAGE = {
    "use before definition": (lambda graph: graph.nodes.reverse(), r"node 0 \(transpose\) uses a value"),
    "missing input": (lambda graph: graph.inputs.pop(), r"node 0 \(add\) uses a value"),
    "repeated input": (lambda graph: graph.inputs.append(graph.inputs[0]), "input list defines"),
    "repeated node": (lambda graph: graph.nodes.append(graph.nodes[0]), r"node 2 \(add\) defines"),
    "missing output": (lambda graph: graph.nodes.pop(), "result list uses"),
    "mixed dtypes": (
        lambda graph: setattr(graph.inputs[1], "type", TensorType(int32, (3,))),
        "breaks its type rule: .*one dtype",
    ),
    "bad attribute": (lambda graph: graph.nodes[1].attributes.update(order=(0, 0)), "breaks its type rule"),
    "wrong shape": (lambda graph: setattr(graph.outputs[0], "type", floats(2, 3)), "its rule gives"),
    "wrong dtype": (
        lambda graph: setattr(graph.outputs[0], "type", TensorType(int32, (3, 2))),
        "its rule gives",
    ),
    "update from nowhere": (
        lambda graph: graph.updates.update({graph.inputs[1]: Value(floats(3))}),
        "result list uses",
    ),
    "update of another shape": (
        lambda graph: graph.updates.update({graph.inputs[1]: graph.outputs[0]}),
        "an update stores",
    ),
    "update of a temporary": (
        lambda graph: graph.updates.update({graph.nodes[0].output: graph.inputs[0]}),
        "an update stores",
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_the_verifier_refuses(graph, name):
    damage, message = DAMAGE[name]
    verify(graph)
    damage(graph)
    with pytest.raises(InvalidGraphError, match=message):
        verify(graph)


def test_a_node_that_breaks_its_type_rule_is_not_added(graph):
    with pytest.raises(ValueError, match="broadcast"):
        graph.add(elementwise.add, [graph.inputs[0], graph.outputs[0]], {})
    assert len(graph.nodes) == 2


def test_the_printer_shows_types_attributes_sources_and_updates(graph):
    graph.nodes[1].source = Source("models/net.py", 12, "Net/Dense")
    assert format_graph(graph, "step").splitlines() == [
        "graph step(%0: Float32[2, 3], %1: Float32[3]):",
        "  %2: Float32[2, 3] = add(%0, %1)",
        "  %3: Float32[3, 2] = transpose(%2, order=(1, 0))  # net.py:12 Net/Dense",
        "  update %0 = %2",
        "  return %3",
    ]


def test_the_printer_shows_symbols_weak_types_and_state():
    size = Symbols().new(4)
    graph = build(
        lambda add, x, y: add(effects.initial_state), floats(2 * size - 1), TensorType(float32, (), weak=True)
    )
    assert format_graph(graph).splitlines() == [
        "graph main(%0: Float32[2*s0 - 1], %1: weak Float32[]):",
        "  %2: State = InitialState()",
        "  return %2",
    ]
    assert not size.symbols.guards


def test_keys_tell_apart_what_equality_conflates():
    constants = [1, 1.0, True, 0, 0.0, -0.0, False, "1", None, (1,), (1.0,), [1], ((0.0,),), ((-0.0,),)]
    assert len(set(map(exact_key, constants))) == len(constants)
    assert exact_key((float("nan"), 2)) == exact_key((float("nan"), 2))
