"""The passes in order, from a captured graph to a plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from mycena.ir.extents import Shape
from mycena.ir.graph import Graph, Value, reachable
from mycena.passes.expand import expand
from mycena.passes.lower import lower
from mycena.passes.machine import Machine
from mycena.passes.options import DEFAULT, Options
from mycena.passes.plan import Plan, make_plan
from mycena.passes.simplify import simplify
from mycena.passes.state import state_to_values

GRAPH_PASSES = (state_to_values, expand, simplify)

observers: list[Callable[[str, Graph], None]] = []
"""Each is shown the graph after every pass, with the pass's name. The tests put the verifier here."""


def plan_graph(
    graph: Graph, machine: Machine, strides: Mapping[Value, Shape] | None = None, options: Options = DEFAULT
) -> Plan:
    """`strides` gives the layout, in elements, of those inputs that are not dense."""
    for graph_pass in GRAPH_PASSES:
        graph = graph_pass(graph)
        for observer in observers:
            observer(graph_pass.__name__, graph)
    nodes = (node for each in reachable([graph]) for node in each.nodes)
    for value in (*graph.results, *(value for node in nodes for value in (*node.inputs, *node.outputs))):
        if value.type.dtype.kind in ("complex", "string"):
            raise TypeError(
                f"tensors of dtype {value.type.dtype} can be stored and viewed, but not computed with."
            )
    return make_plan(*lower(graph, machine, options, strides), machine, options)
