"""Graphs as text, one node a line."""

import os

from mycena.ir.graph import Graph, Node, Value


def format_graph(graph: Graph, name: str = "main") -> str:
    names: dict[Value, str] = {}

    def define(value: Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {value.type}"

    def format_node(node: Node) -> str:
        arguments = [names[value] for value in node.inputs]
        arguments += [f"{key}={constant}" for key, constant in node.attributes.items()]
        text = f"  {', '.join(map(define, node.outputs))} = {node.operator.name}({', '.join(arguments)})"
        if node.source is None:
            return text
        return (
            f"{text}  # {os.path.basename(node.source.file)}:{node.source.line} {node.source.scope}".rstrip()
        )

    lines = [f"graph {name}({', '.join(map(define, graph.inputs))}):", *map(format_node, graph.nodes)]
    lines += [f"  update {names[target]} = {names[value]}" for target, value in graph.updates.items()]
    lines.append(f"  return {', '.join(names[value] for value in graph.outputs)}".rstrip())
    return "\n".join(lines)
