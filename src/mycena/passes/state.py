"""Turns effects into plain values.

    a = Load(p, s0);  s1 = UpdateState(s0, a)              b = f(p)
    b = f(a)                                         ->    c = g(b)
    w = Assign(p, b, s1);  s2 = UpdateState(s1, w)         update p = b
    c = g(Load(p, s2))

One chain of tokens would keep everything in series. Afterwards only true dependencies remain, and
`passes.in_place` writes the updates straight into their inputs where it can.
"""

from mycena.ir.graph import STATE, Graph, Value
from mycena.primitives import effects


def state_to_values(graph: Graph) -> Graph:
    result = Graph(list(graph.inputs))
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.outputs and node.outputs[0].type is STATE:
            continue
        inputs = [replaced.get(value, value) for value in node.inputs]
        if node.operator is effects.load:
            replaced[node.output] = result.updates.get(inputs[0], inputs[0])
        elif node.operator is effects.assign:
            result.updates[inputs[0]] = replaced[node.output] = inputs[1]
        else:
            replaced.update(zip(node.outputs, result.add_copy(node, inputs).outputs))
    result.outputs = [replaced.get(value, value) for value in graph.outputs if value.type is not STATE]
    result.updates |= {target: replaced.get(value, value) for target, value in graph.updates.items()}
    return result
