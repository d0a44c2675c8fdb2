"""Checks that a graph is well formed. Tests run it after every pass."""

from mycena.ir.graph import Graph, Value, reachable


class InvalidGraphError(AssertionError):
    """A graph breaks a rule of the IR, which is a fault in the compiler and not in the user's program."""


def verify(graph: Graph) -> None:
    for each in reachable([graph]):
        _verify_alone(each)


def _verify_alone(graph: Graph) -> None:
    defined: set[Value] = set()

    def define(value: Value, where: str) -> None:
        if value in defined:
            raise InvalidGraphError(f"{where} defines a value a second time")
        defined.add(value)

    def use(values: list[Value], where: str) -> None:
        if not defined.issuperset(values):
            raise InvalidGraphError(f"{where} uses a value that is not defined before it")

    for value in graph.inputs:
        define(value, "the input list")
    for position, node in enumerate(graph.nodes):
        where = f"node {position} ({node.operator.name})"
        use(list(node.inputs), where)
        try:
            inferred = node.operator.infer([value.type for value in node.inputs], node.attributes)
        except (TypeError, ValueError, IndexError) as error:
            raise InvalidGraphError(f"{where} breaks its type rule: {error}") from error
        recorded = [value.type for value in node.outputs]
        if [type[:2] for type in inferred] != [type[:2] for type in recorded]:
            raise InvalidGraphError(f"{where} has types {recorded}, but its rule gives {list(inferred)}")
        for value in node.outputs:
            define(value, where)
    use(graph.results, "the result list")
    for target, value in graph.updates.items():
        if target not in graph.inputs or target.type[:2] != value.type[:2]:
            raise InvalidGraphError(f"an update stores {value.type} in something that is not such an input")
