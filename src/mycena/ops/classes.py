"""Operators as classes: an instance is configured once, and then called like the function that it wraps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from mycena.common import modes
from mycena.common.dispatch import as_tensor, composite
from mycena.common.errors import bad_call
from mycena.ir import dtypes
from mycena.ops import (
    activations,
    conversion,
    core,
    creation,
    elementwise,
    indexing,
    joining,
    linear,
    probabilities,
    random,
    reductions,
    scattering,
    shapes,
    state,
)
from mycena.ops.parsing import axes_of, axis_of, integers
from mycena.ops.promotion import widening
from mycena.ops.reductions import Axis

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "ACos", "Abs", "Acosh", "Add", "AddN", "ArgMaxWithValue", "ArgMinWithValue", "Argmax", "Argmin", "Asin",
    "Asinh", "Assign", "AssignAdd", "AssignSub", "Atan", "Atan2", "Atanh", "BatchMatMul", "BiasAdd",
    "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BroadcastTo", "Cast", "Ceil", "Concat", "Cos", "Cosh",
    "DType", "Depend", "Div", "Dropout", "Elu", "Equal", "Erf", "Erfc", "Exp", "ExpandDims", "Expm1", "Eye",
    "FastGeLU", "Fill", "Flatten", "Floor", "FloorDiv", "FloorMod", "Gather", "GatherD", "GatherNd",
    "GatherV2", "GeLU", "Greater", "GreaterEqual", "HSigmoid", "HSwish", "Identity", "IsFinite", "IsInf",
    "IsNan", "L2Normalize", "Less", "LessEqual", "Log", "Log1p", "LogSoftmax", "LogicalAnd", "LogicalNot",
    "LogicalOr", "LogicalXor", "MaskedFill", "MaskedSelect", "MatMul", "Maximum", "Minimum", "Mish", "Mod",
    "Mul", "Neg", "NotEqual", "OneHot", "Ones", "OnesLike", "PReLU", "Pack", "Pad", "Pow", "Primitive",
    "Print",
    "Range", "Rank", "ReLU", "ReLU6", "RealDiv", "Reciprocal", "ReduceAll", "ReduceAny", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "ReverseV2", "Round", "Rsqrt",
    "ScalarToTensor", "ScatterNd", "SeLU", "Select", "Shape", "Sigmoid", "SigmoidCrossEntropyWithLogits",
    "Sign", "Sin", "Sinh", "Size", "Slice", "Softmax", "SoftmaxCrossEntropyWithLogits", "Softplus",
    "Softsign", "Split", "Sqrt", "Square", "Squeeze", "Stack", "StandardNormal", "StopGradient",
    "StridedSlice", "Sub", "Tan", "Tanh", "TensorAdd", "TensorScatterAdd", "TensorScatterUpdate", "Tile",
    "Transpose", "TruncateDiv", "TupleToArray", "UniformReal", "Unpack", "Unstack", "Zeros", "ZerosLike",
]  # fmt: skip


class Primitive(modes.Observed):
    """The base of operator classes. Settings are attributes, and changing one affects later calls."""

    name: str

    def __init__(self, name: str | None = None) -> None:
        self._configure()
        self.name = name or self.name

    def _configure(self, **settings: Any) -> None:
        self.name = type(self).__name__
        self._settings = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def attrs(self) -> dict[str, Any]:
        """The present settings."""
        return {name: getattr(self, name) for name in self._settings}

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Change a setting, or attach a note that the operator does not read."""
        setattr(self, name, value)
        if name not in self._settings:
            self._settings += (name,)
        return self

    def _refusal(self, message: str) -> ValueError:
        return bad_call(ValueError, self.name, message)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise bad_call(NotImplementedError, self.name, "a subclass of Primitive must define __call__.")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.attrs.items())
        return f"Prim[{self.name}]<{settings}>" if settings else f"Prim[{self.name}]"


# Arithmetic


class Abs(Primitive):
    __call__ = staticmethod(elementwise.abs)


class ACos(Primitive):
    __call__ = staticmethod(elementwise.acos)


class Acosh(Primitive):
    __call__ = staticmethod(elementwise.acosh)


