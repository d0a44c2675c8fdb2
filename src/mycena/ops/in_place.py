"""Operators that store their result in their first argument, and return that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.ir.dtypes import int64
from mycena.ops import activations, creation, elementwise, random, scattering, shapes, special
from mycena.ops.generators import Generator, drawing_from
from mycena.ops.mutation import overwrite

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "bernoulli_", "clamp_", "erfinv_", "exponential_", "inplace_sigmoid", "normal_", "put_", "random_",
    "tanh_", "uniform_", "zero_",
]  # fmt: skip

Arguments = ParamSpec("Arguments")


def storing(
    function: Callable[Concatenate[Tensor, Arguments], Tensor],
) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """The operator that stores what `function` gives in its first argument."""
    name = function.__name__.removesuffix("_method").strip("_") + "_"

    @functools.wraps(function)
    def stored(input: Tensor, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Tensor:
        result = function(as_tensor(input, name), *arguments, **keywords)
        if result.dtype.kind in ("float", "complex") and input.dtype.kind not in (
            result.dtype.kind,
            "complex",
        ):
            raise bad_call(TypeError, name, f"a result of {result.dtype} cannot be stored in {input.dtype}.")
        if result.shape != input.shape:
            raise bad_call(ValueError, name, f"a result of shape {result.shape} does not fit {input.shape}.")
        overwrite(input, result, name)
        return input

    stored.__name__ = stored.__qualname__ = name
    return stored


clamp_, tanh_ = storing(elementwise.clamp), storing(elementwise.tanh)
inplace_sigmoid, erfinv_ = storing(activations.sigmoid), storing(special.erfinv)


@storing
def zero_(input: Tensor) -> Tensor:
    """Fill with zeros."""
    return creation.zeros_like(input)


@storing
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Store or add the elements of `source` at positions in the flattened tensor."""
    if as_tensor(index, "put_").size != as_tensor(source, "put_").size:
        raise bad_call(ValueError, "put_", f"{index.size} positions cannot take {source.size} elements.")
    flat, index, source = map(shapes.ravel, (input, index, source))
    flat = scattering.tensor_scatter_elements(flat, index, source, 0, "add" if accumulate else "none")
    return shapes.reshape(flat, input.shape)


# Random numbers


@storing
def normal_(input: Tensor, mean: Any = 0, std: Any = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with normal numbers."""
    with drawing_from(generator):
        return random.randn_like(input) * std + mean


def uniform(input: Tensor, from_: Any = 0, to: Any = 1, generator: Generator | None = None) -> Tensor:
    """Uniform numbers from `from_` up to `to`, in the shape and dtype of `input`."""
    with drawing_from(generator):
        return random.uniform(input.shape, from_, to, dtype=input.dtype)


uniform_ = storing(uniform)


@storing
def bernoulli_(input: Tensor, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones, each with probability `p`, and zeros."""
    with drawing_from(generator):
        return random.bernoulli(input, p)


@storing
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponential numbers of rate `lambd`."""
    if not lambd > 0:
        raise bad_call(ValueError, "exponential_", f"'lambd' must be positive, but got {lambd}.")
    with drawing_from(generator):
        return elementwise.log1p(-random.rand_like(input)) / -lambd


@storing
def random_(input: Tensor, from_: Any = 0, to: Any = None, *, generator: Generator | None = None) -> Tensor:
    """Fill with integers from `from_` up to `to`, or by default up to the greatest that the dtype holds."""
    dtype = input.dtype
    if to is None:
        to = (
            min(2 ** (dtype.float_info.nmant + 1) if dtype.is_float else dtype.limits[1], int64.limits[1]) + 1
        )
    with drawing_from(generator):
        return random.randint(int(from_), int(to), input.shape, dtype=dtype)
