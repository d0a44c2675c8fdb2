"""The names by which flags mention operators: ours, and those of MindSpore's operator classes."""

from __future__ import annotations

import gc

from mycena.ir.graph import Operator
from mycena.passes.options import canonical
from mycena.primitives import elementwise, indexing, movement, reduction

_REDUCTION = "reduce unrolled_reduce"

# Only where MindSpore's name differs from ours by more than case and underscores, or covers several of ours.
_OTHER_NAMES = {
    canonical(theirs): frozenset(map(canonical, ours.split()))
    for theirs, ours in {
        "Abs": "absolute",
        "Adam": "apply_adam",
        "AdamWeightDecay": "apply_adam",
        "AddN": "add",
        "ArgMaxWithValue": "max",
        "ArgMinWithValue": "min",
        "BatchMatMul": "matmul contract",
        "BatchNorm": "batch_norm_inference",
        "BroadcastTo": "broadcast",
        "Conv2D": "convolve",
        "Div": "divide",
        "ExpandDims": "reshape",
        "Fill": "full",
        "Flatten": "reshape",
        "FloorDiv": "floor_divide",
        "FloorMod": "remainder",
        "GatherD": "gather_elements",
        "GeLU": "gelu_tanh",
        "Greater": "less",
        "GreaterEqual": "less_equal",
        "HSigmoid": "hardsigmoid",
        "HSwish": "hardswish",
        "LogicalAnd": "and",
        "LogicalNot": "invert",
        "LogicalOr": "or",
        "MatMul": "dense contract",
        "Mod": "fmod",
        "Mul": "multiply",
        "Neg": "negative",
        "Pow": "power",
        "RealDiv": "div divide",
        "ReduceAll": f"all {_REDUCTION}",
        "ReduceAny": f"any {_REDUCTION}",
        "ReduceMax": f"amax max {_REDUCTION}",
        "ReduceMean": "mean",
        "ReduceMin": f"amin min {_REDUCTION}",
        "ReduceProd": f"prod {_REDUCTION}",
        "ReduceSum": f"sum {_REDUCTION}",
        "Round": "round_even",
        "Select": "where",
        "SGD": "apply_sgd",
        "SigmoidCrossEntropyWithLogits": "sigmoid_cross_entropy",
        "SparseSoftmaxCrossEntropyWithLogits": "cross_entropy",
        "Squeeze": "reshape",
        "StridedSlice": "slice",
        "Sub": "subtract",
        "TensorAdd": "add",
    }.items()
}

PRIMITIVES = frozenset(
    canonical(thing.name)
    for module in (elementwise, indexing, movement, reduction)
    for thing in vars(module).values()
    if isinstance(thing, Operator)
)
BASIC = frozenset(
    name + ending
    for names in (PRIMITIVES, *(ours | {theirs} for theirs, ours in _OTHER_NAMES.items()))
    if names & PRIMITIVES
    for name in names
    for ending in ("", "grad")
)
"""The primitives, the operators that are little more than one of them, and their gradients."""


def meanings(name: str) -> frozenset[str]:
    """The canonical names of all the operators that `name` may stand for."""
    name = canonical(name)
    if name.endswith("grad") and not name.endswith("adagrad"):
        return frozenset(f"{forward}grad" for forward in meanings(name.removesuffix("grad")))
    return _OTHER_NAMES.get(name, frozenset()) | {name}


def existing() -> set[str]:
    """The canonical names of the operators defined so far, a user's included, and of their gradients."""
    # Operators enter no registry, and only a check for misspelt flags needs them all.
    operators = (thing for thing in gc.get_objects() if issubclass(type(thing), Operator))
    names = {canonical(operator.name) for operator in operators if hasattr(operator, "name")}
    return names | {f"{name}grad" for name in names}
