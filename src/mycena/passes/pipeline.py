"""The passes in order, from a captured graph to a plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from mycena.ir.extents import Shape
from mycena.ir.graph import Graph, Value
from mycena.passes.expand import expand
from mycena.passes.fusion import fuse
from mycena.passes.in_place import update_in_place
from mycena.passes.loop_fusion import merge_loops
from mycena.passes.lower import lower
from mycena.passes.machine import Machine
from mycena.passes.simplify import simplify
from mycena.passes.state import state_to_values
from mycena.passes.tiling import Plan, make_plan

GRAPH_PASSES = (state_to_values, expand, simplify)

observers: list[Callable[[str, Graph], None]] = []
"""Each is shown the graph after every pass, with the pass's name. The tests put the verifier here."""


def plan_graph(graph: Graph, machine: Machine, strides: Mapping[Value, Shape] | None = None) -> Plan:
    """`strides` gives the layout, in elements, of those inputs that are not dense."""
    for graph_pass in GRAPH_PASSES:
        graph = graph_pass(graph)
        for observer in observers:
            observer(graph_pass.__name__, graph)
    for value in (
        *graph.results,
        *(value for node in graph.nodes for value in (*node.inputs, *node.outputs)),
    ):
        if value.type.dtype.kind in ("complex", "string"):
            raise TypeError(
                f"tensors of dtype {value.type.dtype} can be stored and viewed, but not computed with."
            )
    lowered = update_in_place(lower(graph, machine, strides))
    kernels = fuse(lowered.steps, lowered.inputs, machine)
    merge_loops(kernels, lowered.inputs + lowered.outputs)
    return make_plan(kernels, lowered.inputs, lowered.outputs, machine)
