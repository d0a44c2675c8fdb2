"""Graphs for tests, written as plain functions: over primitives, or over tensors."""

import functools

import mycena as ms
from mycena.backends.cpu.target import host_target
from mycena.ir.dtypes import float32
from mycena.ir.graph import Graph, TensorType
from mycena.ir.verifier import verify
from mycena.passes.state import state_to_values
from mycena.primitives import effects
from mycena.runtime.device import Cpu


def floats(*shape):
    return TensorType(float32, shape)


def build(function, *types):
    """The graph of `function(add, *inputs)`, where `add(operator, *inputs, **attributes)` appends a node."""
    graph = Graph()

    def add(operator, /, *inputs, **attributes):
        outputs = graph.add(operator, inputs, attributes).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    results = function(add, *map(graph.add_input, types))
    graph.outputs = list(results) if isinstance(results, tuple) else [results]
    return graph


def stateful(function, *types):
    """The graph of `function(add, load, assign, *inputs)`, with its effects chained as capture does."""

    def chained(add, *inputs):
        state = add(effects.initial_state)

        def effect(operator, *operands):
            nonlocal state
            result = add(operator, *operands, state)
            state = add(effects.update_state, state, result)
            return result

        results = function(
            add, lambda x: effect(effects.load, x), lambda x, y: effect(effects.assign, x, y), *inputs
        )
        return *(results or ()), state

    graph = build(chained, *types)
    verify(graph)
    return graph


def names(graph):
    return [node.operator.name for node in graph.nodes]


def captured(function, *arrays):
    """The specialisation that `jit` makes for these arrays. Its inputs are in order of first use."""
    compiled = ms.jit(function, fullgraph=True)
    compiled(*map(ms.Tensor, arrays))
    (specialisation,) = compiled.specialisations
    return specialisation


def graph_of(function, *arrays):
    """The graph of a function of tensors that uses no others, with inputs in the order of `arrays`."""

    def in_order(*tensors):
        return function(*[tensor * 1 for tensor in tensors])

    graph = state_to_values(captured(in_order, *arrays).graph)
    assert [value.type.shape for value in graph.inputs] == [array.shape for array in arrays]
    return graph


@functools.cache
def cpu(threads=2, limit=None):
    """A device lasts as long as the process, so tests share them."""
    return Cpu(host_target(limit), threads)
