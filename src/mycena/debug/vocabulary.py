"""The operators that a description may name, and what each computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from mycena import ops
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import widened
from mycena.ir.extents import hint
from mycena.ir.graph import TensorType
from mycena.ops import core
from mycena.primitives.base import require


class Call(Protocol):
    """One entry of `op_desc`. Operands and settings are taken in the order of MindSpore's signature."""

    result: TensorType

    def operand(self) -> Tensor: ...

    def operands(self) -> list[Tensor]:
        """All that remain."""

    def setting(self, name: str, kind: Any, default: Any = ...) -> Any:
        """An attribute, or else the next operand's constant. `kind` is bool, int, str, tuple or a dtype."""


Rule = Callable[[Call], Tensor]

UNARY = {
    "Neg": core.negative,
    "Abs": core.absolute,
    "Invert": core.invert,
    "Sqrt": core.sqrt,
    "Exp": core.exp,
    "Expm1": core.expm1,
    "Log": core.log,
    "Log1p": core.log1p,
    "Tanh": core.tanh,
    "Sigmoid": core.sigmoid,
    "Erf": core.erf,
    "Erfc": core.erfc,
    "Sin": core.sin,
    "Cos": core.cos,
    "Tan": core.tan,
    "Floor": core.floor,
    "Ceil": core.ceil,
    "Trunc": core.trunc,
    "Round": core.round_even,
}
BINARY = {
    "Add": core.add,
    "Sub": core.subtract,
    "Mul": core.multiply,
    "RealDiv": core.divide,
    "FloorDiv": core.floor_divide,
    "FloorMod": core.remainder,
    "TruncateDiv": core.truncate_divide,
    "Mod": core.fmod,
    "Pow": core.power,
    "Atan2": core.atan2,
    "Maximum": core.maximum,
    "Minimum": core.minimum,
    "BitwiseAnd": core.bitwise_and,
    "BitwiseOr": core.bitwise_or,
    "BitwiseXor": core.bitwise_xor,
    "LeftShift": core.shift_left,
    "RightShift": core.shift_right,
    "Equal": core.equal,
    "NotEqual": core.not_equal,
    "Less": core.less,
    "LessEqual": core.less_equal,
}
LOGICAL = {
    "Invert": "LogicalNot",
    "BitwiseAnd": "LogicalAnd",
    "BitwiseOr": "LogicalOr",
    "BitwiseXor": "LogicalXor",
}
"""What the bitwise operators are called on booleans."""
REDUCTIONS = {"ReduceSum": "add", "ReduceProd": "multiply", "ReduceMax": "maximum", "ReduceMin": "minimum"}


def _applying(function: Callable[..., Tensor], arity: int) -> Rule:
    return lambda call: function(*(call.operand() for _ in range(arity)))


RULES: dict[str, Rule] = {
    **{name: _applying(definition, 1) for name, definition in UNARY.items()},
    **{name: _applying(definition, 2) for name, definition in BINARY.items()},
    "TensorAdd": _applying(core.add, 2),
    "Div": _applying(core.divide, 2),
    "Greater": _applying(lambda x, y: core.less(y, x), 2),
    "GreaterEqual": _applying(lambda x, y: core.less_equal(y, x), 2),
    "Select": _applying(core.select, 3),
    "Reciprocal": _applying(lambda x: core.divide(core.like(x, 1), x), 1),
    "Rsqrt": _applying(lambda x: core.divide(core.like(x, 1), core.sqrt(x)), 1),
    "Square": _applying(lambda x: core.multiply(x, x), 1),
    "Sign": _applying(core.sign, 1),
    "IsNan": _applying(ops.isnan, 1),
    "IsInf": _applying(ops.isinf, 1),
    "IsFinite": _applying(ops.isfinite, 1),
    "Asin": _applying(ops.asin, 1),
    "ACos": _applying(ops.acos, 1),
    "Atan": _applying(ops.atan, 1),
    "Concat": lambda call: _concat(call.operands(), call.setting("axis", int)),
    "Transpose": lambda call: ops.transpose(call.operand(), call.setting("perm", tuple)),
    "Reshape": lambda call: ops.reshape(call.operand(), call.setting("shape", tuple, call.result.shape)),
    "BroadcastTo": lambda call: ops.broadcast_to(
        call.operand(), call.setting("shape", tuple, call.result.shape)
    ),
    "ExpandDims": lambda call: ops.expand_dims(call.operand(), call.setting("axis", int)),
    "Tile": lambda call: ops.tile(call.operand(), call.setting("multiples", tuple)),
    "Gather": lambda call: ops.gather(
        call.operand(), call.operand(), call.setting("axis", int), call.setting("batch_dims", int, 0)
    ),
    "Bitcast": lambda call: core.bitcast(call.operand(), dtype=call.result.dtype),
}
RULES |= {logical: RULES[name] for name, logical in LOGICAL.items()}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    valid = all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)
    require(valid, "{} are not distinct axes of a tensor of rank {}.", list(axes), rank)
    return tuple(axis % rank for axis in axes)


def _concat(pieces: Sequence[Tensor], axis: int) -> Tensor:
    require(pieces, "there is nothing to join.")
    return core.concat(*pieces, axis=_axes([axis], pieces[0].ndim)[0])


@_rule("AddN")
def _add_all(call: Call) -> Tensor:
    return functools.reduce(core.add, [call.operand(), *call.operands()])


@_rule("Cast")
def _cast(call: Call) -> Tensor:
    x, name = call.operand(), call.setting("dst_type", str, call.result.dtype.name)
    require(name == call.result.dtype.name, "'dst_type' is {!r:.40}, unlike the result's type.", name)
    return core.cast(x, dtype=call.result.dtype)


