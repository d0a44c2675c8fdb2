"""Replaces every composite operator by its expansion, until only primitives remain."""

from collections.abc import Sequence

from mycena.ir.graph import Graph, Node, Value
from mycena.passes.nested import NestedPass


def expand(graph: Graph, nested: NestedPass | None = None) -> Graph:
    result = Graph(list(graph.inputs))
    values = _inline(result, graph, graph.inputs, None, nested or NestedPass(expand))
    result.outputs = [values[value] for value in graph.outputs]
    result.updates = {target: values[value] for target, value in graph.updates.items()}
    return result


def _inline(
    into: Graph, graph: Graph, arguments: Sequence[Value], origin: Node | None, nested: NestedPass
) -> dict[Value, Value]:
    values = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes:
        inputs = [values[value] for value in node.inputs]
        expansion = node.operator.expansion([value.type for value in node.inputs], node.attributes)
        # An operator that stands for captured code, whose nodes have their own lines, is not an origin.
        outermost = node if origin is None or node.source is not None else origin
        if expansion is None:
            copy = into.add_copy(node, inputs, outermost.source)
            copy.origin = outermost
            if node.operator.is_opaque:
                copy.attributes = nested.attributes(node.attributes)
            outputs: Sequence[Value] = copy.outputs
        else:
            inner = _inline(into, expansion, inputs, outermost, nested)
            outputs = [inner[value] for value in expansion.outputs]
        values.update(zip(node.outputs, outputs, strict=True))
    return values
