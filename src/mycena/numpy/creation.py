"""Tensors filled by a rule, grids of positions, and random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from mycena import ops
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import bool_, float32, float64, int32
from mycena.numpy.conversion import asarray, vector
from mycena.numpy.dtypes import parsed
from mycena.ops import core
from mycena.ops.parsing import integer, replaced, sizes, unpacked

__all__ = [
    "arange", "bartlett", "blackman", "diag_indices", "empty", "empty_like", "eye", "full", "full_like",
    "geomspace", "hamming", "hanning", "identity", "indices", "ix_", "linspace", "logspace", "meshgrid",
    "mgrid", "ogrid", "ones", "ones_like", "rand", "randint", "randn", "tri", "tril_indices",
    "tril_indices_from", "triu_indices", "triu_indices_from", "vander", "zeros", "zeros_like",
]  # fmt: skip

Size = int | Sequence[int]


def zeros(shape: Size, dtype: Any = float32) -> Tensor:
    return ops.zeros(shape, parsed(dtype, "zeros", float32))


def ones(shape: Size, dtype: Any = float32) -> Tensor:
    return ops.ones(shape, parsed(dtype, "ones", float32))


def full(shape: Size, fill_value: Any, dtype: Any = None) -> Tensor:
    """`fill_value`, broadcast to `shape`."""
    return core.copy(ops.broadcast_to(asarray(fill_value, dtype), sizes(shape, "full", "shape")))


def full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    """`full`, by default with the shape and dtype of `a`."""
    a = asarray(a)
    return full(a.shape if shape is None else shape, fill_value, parsed(dtype, "full_like", a.dtype))


def zeros_like(a: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    return full_like(a, 0, dtype, shape)


def ones_like(a: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    return full_like(a, 1, dtype, shape)


def empty_like(prototype: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    return zeros_like(prototype, dtype, shape)


empty = zeros


# Ranges


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    """Numbers from `start` up to but not including `stop`: int32, or float32 if any argument is a float."""
    if dtype is None:
        kinds = {asarray(bound).dtype for bound in (start, stop, step) if bound is not None}
        dtype = float32 if any(kind.is_float for kind in kinds) else max(int32, *kinds, key=lambda x: x.bits)
    return ops.arange(start, stop, 1 if step is None else step, dtype=parsed(dtype, "arange"))


def _spaced(start: Any, stop: Any, num: int, endpoint: bool, operator: str) -> tuple[Tensor, Tensor]:
    """Evenly spaced float64 numbers along a new first axis, and the step between them."""
    (count,), first, last = sizes([num], operator, "num"), asarray(start, float64), asarray(stop, float64)
    gaps = count - 1 if endpoint else count
    step = (last - first) / (gaps if gaps > 0 else math.nan)
    position = ops.reshape(ops.arange(count, dtype=float64), (count, *[1] * step.ndim))
    values = ops.where(position == 0, first, first + position * step)
    return (ops.where(position == gaps, last, values) if gaps > 0 else values), step


def _placed(values: Tensor, dtype: Any, axis: int) -> Tensor:
    return asarray(ops.movedim(values, 0, axis), float32 if dtype is None else dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced numbers along a new axis, and with `retstep` also the step between them."""
    values, step = _spaced(start, stop, num, endpoint, "linspace")
    values = _placed(values, dtype, axis)
    return (values, ops.cast(step, values.dtype if values.dtype.is_float else float32)) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    return _placed(base ** _spaced(start, stop, num, endpoint, "logspace")[0], dtype, axis)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    """Numbers with a constant ratio, from `start` to `stop`."""
    first, last = asarray(start, float64), asarray(stop, float64)
    return _placed(
        first * (last / first) ** _spaced(first * last * 0, 1, num, endpoint, "geomspace")[0], dtype, axis
    )


def _window(length: int, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """`shape` is a function of the position from -1 to 1."""
    if integer(length, "window", "M") <= 1:
        return ones(max(length, 0))
    return ops.cast(shape(linspace(-1, 1, length, dtype=float64)), float32)


def bartlett(M: int) -> Tensor:
    """The triangular window of `M` points."""
    return _window(M, lambda x: 1 - abs(x))


def blackman(M: int) -> Tensor:
    """Blackman's window of `M` points."""
    return _window(M, lambda x: 0.42 + 0.5 * ops.cos(x * math.pi) + 0.08 * ops.cos(x * math.tau))


def hamming(M: int) -> Tensor:
    """Hamming's window of `M` points."""
    return _window(M, lambda x: 0.54 + 0.46 * ops.cos(x * math.pi))


def hanning(M: int) -> Tensor:
    """Hann's window of `M` points."""
    return _window(M, lambda x: 0.5 + 0.5 * ops.cos(x * math.pi))


# Matrices


def _diagonal_numbers(rows: int, columns: int | None, operator: str) -> Tensor:
    rows, columns = sizes((rows, rows if columns is None else columns), operator, "N and M")
    return ops.arange(columns) - ops.expand_dims(ops.arange(rows), 1)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float32) -> Tensor:
    """A matrix with ones on diagonal `k`, counted upwards from the main one."""
    if k == 0:
        return ops.eye(N, M, parsed(dtype, "eye", float32))
    return ops.cast(_diagonal_numbers(N, M, "eye") == k, parsed(dtype, "eye", float32))