def _reduction(combine: str, call: Call) -> Tensor:
    x = call.operand()
    axes = _axes(call.setting("axis", tuple), x.ndim)
    keep, skip = call.setting("keep_dims", bool, False), call.setting("skip_mode", bool, False)
    if not axes and skip:
        return x
    axes = tuple(sorted(axes or range(x.ndim)))
    wide = core.reduce(core.converted(x, widened(x.dtype)), axes=axes, combine=combine)
    shape = tuple(extent for axis, extent in enumerate(wide.shape) if keep or axis not in axes)
    return core.reshape(core.converted(wide, x.dtype), shape)


RULES |= {name: functools.partial(_reduction, combine) for name, combine in REDUCTIONS.items()}


@_rule("MatMul", "BatchMatMul")
def _product(call: Call) -> Tensor:
    pair = call.operand(), call.operand()
    left, right = (
        ops.swapaxes(x, -1, -2) if call.setting(name, bool, False) else x
        for x, name in zip(pair, ("transpose_a", "transpose_b"))
    )
    return core.converted(ops.matmul(left, right), call.result.dtype)


@_rule("StridedSlice")
def _strided_slice(call: Call) -> Tensor:
    x = call.operand()
    begins, ends, steps = (call.setting(name, tuple) for name in ("begin", "end", "strides"))
    from_start, to_end, ellipsis, new_axis, shrunk = (
        call.setting(f"{name}_mask", int, 0)
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    require(len(begins) == len(ends) == len(steps), "'begin', 'end' and 'strides' differ in length.")

    def subscript(axis: int) -> Any:
        bit = 1 << axis
        if (ellipsis | new_axis) & bit:
            return ... if ellipsis & bit else None
        if shrunk & bit:
            return begins[axis]
        bounds = None if from_start & bit else begins[axis], None if to_end & bit else ends[axis]
        return slice(*bounds, steps[axis])

    return x[tuple(map(subscript, range(len(begins))))]


@_rule("Range")
def _range(call: Call) -> Tensor:
    start, limit, delta = (call.setting(name, int) for name in ("start", "limit", "delta"))
    require(delta, "'delta' cannot be zero.")
    numbers = core.iota(count=max(0, -((start - limit) // delta)), dtype=call.result.dtype)
    return core.add(core.multiply(numbers, core.like(numbers, delta)), core.like(numbers, start))


# The rest are primitives that MindSpore has no operator for. A primitive trusts its attributes and
# positions, and would read outside its operands if they were wrong, so these rules check them.

_LARGEST_SETTING = 1 << 31


def _sizes(call: Call, names: Sequence[str], least: int) -> dict[str, tuple[int, ...]]:
    found = {name: call.setting(name, tuple) for name in names}
    for name, sizes in found.items():
        valid = sizes and all(least <= size <= _LARGEST_SETTING for size in sizes)
        require(valid, "'{}' must hold integers from {} to {}.", name, least, _LARGEST_SETTING)
    require(len(set(map(len, found.values()))) == 1, "{} differ in length.", " and ".join(names))
    return found


@_rule("Embed")
def _embed(call: Call) -> Tensor:
    x = call.operand()
    sizes = _sizes(call, ("starts", "steps", "shape"), -_LARGEST_SETTING)
    return core.embed(x, **sizes, fill=call.setting("fill", x.dtype))


@_rule("Windows")
def _windows(call: Call) -> Tensor:
    return core.windows(call.operand(), **_sizes(call, ("sizes", "strides", "dilations"), 1))


@_rule("Covering")
def _covering(call: Call) -> Tensor:
    x, sizes = call.operand(), _sizes(call, ("extents", "strides", "dilations"), 1)
    require(x.ndim >= 2 * len(sizes["extents"]), "the operand needs two axes for each of 'extents'.")
    return core.covering(x, **sizes)


@_rule("Contract")
def _contract(call: Call) -> Tensor:
    left, right = call.operand(), call.operand()
    batch, depth = call.setting("batch", int), call.setting("depth", int)
    fits = batch >= 0 and depth > 0 and batch + depth <= min(left.ndim, right.ndim)
    require(fits, "the operands do not have {} batch axes and {} summed ones.", batch, depth)
    wide = (core.converted(x, widened(x.dtype)) for x in (left, right))
    return core.converted(core.contract(*wide, batch=batch, depth=depth), left.dtype)


@_rule("CheckIndex")
def _check_index(call: Call) -> Tensor:
    x, limit = call.operand(), call.setting("limit", int)
    require(limit >= 0, "'limit' cannot be negative.")
    return core.check_index(x, limit=limit, negative=call.setting("negative", bool), operator="CheckIndex")


def _positions(call: Call, x: Tensor, operator: str) -> tuple[list[Tensor], tuple[int, ...]]:
    positions, axes = call.operands(), _axes(call.setting("axes", tuple), x.ndim)
    fits = axes and len(axes) == len(positions) and all(each.ndim == x.ndim for each in positions)
    require(fits, "each of 'axes' needs one tensor of positions, of rank {}.", x.ndim)
    return [
        core.check_index(each, limit=hint(x.shape[axis]), negative=False, operator=operator)
        for each, axis in zip(positions, axes)
    ], axes


@_rule("GatherAxes")
def _gather_axes(call: Call) -> Tensor:
    x = call.operand()
    positions, axes = _positions(call, x, "GatherAxes")
    return core.gather(x, *positions, axes=axes)


@_rule("ScatterAxes")
def _scatter_axes(call: Call) -> Tensor:
    x, values = call.operand(), call.operand()
    positions, axes = _positions(call, x, "ScatterAxes")
    combine = call.setting("combine", str, None)
    require(combine in (None, *REDUCTIONS.values()), "values cannot be combined by {!r:.40}.", combine)
    return core.scatter(x, values, *positions, axes=axes, combine=combine)
