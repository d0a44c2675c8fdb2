"""Replaces every composite operator by its expansion, until only primitives remain."""

import functools
from collections.abc import Sequence

from mycena.ir.graph import Graph, Node, Value
from mycena.passes.nested import NestedPass


def expand(graph: Graph, nested: NestedPass | None = None, *, libraries: bool = False) -> Graph:
    nested = nested or NestedPass(functools.partial(expand, libraries=libraries))
    result = Graph(list(graph.inputs))
    values = _inline(result, graph, graph.inputs, None, nested, libraries)
    result.outputs = [values[value] for value in graph.outputs]
    result.updates = {target: values[value] for target, value in graph.updates.items()}
    return result


def _inline(
    into: Graph,
    graph: Graph,
    arguments: Sequence[Value],
    origin: Node | None,
    nested: NestedPass,
    libraries: bool,
) -> dict[Value, Value]:
    values = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes:
        inputs = [values[value] for value in node.inputs]
        types = [value.type for value in node.inputs]
        expansion = node.operator.library_expansion(types, node.attributes) if libraries else None
        expansion = expansion or node.operator.expansion(types, node.attributes)
        # An operator that stands for captured code, whose nodes have their own lines, is not an origin.
        outermost = node if origin is None or node.source is not None else origin
        if expansion is None:
            copy = into.add_copy(node, inputs, outermost.source)
            copy.origin = outermost
            if node.operator.is_opaque:
                copy.attributes = nested.attributes(node.attributes)
            outputs: Sequence[Value] = copy.outputs
        else:
            inner = _inline(into, expansion, inputs, outermost, nested, libraries)
            outputs = [inner[value] for value in expansion.outputs]
        values.update(zip(node.outputs, outputs, strict=True))
    return values
