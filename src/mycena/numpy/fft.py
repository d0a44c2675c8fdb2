"""Discrete Fourier transforms under NumPy's argument names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from mycena import ops
from mycena.common.tensor import Tensor
from mycena.numpy.conversion import asarray, named_after

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn",
    "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq",
    "rfftn",
]  # fmt: skip

Ints = Sequence[int] | None


class _AlongAxis(Protocol):
    def __call__(self, a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor: ...


class _AlongAxes(Protocol):
    def __call__(self, a: Any, s: Ints = None, axes: Ints = ..., norm: str | None = None) -> Tensor: ...


def _along_axis(function: Callable[..., Tensor]) -> _AlongAxis:
    def transform(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
        return function(asarray(a), n, axis, norm)

    return named_after(function, transform)


def _along_axes(function: Callable[..., Tensor], default: Ints = None) -> _AlongAxes:
    def transform(a: Any, s: Ints = None, axes: Ints = default, norm: str | None = None) -> Tensor:
        return function(asarray(a), s, axes, norm)

    return named_after(function, transform)


fft, ifft, rfft, irfft, hfft, ihfft = map(
    _along_axis, (ops.fft, ops.ifft, ops.rfft, ops.irfft, ops.hfft, ops.ihfft)
)
fft2, ifft2, rfft2, irfft2, hfft2, ihfft2 = (
    _along_axes(function, (-2, -1))
    for function in (ops.fft2, ops.ifft2, ops.rfft2, ops.irfft2, ops.hfft2, ops.ihfft2)
)
fftn, ifftn, rfftn, irfftn, hfftn, ihfftn = map(
    _along_axes, (ops.fftn, ops.ifftn, ops.rfftn, ops.irfftn, ops.hfftn, ops.ihfftn)
)
fftfreq, rfftfreq = ops.fftfreq, ops.rfftfreq


def fftshift(x: Any, axes: int | Ints = None) -> Tensor:
    """Move the zero frequency to the middle."""
    return ops.fftshift(asarray(x), axes)


def ifftshift(x: Any, axes: int | Ints = None) -> Tensor:
    """Undo `fftshift`."""
    return ops.ifftshift(asarray(x), axes)
