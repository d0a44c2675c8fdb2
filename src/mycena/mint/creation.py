"""New tensors, filled by a rule or at random."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mycena import ops
from mycena.common.dispatch import as_tensor
from mycena.common.errors import bad_call
from mycena.common.overloads import check_device
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float64, int64
from mycena.ops.generators import Generator, drawing_from
from mycena.ops.parsing import unpacked
from mycena.ops.promotion import float_dtype

__all__ = [
    "bernoulli", "empty", "empty_like", "linspace", "multinomial", "normal", "ones", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "randperm",
]  # fmt: skip


def ones(size: int | Sequence[int], *, dtype: Any = None) -> Tensor:
    return ops.ones(size, dtype)


def empty(*size: Any, dtype: Any = None, device: str | None = None, pin_memory: bool = False) -> Tensor:
    """Zeros. `pin_memory` is a hint, and is not needed."""
    check_device(device, "empty")
    return ops.zeros(unpacked(size), dtype)


def empty_like(
    input: Tensor, *, dtype: Any = None, device: str | None = None, pin_memory: bool = False
) -> Tensor:
    return empty(as_tensor(input, "empty_like").shape, dtype=dtype or input.dtype, device=device)


def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None) -> Tensor:
    """`steps` evenly spaced numbers, including both ends."""
    if dtype is None:
        return ops.linspace(start, end, steps)
    return ops.cast(ops.linspace(ops.cast(start, float64), ops.cast(end, float64), steps), dtype)


def rand(
    *size: Any, generator: Generator | None = None, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Uniform numbers from zero up to one."""
    check_device(device, "rand")
    with drawing_from(generator):
        return ops.rand(*size, dtype=dtype)


def randn(
    *size: Any, generator: Generator | None = None, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Normal numbers with mean zero and deviation one."""
    check_device(device, "randn")
    with drawing_from(generator):
        return ops.randn(*size, dtype=dtype)


def rand_like(input: Tensor, *, dtype: Any = None, device: str | None = None) -> Tensor:
    return rand(as_tensor(input, "rand_like").shape, dtype=dtype or input.dtype, device=device)


def randn_like(input: Tensor, *, dtype: Any = None, device: str | None = None) -> Tensor:
    return randn(as_tensor(input, "randn_like").shape, dtype=dtype or input.dtype, device=device)


def _bounds(operator: str, by_position: Sequence[Any], low: int | None, high: int | None) -> tuple[int, int]:
    """The lower bound comes first, yet may be left out."""
    given = [bound for bound in (low, *by_position, high) if bound is not None]
    if len(given) not in (1, 2) or (high is None and not by_position):
        raise bad_call(TypeError, operator, "give 'high', or 'low' and 'high'.")
    return (0, given[0]) if len(given) == 1 else (given[0], given[1])


def randint(
    *arguments: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """`randint(low=0, high, size)`: uniform integers from `low` up to `high`."""
    check_device(device, "randint")
    if size is None and arguments:
        arguments, size = arguments[:-1], arguments[-1]
    with drawing_from(generator):
        return ops.randint(*_bounds("randint", arguments, low, high), size, dtype=dtype)  # type: ignore[arg-type]


def randint_like(
    input: Tensor,
    *bounds: int,
    low: int | None = None,
    high: int | None = None,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """`randint_like(input, low=0, high)`: `randint` in the shape, and by default the dtype, of `input`."""
    check_device(device, "randint_like")
    return ops.randint_like(input, *_bounds("randint_like", bounds, low, high), dtype=dtype)


def randperm(n: int, *, generator: Generator | None = None, dtype: Any = int64) -> Tensor:
    """The integers below `n` in random order."""
    with drawing_from(generator):
        return ops.randperm(n, dtype=dtype)


def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Sequence[int] | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Normal numbers, in the shape `size` or that of the tensors `mean` and `std`."""
    with drawing_from(generator):
        values = ops.normal(size or (), mean, std)
    return ops.cast(values, float_dtype(*[x for x in (mean, std) if isinstance(x, Tensor)] or [values]))


def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """Ones and zeros. Each element is the chance of a one."""
    return as_tensor(input, "bernoulli").bernoulli(generator=generator)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Positions along the last axis, drawn with chances in proportion to the elements."""
    with drawing_from(generator):
        return ops.cast(ops.multinomial(input, num_samples, replacement), int64)