class Add(Primitive):
    __call__ = staticmethod(elementwise.add)


class AddN(Primitive):
    __call__ = staticmethod(elementwise.addn)


class Asin(Primitive):
    __call__ = staticmethod(elementwise.asin)


class Asinh(Primitive):
    __call__ = staticmethod(elementwise.asinh)


class Atan(Primitive):
    __call__ = staticmethod(elementwise.atan)


class Atan2(Primitive):
    __call__ = staticmethod(elementwise.atan2)


class Atanh(Primitive):
    __call__ = staticmethod(elementwise.atanh)


class Ceil(Primitive):
    __call__ = staticmethod(elementwise.ceil)


class Cos(Primitive):
    __call__ = staticmethod(elementwise.cos)


class Cosh(Primitive):
    __call__ = staticmethod(elementwise.cosh)


class Div(Primitive):
    __call__ = staticmethod(elementwise.true_divide)


class Erf(Primitive):
    __call__ = staticmethod(elementwise.erf)


class Erfc(Primitive):
    __call__ = staticmethod(elementwise.erfc)


class Exp(Primitive):
    __call__ = staticmethod(elementwise.exp)


class Expm1(Primitive):
    __call__ = staticmethod(elementwise.expm1)


class Floor(Primitive):
    __call__ = staticmethod(elementwise.floor)


class FloorDiv(Primitive):
    __call__ = staticmethod(elementwise.floor_div)


class FloorMod(Primitive):
    __call__ = staticmethod(elementwise.floor_mod)


class Log(Primitive):
    __call__ = staticmethod(elementwise.log)


class Log1p(Primitive):
    __call__ = staticmethod(elementwise.log1p)


class Maximum(Primitive):
    __call__ = staticmethod(elementwise.maximum)


class Minimum(Primitive):
    __call__ = staticmethod(elementwise.minimum)


class Mod(Primitive):
    __call__ = staticmethod(elementwise.truncate_mod)


class Mul(Primitive):
    __call__ = staticmethod(elementwise.mul)


class Neg(Primitive):
    __call__ = staticmethod(elementwise.neg)


class Pow(Primitive):
    __call__ = staticmethod(elementwise.pow)


class RealDiv(Primitive):
    __call__ = staticmethod(elementwise.real_div)


class Reciprocal(Primitive):
    __call__ = staticmethod(elementwise.reciprocal)


class Round(Primitive):
    __call__ = staticmethod(elementwise.round_method)


class Rsqrt(Primitive):
    __call__ = staticmethod(elementwise.rsqrt)


class Sign(Primitive):
    __call__ = staticmethod(elementwise.sign)


class Sin(Primitive):
    __call__ = staticmethod(elementwise.sin)


class Sinh(Primitive):
    __call__ = staticmethod(elementwise.sinh)


class Sqrt(Primitive):
    __call__ = staticmethod(elementwise.sqrt)


class Square(Primitive):
    __call__ = staticmethod(elementwise.square)


class Sub(Primitive):
    __call__ = staticmethod(elementwise.sub)


class Tan(Primitive):
    __call__ = staticmethod(elementwise.tan)


class Tanh(Primitive):
    __call__ = staticmethod(elementwise.tanh)


class TruncateDiv(Primitive):
    __call__ = staticmethod(elementwise.truncate_div)


# Comparisons and logic


class BitwiseAnd(Primitive):
    __call__ = staticmethod(elementwise.bitwise_and)


class BitwiseOr(Primitive):
    __call__ = staticmethod(elementwise.bitwise_or)


class BitwiseXor(Primitive):
    __call__ = staticmethod(elementwise.bitwise_xor)


class Equal(Primitive):
    __call__ = staticmethod(elementwise.equal)


class Greater(Primitive):
    __call__ = staticmethod(elementwise.greater)


class GreaterEqual(Primitive):
    __call__ = staticmethod(elementwise.greater_equal)


class IsFinite(Primitive):
    __call__ = staticmethod(elementwise.isfinite)


class IsInf(Primitive):
    __call__ = staticmethod(elementwise.isinf)


class IsNan(Primitive):
    __call__ = staticmethod(elementwise.isnan)


