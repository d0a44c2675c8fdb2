"""Graphs as text, one node a line."""

import os
from typing import Any

from mycena.ir.extents import text_of
from mycena.ir.graph import Function, Graph, Node, Value, reachable


def format_graph(graph: Graph, name: str = "main") -> str:
    """The graph, followed by those of its branches, loops and calls."""
    titles = {each: f"{name}.{number}" if number else name for number, each in enumerate(reachable([graph]))}
    return "\n\n".join(_format_alone(each, titles) for each in titles)


def _format_attribute(value: Any, titles: dict[Graph, str]) -> str:
    if isinstance(value, Graph | Function):
        return "@" + titles[value.graph if isinstance(value, Function) else value]
    if type(value) is tuple and any(isinstance(each, Graph) for each in value):
        return f"({', '.join(_format_attribute(each, titles) for each in value)})"
    return text_of(value)


def _format_alone(graph: Graph, titles: dict[Graph, str]) -> str:
    names: dict[Value, str] = {}

    def define(value: Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {value.type}"

    def format_node(node: Node) -> str:
        arguments = [names[value] for value in node.inputs]
        arguments += [
            f"{key}={_format_attribute(constant, titles)}" for key, constant in node.attributes.items()
        ]
        text = f"  {', '.join(map(define, node.outputs))} = {node.operator.name}({', '.join(arguments)})"
        if node.source is None:
            return text
        return (
            f"{text}  # {os.path.basename(node.source.file)}:{node.source.line} {node.source.scope}".rstrip()
        )

    lines = [
        f"graph {titles[graph]}({', '.join(map(define, graph.inputs))}):",
        *map(format_node, graph.nodes),
    ]
    lines += [f"  update {names[target]} = {names[value]}" for target, value in graph.updates.items()]
    lines.append(f"  return {', '.join(names[value] for value in graph.outputs)}".rstrip())
    return "\n".join(lines)
