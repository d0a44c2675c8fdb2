"""Writes small descriptions, and evaluates descriptions with NumPy alone."""

import numpy as np

from mycena.runtime.program import Program


def tensor(name, shape, dtype="float32", **more):
    return {"tensor_name": name, "shape": list(shape), "data_type": dtype, "format": "DefaultFormat", **more}


def operator(name, operands, result, **attributes):
    listed = [
        {"name": key, "data_type": type(value).__name__, "value": value} for key, value in attributes.items()
    ]
    groups = [[operand] for operand in operands]
    return {"name": name, "attr": listed or None, "input_desc": groups, "output_desc": [result]}


def kernel(inputs, operators):
    outputs = [dict(each) for each in operators[-1]["output_desc"]]
    return {"input_desc": [[dict(each)] for each in inputs], "op_desc": operators, "output_desc": outputs}


def row_sums(version=2):
    """`exp(x * 0.5).sum(1)`, with the axis as MindSpore 1 or 2 writes it."""
    x, scaled, raised = (tensor(name, (4, 6)) for name in ("input_0", "output_0_0", "output_0_1"))
    axis = [tensor("input_2", (1,), "int64", value=1)] if version == 2 else []
    attributes = {} if version == 2 else {"axis": [1]}
    return kernel(
        [x],
        [
            operator("Mul", [x, tensor("input_1", (1,), value=0.5)], dict(scaled)),
            operator("Exp", [scaled], dict(raised)),
            operator("ReduceSum", [raised, *axis], tensor("output_0_2", (4,)), keep_dims=False, **attributes),
        ],
    )


def run(graph, *arrays):
    return Program(graph).bind()(*(np.ascontiguousarray(array) for array in arrays))


def _reduction(function):
    return lambda x, axis, keep_dims, **_: function(x, tuple(np.ravel(axis)), keepdims=keep_dims)


_NUMPY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Neg": np.negative,
    "Exp": np.exp,
    "Log": lambda x, **_: np.log(x),
    "Tanh": np.tanh,
    "Reciprocal": np.reciprocal,
    "Equal": np.equal,
    "Select": np.where,
    "Cast": lambda x, dst_type, **_: x.astype(dst_type),
    "Reshape": lambda x, shape: x.reshape(shape),
    "BroadcastTo": lambda x, shape: np.broadcast_to(x, tuple(shape)),
    "Transpose": np.transpose,
    "ReduceSum": _reduction(np.sum),
    "ReduceMax": _reduction(np.max),
}


def evaluate(description, *arrays):
    values = {group[0]["tensor_name"]: array for group, array in zip(description["input_desc"], arrays)}
    for entry in description["op_desc"]:
        operands = [
            np.array(each["value"], each["data_type"]).reshape(-1)
            if "value" in each
            else values[each["tensor_name"]]
            for (each,) in entry["input_desc"]
        ]
        attributes = {each["name"]: each["value"] for each in entry["attr"] or []}
        (result,) = entry["output_desc"]
        values[result["tensor_name"]] = np.reshape(
            _NUMPY[entry["name"]](*operands, **attributes), result["shape"]
        )
    return [values[each["tensor_name"]] for each in description["output_desc"]]
