"""Anything array-like as a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mycena import ops
from mycena.common.data import Handle
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.common.trees import leaves
from mycena.ir.dtypes import DType, complex64, float32, int32
from mycena.ir.extents import Polynomial
from mycena.numpy.dtypes import parsed
from mycena.ops import core
from mycena.ops.literals import from_literal
from mycena.ops.promotion import result_dtype

__all__ = ["array", "array_str", "asarray", "asfarray", "copy", "isscalar"]

Function = TypeVar("Function", bound=Callable[..., Any])


def named_after(original: Callable[..., Any], function: Function, name: str = "") -> Function:
    """`function`, with the name and docstring of the operator that it spells."""
    function.__name__ = function.__qualname__ = name or original.__name__
    function.__doc__ = original.__doc__
    return function


def _is_number(thing: Any) -> bool:
    """Whether it is a Python number, or stands for one in a graph."""
    if isinstance(thing, Handle):
        return thing._data.type.weak
    return isinstance(thing, int | float | complex | Polynomial)


def _narrow(dtype: DType) -> DType:
    return {"float": float32, "signed": int32, "complex": complex64}.get(dtype.kind, dtype)


def asarray(a: Any, dtype: Any = None) -> Tensor:
    """A tensor itself, or else a new one of float32 or int32. Integers too large for that stay int64."""
    if dtype is not None:
        dtype = parsed(dtype, "asarray")
    if isinstance(a, Tensor):
        return a if dtype is None else ops.cast(a, dtype)
    if dtype is None and any(isinstance(leaf, Tensor) for leaf in leaves(a)):
        dtype = result_dtype(*map(asarray, leaves(a)))
    data = from_literal(a, dtype, "asarray")
    if isinstance(data, Tensor):
        return data if dtype else ops.cast(data, _narrow(data.dtype))
    if dtype is None and data.itemsize >= 8:
        dtype = _narrow(parsed(data.dtype, "asarray"))
        if dtype is int32 and not np.array_equal(data, data.astype(np.int32)):
            dtype = None
    return Tensor(data, dtype)


def operands(*things: Any) -> list[Any]:
    """Tensors. Python's numbers stay as they are beside a tensor, so that they take its dtype."""
    if all(map(_is_number, things)):
        return list(map(asarray, things))
    return [thing if _is_number(thing) else asarray(thing) for thing in things]


def promoted(*things: Any) -> list[Tensor]:
    """Tensors of one dtype."""
    tensors = list(map(asarray, things))
    dtype = result_dtype(*tensors)
    return [ops.cast(tensor, dtype) for tensor in tensors]


def inexact(thing: Any) -> Tensor:
    """A tensor, with integers and booleans turned into float32."""
    x = asarray(thing)
    return x if x.dtype.kind in ("float", "complex") else ops.cast(x, float32)


def vector(thing: Any, operator: str) -> Tensor:
    """A tensor of one axis, from that or from a number."""
    x = asarray(thing)
    if x.ndim > 1:
        raise bad_call(ValueError, operator, f"it takes vectors, but got shape {x.shape}.")
    return ops.ravel(x)


def finished(result: Tensor, dtype: Any) -> Tensor:
    """A result, converted if a `dtype` was asked for."""
    return result if dtype is None else asarray(result, dtype)


def array(obj: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Tensor:
    """As `asarray`, but by default a copy, with leading axes added until there are `ndmin`."""
    x = asarray(obj, dtype)
    x = core.copy(x) if copy and x is obj else x
    return x if x.ndim >= ndmin else ops.reshape(x, (1,) * (ndmin - x.ndim) + x.shape)


def asfarray(a: Any, dtype: Any = float32) -> Tensor:
    """As `asarray`, with float32 in place of a dtype that is not a float."""
    dtype = parsed(dtype, "asfarray", float32)
    return asarray(a, dtype if dtype.is_float else float32)


def copy(a: Any) -> Tensor:
    """The same values in memory of their own."""
    return array(a)


def array_str(a: Any) -> str:
    """The elements as `print` shows them."""
    return str(asarray(a))


def isscalar(element: Any) -> bool:
    """Whether it is a number or a string. A tensor never is."""
    return _is_number(element) or isinstance(element, str | np.generic)
