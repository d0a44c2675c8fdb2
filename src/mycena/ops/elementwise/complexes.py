"""The parts of complex numbers. A real tensor counts as one whose imaginary parts are zero."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.common.dispatch import as_tensor, composite
from mycena.ir.dtypes import complex_of, int32
from mycena.ops import core
from mycena.ops.core import masked
from mycena.ops.elementwise.lifting import choose
from mycena.ops.promotion import float_dtype, floating, in_dtype
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["angle", "conj", "imag", "isreal", "polar", "real", "view_as_real"]


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype.is_complex:
        return core.real(x), core.imag(x)
    return x, core.full(value=0, dtype=x.dtype, shape=x.shape)


def _components(x: Tensor, y: Tensor) -> list[Tensor]:
    return in_dtype(complex_of(float_dtype(x, y)).part, x, y)


@composite
def _complex(x: Tensor, y: Tensor) -> Tensor:
    return core.complex_(*_components(x, y))


def complex_(real: Any, imag: Any) -> Tensor:
    """The complex numbers with these parts."""
    return _complex(real, imag)


@composite
def _polar(size: Tensor, angle: Tensor) -> Tensor:
    size, angle = _components(size, angle)
    return core.complex_(size * core.cos(angle), size * core.sin(angle))


def polar(abs: Any, angle: Any) -> Tensor:
    """The complex numbers with these absolute values and angles."""
    return _polar(abs, angle)


def real(input: Tensor) -> Tensor:
    return core.real_part(as_tensor(input, "real"))


@composite
def _imag(x: Tensor) -> Tensor:
    return _parts(x)[1]


def imag(input: Tensor) -> Tensor:
    return _imag(as_tensor(input, "imag"))


@composite
def _conj(x: Tensor) -> Tensor:
    return core.conjugate(x)


def conj(input: Tensor) -> Tensor:
    """The numbers with their imaginary parts negated."""
    return _conj(as_tensor(input, "conj"))


@composite
def _angle(z: Tensor) -> Tensor:
    return core.atan2(*reversed(_parts(*floating(z))))


@_angle.gradient
def _(g: Tensor, out: Tensor, z: Tensor) -> tuple[Tensor | None]:
    return (masked(g * -1j / choose(z == 0, 1, z), z != 0) if z.dtype.is_complex else None,)


def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, from -pi to pi."""
    return _angle(input)


def isreal(input: Tensor) -> Tensor:
    """Whether each imaginary part is zero."""
    return imag(input) == 0


@composite
def _view_as_real(z: Tensor) -> Tensor:
    require(z.dtype.is_complex, "the input must be complex, but its dtype is {}.", z.dtype, error=TypeError)
    return core.select(core.iota(count=2, dtype=int32) == 0, *_parts(core.reshape(z, (*z.shape, 1))))


def view_as_real(input: Tensor) -> Tensor:
    """A copy with the real and imaginary parts along a new last axis."""
    return _view_as_real(input)


@composite
def _view_as_complex(x: Tensor) -> Tensor:
    require(x.shape[-1:] == (2,), "the last axis must have extent 2, but the shape is {}.", x.shape)
    return core.reshape(_complex(*(core.narrow(x, x.ndim - 1, at, 1) for at in (0, 1))), x.shape[:-1])


def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of `view_as_real`."""
    return _view_as_complex(input)
