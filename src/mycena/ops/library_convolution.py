"""Convolutions and their gradients as cuDNN takes them: two or three axes, padded alike on each side."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import Composite, Definition
from mycena.ir.dtypes import float32
from mycena.ir.extents import Shape
from mycena.ir.graph import Graph, TensorType
from mycena.ops import core
from mycena.ops.windowing import Geometry, padded
from mycena.passes.libraries import LARGEST_COUNT
from mycena.primitives import library

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

_convolution = Definition(library.convolution, differentiable=False)


def _solved(first: Tensor, second: Tensor, *, wanted: str, result: Shape, layout: Geometry) -> Tensor:
    input_shape = result if wanted == "input" else first.shape
    weight_shape = result if wanted == "weight" else second.shape
    padding = layout.padding_for(input_shape[2:], weight_shape[2:])
    common = tuple(min(pair) for pair in padding)
    extra = tuple((before - both, after - both) for (before, after), both in zip(padding, common))
    shape = result
    if wanted == "input":
        shape = (*result[:2], *(extent + sum(pair) for extent, pair in zip(result[2:], extra)))
    else:
        first = padded(first, extra)
    missing = (1,) * (4 - len(shape))

    def raised(shape: Shape) -> Shape:
        return (*shape[:2], *missing, *shape[2:])

    solution = _convolution(
        *(core.reshape(x, raised(x.shape)) for x in (first, second)),
        wanted=wanted,
        shape=raised(shape),
        strides=(*missing, *layout.strides),
        dilations=(*missing, *layout.dilations),
        padding=(*[0] * len(missing), *common),
    )
    starts = (0, 0, *(before if wanted == "input" else 0 for before, _ in extra))
    return core.slice_(core.reshape(solution, shape), starts=starts, steps=(1,) * len(shape), shape=result)


_SOLVED = Composite("library_convolution", _solved)


def _expansion(
    definition: Definition, wanted: str, types: Sequence[TensorType], attributes: Any
) -> Graph | None:
    (result,) = definition.operator.infer(types, attributes)
    layout, tensors = attributes["layout"], (*types, result)
    if result.dtype is not float32 or len(layout.strides) > 3:
        return None
    if not all(0 < each.size <= LARGEST_COUNT for each in tensors):
        return None
    sizes = (result if wanted == "weight" else types[1]).shape[2:]
    # A transposed convolution can ask for padding that is negative, or wider than a window.
    reaches = zip(layout.padding or (), sizes, layout.dilations)
    if not all(0 <= min(pair) <= (size - 1) * dilation for pair, size, dilation in reaches):
        return None
    return _SOLVED.expansion(types, {"wanted": wanted, "result": result.shape, "layout": layout})


def offer_to_library(**definitions: Definition) -> None:
    """Register the operators that give a convolution's `output`, and its `input` and `weight` gradients.

    Each takes the other two tensors, in the order of `loops.library.Convolution.given`.
    """
    for wanted, definition in definitions.items():
        vars(definition.operator)["library_expansion"] = functools.partial(_expansion, definition, wanted)