class Less(Primitive):
    __call__ = staticmethod(elementwise.less)


class LessEqual(Primitive):
    __call__ = staticmethod(elementwise.less_equal)


class LogicalAnd(Primitive):
    __call__ = staticmethod(elementwise.logical_and)


class LogicalNot(Primitive):
    __call__ = staticmethod(elementwise.logical_not)


class LogicalOr(Primitive):
    __call__ = staticmethod(elementwise.logical_or)


class LogicalXor(Primitive):
    __call__ = staticmethod(elementwise.logical_xor)


class NotEqual(Primitive):
    __call__ = staticmethod(elementwise.not_equal)


class Select(Primitive):
    __call__ = staticmethod(elementwise.where)


# Activations


class FastGeLU(Primitive):
    __call__ = staticmethod(activations.fast_gelu)


class HSigmoid(Primitive):
    __call__ = staticmethod(activations.hardsigmoid)


class HSwish(Primitive):
    __call__ = staticmethod(activations.hardswish)


class Mish(Primitive):
    __call__ = staticmethod(activations.mish)


class PReLU(Primitive):
    __call__ = staticmethod(activations.prelu)


class ReLU(Primitive):
    __call__ = staticmethod(activations.relu)


class ReLU6(Primitive):
    __call__ = staticmethod(activations.relu6)


class SeLU(Primitive):
    __call__ = staticmethod(activations.selu)


class Sigmoid(Primitive):
    __call__ = staticmethod(activations.sigmoid)


class Softplus(Primitive):
    __call__ = staticmethod(activations.softplus)


class Softsign(Primitive):
    __call__ = staticmethod(activations.softsign)


class GeLU(Primitive):
    """The tanh approximation, unlike the default of `gelu`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return activations.gelu(input_x, "tanh")


class Elu(Primitive):
    def __init__(self, alpha: float = 1.0) -> None:
        self._configure(alpha=alpha)

    def __call__(self, input_x: Tensor) -> Tensor:
        return activations.elu(input_x, self.alpha)


class Softmax(Primitive):
    def __init__(self, axis: Any = -1) -> None:
        self._configure(axis=axis)

    def __call__(self, input: Tensor) -> Tensor:
        return probabilities.softmax(input, self.axis)


class LogSoftmax(Primitive):
    def __init__(self, axis: int = -1) -> None:
        self._configure(axis=axis)

    def __call__(self, logits: Tensor) -> Tensor:
        return probabilities.log_softmax(logits, self.axis)


# Descriptions, conversions and new tensors


class Cast(Primitive):
    __call__ = staticmethod(conversion.cast)


class Depend(Primitive):
    __call__ = staticmethod(conversion.depend)


class Print(Primitive):
    __call__ = staticmethod(conversion.print_)


class DType(Primitive):
    __call__ = staticmethod(conversion.dtype)


class Identity(Primitive):
    __call__ = staticmethod(conversion.identity)


class Rank(Primitive):
    __call__ = staticmethod(conversion.rank)


class ScalarToTensor(Primitive):
    __call__ = staticmethod(conversion.scalar_to_tensor)


class Shape(Primitive):
    __call__ = staticmethod(conversion.shape)


class Size(Primitive):
    __call__ = staticmethod(conversion.size)


class StopGradient(Primitive):
    __call__ = staticmethod(conversion.stop_gradient)


class TupleToArray(Primitive):
    __call__ = staticmethod(conversion.tuple_to_array)


class Eye(Primitive):
    __call__ = staticmethod(creation.eye)


class Fill(Primitive):
    __call__ = staticmethod(creation.fill)


class Ones(Primitive):
    __call__ = staticmethod(creation.ones)


class OnesLike(Primitive):
    __call__ = staticmethod(creation.ones_like)


class Range(Primitive):
    __call__ = staticmethod(creation.arange)


class Zeros(Primitive):
    __call__ = staticmethod(creation.zeros)


class ZerosLike(Primitive):
    __call__ = staticmethod(creation.zeros_like)


# Shapes


class ExpandDims(Primitive):
    __call__ = staticmethod(shapes.expand_dims)


class Reshape(Primitive):
    __call__ = staticmethod(shapes.reshape)


class Tile(Primitive):
    __call__ = staticmethod(joining.tile)


class Transpose(Primitive):
    __call__ = staticmethod(shapes.transpose)


class BroadcastTo(Primitive):
    def __init__(self, shape: Sequence[int]) -> None:
        self._configure(shape=shape)

    def __call__(self, input: Tensor) -> Tensor:
        return shapes.broadcast_to(input, self.shape)


class Flatten(Primitive):
    """A matrix that keeps the first axis and joins the others."""

    def __call__(self, input_x: Tensor) -> Tensor:
        shape = as_tensor(input_x, self.name).shape
        return shapes.reshape(input_x, (math.prod(shape[:1]), math.prod(shape[1:])))


class Squeeze(Primitive):
    def __init__(self, axis: Axis = ()) -> None:
        self._configure(axis=axis)

    def __call__(self, input: Tensor) -> Tensor:
        return shapes.squeeze(input, self.axis)


class Concat(Primitive):
    def __init__(self, axis: int = 0) -> None:
        self._configure(axis=axis)

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        return joining.concat(tensors, self.axis)


class Stack(Primitive):
    def __init__(self, axis: int = 0) -> None:
        self._configure(axis=axis)

    def __call__(self, input_x: Sequence[Tensor]) -> Tensor:
        return joining.stack(input_x, self.axis)


class Unstack(Primitive):
    """`num` is a hint of the axis's extent, and is not needed."""

    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        self._configure(axis=axis, num=num)

    def __call__(self, input_x: Tensor) -> Sequence[Tensor]:
        return shapes.unstack(input_x, self.axis)