def identity(n: int, dtype: Any = float32) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float32) -> Tensor:
    """A matrix with ones on and below diagonal `k`."""
    return ops.cast(_diagonal_numbers(N, M, "tri") <= k, parsed(dtype, "tri", float32))


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """A matrix whose `N` columns are the powers of `x`, by default from the highest."""
    x = asarray(x)
    return ops.cast(ops.vander(x, N, increasing), x.dtype)


# Positions


def _narrowed(positions: Tensor) -> tuple[Tensor, ...]:
    return ops.unstack(ops.cast(positions, int32))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements on and below diagonal `k`."""
    return _narrowed(ops.tril_indices(n, n if m is None else m, k))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements on and above diagonal `k`."""
    return _narrowed(ops.triu_indices(n, n if m is None else m, k))


def _matrix_shape(matrix: Any, operator: str) -> tuple[int, ...]:
    shape = asarray(matrix).shape
    if len(shape) != 2:
        raise bad_call(ValueError, operator, f"the input must be a matrix, but its shape is {shape}.")
    return shape


def tril_indices_from(arr: Any, k: int = 0) -> tuple[Tensor, ...]:
    rows, columns = _matrix_shape(arr, "tril_indices_from")
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: Any, k: int = 0) -> tuple[Tensor, ...]:
    rows, columns = _matrix_shape(arr, "triu_indices_from")
    return triu_indices(rows, k, columns)


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The index that selects the main diagonal of a tensor with `ndim` axes of extent `n`."""
    return tuple(arange(n) for _ in range(ndim))


def _crossed(lines: Sequence[Tensor]) -> list[Tensor]:
    """Each vector along an axis of its own."""
    return [ops.reshape(x, replaced((1,) * len(lines), axis, x.size)) for axis, x in enumerate(lines)]


def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> list[Tensor]:
    """Each vector along its own axis of a common grid. With `sparse` they are not repeated to fill it."""
    lines = [ops.ravel(asarray(x)) for x in xi]
    if not sparse or indexing not in ("xy", "ij"):
        return list(ops.meshgrid(*lines, indexing=indexing))
    grids = [core.copy(line) for line in _crossed(lines)]
    return [ops.swapaxes(grid, 0, 1) for grid in grids] if indexing == "xy" and len(xi) > 1 else grids


def indices(dimensions: Sequence[int], dtype: Any = int32, sparse: bool = False) -> list[Tensor]:
    """For each axis of a grid, every element's position along it."""
    lines = [arange(extent, dtype=dtype) for extent in sizes(dimensions, "indices", "dimensions")]
    return meshgrid(*lines, sparse=sparse, indexing="ij")


def ix_(*args: Any) -> tuple[Tensor, ...]:
    """The index that selects every combination of the given positions. A mask stands for its positions."""
    lines = [vector(line, "ix_") for line in args]
    return tuple(_crossed([ops.ravel(ops.nonzero(x)) if x.dtype is bool_ else x for x in lines]))


class _Grid:
    """Indexed by slices, it gives a grid of their ranges. An imaginary step is a number of points."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    @staticmethod
    def _line(span: Any) -> Tensor:
        if not isinstance(span, slice):
            raise bad_call(TypeError, "mgrid", f"a grid is indexed by slices, but got {span!r}.")
        if isinstance(span.step, complex):
            return linspace(span.start or 0, span.stop, int(abs(span.step)))
        return arange(span.start or 0, span.stop, span.step)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if not isinstance(key, tuple):
            return self._line(key)
        lines = list(map(self._line, key))
        if any(line.dtype.is_float for line in lines):
            lines = [ops.cast(line, float32) for line in lines]
        return _crossed(lines) if self.sparse else ops.stack(meshgrid(*lines, indexing="ij"))


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)


# Random numbers. Without a shape there is one, in a vector.


def rand(*shape: Any, dtype: Any = float32) -> Tensor:
    """Uniform numbers from zero up to one."""
    return ops.rand(unpacked(shape) if shape else 1, dtype=parsed(dtype, "rand"))


def randn(*shape: Any, dtype: Any = float32) -> Tensor:
    """Normal numbers with mean zero and deviation one."""
    return ops.randn(unpacked(shape) if shape else 1, dtype=parsed(dtype, "randn"))


def randint(minval: int, maxval: int | None = None, shape: Any = None, dtype: Any = int32) -> Tensor:
    """Uniform integers from `minval` up to `maxval`, or from zero up to the only bound."""
    low, high = (0, minval) if maxval is None else (minval, maxval)
    return ops.randint(low, high, (1,) if shape is None else shape, dtype=parsed(dtype, "randint"))