class Split(Primitive):
    """Cuts into `output_num` equal pieces, whereas `split` takes the size of a piece."""

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        self._configure(axis=axis, output_num=output_num)

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        extent = input_x.shape[axis_of(self.axis, as_tensor(input_x, self.name).ndim, self.name)]
        if self.output_num < 1 or extent % self.output_num != 0:
            raise self._refusal(
                f"an axis of extent {extent} cannot be cut into {self.output_num} equal pieces."
            )
        return shapes.split(input_x, [extent // self.output_num] * self.output_num, self.axis)


class ReverseV2(Primitive):
    def __init__(self, axis: Sequence[int]) -> None:
        self._configure(axis=axis)

    def __call__(self, input: Tensor) -> Tensor:
        return joining.reverse(input, self.axis)


class Pad(Primitive):
    """Adds zeros. There is a pair of widths for each axis, from the first."""

    def __init__(self, paddings: Sequence[tuple[int, int]]) -> None:
        self._configure(paddings=paddings)

    def __call__(self, input_x: Tensor) -> Tensor:
        if len(self.paddings) != as_tensor(input_x, self.name).ndim:
            raise self._refusal(f"shape {input_x.shape} needs a pair for each axis, but got {self.paddings}.")
        return joining.pad(input_x, [width for pair in reversed(self.paddings) for width in pair])


# Indexing and assignment


class GatherD(Primitive):
    __call__ = staticmethod(indexing.gather_d)


class GatherNd(Primitive):
    __call__ = staticmethod(indexing.gather_nd)


class MaskedFill(Primitive):
    __call__ = staticmethod(indexing.masked_fill)


class MaskedSelect(Primitive):
    __call__ = staticmethod(indexing.masked_select)


class ScatterNd(Primitive):
    __call__ = staticmethod(scattering.scatter_nd)


class TensorScatterAdd(Primitive):
    __call__ = staticmethod(scattering.tensor_scatter_add)


class TensorScatterUpdate(Primitive):
    __call__ = staticmethod(scattering.tensor_scatter_update)


class Assign(Primitive):
    __call__ = staticmethod(state.assign)


class AssignAdd(Primitive):
    __call__ = staticmethod(state.assign_add)


class AssignSub(Primitive):
    __call__ = staticmethod(state.assign_sub)


class Gather(Primitive):
    def __init__(self, batch_dims: int = 0) -> None:
        self._configure(batch_dims=batch_dims)

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int) -> Tensor:
        return indexing.gather(input_params, input_indices, axis, self.batch_dims)


class OneHot(Primitive):
    def __init__(self, axis: int = -1) -> None:
        self._configure(axis=axis)

    def __call__(self, indices: Tensor, depth: int, on_value: Any, off_value: Any) -> Tensor:
        return indexing.one_hot(indices, depth, on_value, off_value, self.axis)


class Slice(Primitive):
    """A copy of a block. A size of -1 reaches to the end of its axis."""

    def __call__(self, input: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
        begin, size = integers(begin, self.name, "begin"), integers(size, self.name, "size")
        if not len(begin) == len(size) == as_tensor(input, self.name).ndim:
            raise self._refusal(f"'begin' and 'size' need an entry for each axis of shape {input.shape}.")
        for axis, (start, length) in enumerate(zip(begin, size)):
            input = shapes.narrow(input, axis, start, input.shape[axis] - start if length == -1 else length)
        return core.copy(input)


class StridedSlice(Primitive):
    """A copy of a slice. Bit `i` of each mask changes the meaning of entry `i`."""

    def __init__(
        self,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> None:
        self._configure(
            begin_mask=begin_mask,
            end_mask=end_mask,
            ellipsis_mask=ellipsis_mask,
            new_axis_mask=new_axis_mask,
            shrink_axis_mask=shrink_axis_mask,
        )

    def __call__(
        self, input_x: Tensor, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]
    ) -> Tensor:
        parts = [integers(part, self.name, "begin, end and strides") for part in (begin, end, strides)]
        if len({len(part) for part in parts}) > 1:
            raise self._refusal(f"'begin', 'end' and 'strides' must be equally long, but got {parts}.")
        key = tuple(self._subscript(1 << position, *each) for position, each in enumerate(zip(*parts)))
        return core.copy(as_tensor(input_x, self.name)[key])

    def _subscript(self, bit: int, start: int, stop: int, step: int) -> Any:
        if self.ellipsis_mask & bit:
            return ...
        if self.new_axis_mask & bit:
            return None
        if self.shrink_axis_mask & bit:
            return start
        return slice(None if self.begin_mask & bit else start, None if self.end_mask & bit else stop, step)


# Reductions. Unlike the functions, these never widen integers.


class _Reduction(Primitive):
    def __init__(self, keep_dims: bool = False) -> None:
        self._configure(keep_dims=keep_dims)


class ReduceSum(Primitive):
    """With `skip_mode`, an empty `axis` means no axis instead of all."""

    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        self._configure(keep_dims=keep_dims, skip_mode=skip_mode)

    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        if self.skip_mode and axis is not None and not integers(axis, self.name, "axis"):
            return core.copy(x)
        return reductions.sum(x, axis, self.keep_dims, dtype=as_tensor(x, self.name).dtype)


class ReduceProd(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.prod(x, axis, self.keep_dims, as_tensor(x, self.name).dtype)


class ReduceMean(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.mean(x, axis, self.keep_dims)


class ReduceMax(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.amax(x, axis, self.keep_dims)


class ReduceMin(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.amin(x, axis, self.keep_dims)


class ReduceAll(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.all(x, axis, self.keep_dims)


class ReduceAny(_Reduction):
    def __call__(self, x: Tensor, axis: Axis = ()) -> Tensor:
        return reductions.any(x, axis, self.keep_dims)


class Argmax(Primitive):
    def __init__(self, axis: int = -1, output_type: dtypes.DType = dtypes.int32) -> None:
        self._configure(axis=axis, output_type=output_type)

    def __call__(self, input_x: Tensor) -> Tensor:
        return conversion.cast(reductions.argmax(input_x, self.axis), self.output_type)


class Argmin(Primitive):
    def __init__(self, axis: int = -1, output_type: dtypes.DType = dtypes.int32) -> None:
        self._configure(axis=axis, output_type=output_type)

    def __call__(self, x: Tensor) -> Tensor:
        return conversion.cast(reductions.argmin(x, self.axis), self.output_type)


class ArgMaxWithValue(Primitive):
    """Gives the indices first, and then the values."""

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self._configure(axis=axis, keep_dims=keep_dims)

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return reductions.max(input, self.axis, self.keep_dims)[::-1]


class ArgMinWithValue(Primitive):
    """Gives the indices first, and then the values."""

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self._configure(axis=axis, keep_dims=keep_dims)

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return reductions.min(input, self.axis, self.keep_dims)[::-1]


class L2Normalize(Primitive):
    """Divides by the length along `axis`, whose square is taken to be at least `epsilon`."""

    def __init__(self, axis: Axis = 0, epsilon: float = 1e-4) -> None:
        self._configure(axis=axis, epsilon=epsilon)

    def __call__(self, x: Tensor) -> Tensor:
        return _l2_normalize(
            x, self.epsilon, axes=axes_of(self.axis, as_tensor(x, self.name).ndim, self.name)
        )


@composite
@widening
def _l2_normalize(x: Tensor, epsilon: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    return x / core.sqrt(core.maximum(core.total(x * x, axes), epsilon))


# Products and losses


class _Product(Primitive):
    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self._configure(transpose_a=transpose_a, transpose_b=transpose_b)

    def _operands(self, left: Tensor, right: Tensor) -> list[Tensor]:
        sides = (left, self.transpose_a), (right, self.transpose_b)
        return [shapes.swapaxes(side, -1, -2) if flipped else side for side, flipped in sides]


class MatMul(_Product):
    def __call__(self, input: Tensor, mat2: Tensor) -> Tensor:
        return linear.mm(*self._operands(input, mat2))


class BatchMatMul(_Product):
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return linear.bmm(*self._operands(x, y))


class BiasAdd(Primitive):
    def __init__(self, data_format: str = "NCHW") -> None:
        self._configure(data_format=data_format)

    def __call__(self, input_x: Tensor, bias: Tensor) -> Tensor:
        if self.data_format == "NHWC":
            return shapes.movedim(linear.bias_add(shapes.movedim(input_x, -1, 1), bias), 1, -1)
        if self.data_format not in ("NCHW", "NCDHW"):
            raise self._refusal(f"'data_format' must be NCHW, NHWC or NCDHW, but got {self.data_format!r}.")
        return linear.bias_add(input_x, bias)


class SoftmaxCrossEntropyWithLogits(Primitive):
    """Gives each row's loss, and its gradient by the logits."""

    def __call__(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        labels = conversion.cast(labels, as_tensor(logits, self.name).dtype)
        losses = probabilities.cross_entropy(logits, labels, reduction="none")
        return losses, probabilities.softmax(logits, 1) - labels


@composite
@widening
def _sigmoid_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.shape != labels.shape:
        raise ValueError(f"the logits and labels must have one shape, not {logits.shape} and {labels.shape}.")
    return (1 - labels) * logits - activations.logsigmoid(logits)


class SigmoidCrossEntropyWithLogits(Primitive):
    def __call__(self, logits: Tensor, label: Tensor) -> Tensor:
        return _sigmoid_cross_entropy(logits, label)


# Random numbers


def _joint_seed(first: int, second: int) -> int | None:
    """One stream for each pair of seeds. Two zeros select the default stream."""
    return (first * 0x9E3779B1 + second) % 2**32 if first or second else None


class StandardNormal(Primitive):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self._configure(seed=seed, seed2=seed2)

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return random.randn(shape, seed=_joint_seed(self.seed, self.seed2))


class UniformReal(Primitive):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self._configure(seed=seed, seed2=seed2)

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return random.rand(shape, seed=_joint_seed(self.seed, self.seed2))


class Dropout(Primitive):
    """Gives the result, and a mask that is one where an element was kept."""

    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        self._configure(keep_prob=keep_prob, Seed0=Seed0, Seed1=Seed1)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not 0 < self.keep_prob <= 1:
            raise self._refusal(f"'keep_prob' must be above 0 and at most 1, but got {self.keep_prob}.")
        mask = random.bernoulli(x, self.keep_prob, _joint_seed(self.Seed0, self.Seed1))
        return elementwise.where(mask != 0, x / self.keep_prob, 0), mask


# Names from MindSpore 1

TensorAdd, GatherV2, Pack, Unpack = Add, Gather, Stack, Unstack
