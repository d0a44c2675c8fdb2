"""The classes of Fourier transforms and window functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mycena.ir import dtypes
from mycena.ops import elementwise, fourier, tapers
from mycena.ops.classes.base import Primitive

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "BartlettWindow", "BlackmanWindow", "FFTWithSize", "HammingWindow", "STFT",
]  # fmt: skip


class FFTWithSize(Primitive):
    """Transforms the last `signal_ndim` axes. `signal_sizes` is the shape of a real signal to be restored."""

    def __init__(
        self,
        signal_ndim: int,
        inverse: bool,
        real: bool,
        norm: str = "backward",
        onesided: bool = True,
        signal_sizes: Sequence[int] = (),
    ) -> None:
        self._configure(
            signal_ndim=signal_ndim,
            inverse=inverse,
            real=real,
            norm=norm,
            onesided=onesided,
            signal_sizes=signal_sizes,
        )

    def __call__(self, x: Tensor) -> Tensor:
        axes = tuple(range(-self.signal_ndim, 0))
        if not (self.real and self.onesided):
            result = (fourier.ifftn if self.inverse else fourier.fftn)(x, None, axes, self.norm)
            return elementwise.real(result) if self.real and self.inverse else result
        if self.inverse:
            return fourier.irfftn(x, self.signal_sizes or None, axes, self.norm)
        return fourier.rfftn(x, None, axes, self.norm)


class STFT(Primitive):
    """`stft` without padding."""

    def __init__(
        self,
        n_fft: int,
        hop_length: int,
        win_length: int,
        normalized: bool,
        onesided: bool,
        return_complex: bool,
    ) -> None:
        self._configure(
            n_fft=n_fft,
            hop_length=hop_length,
            win_length=win_length,
            normalized=normalized,
            onesided=onesided,
            return_complex=return_complex,
        )

    def __call__(self, x: Tensor, window: Tensor) -> Tensor:
        return fourier.stft(
            x,
            self.n_fft,
            self.hop_length,
            self.win_length,
            window,
            center=False,
            normalized=self.normalized,
            onesided=self.onesided,
            return_complex=self.return_complex,
        )


class BartlettWindow(Primitive):
    def __init__(self, periodic: bool = True, dtype: dtypes.DType = dtypes.float32) -> None:
        self._configure(periodic=periodic, dtype=dtype)

    def __call__(self, window_length: Any) -> Tensor:
        return tapers.bartlett_window(window_length, self.periodic, dtype=self.dtype)


class BlackmanWindow(Primitive):
    def __init__(self, periodic: bool = True, dtype: dtypes.DType = dtypes.float32) -> None:
        self._configure(periodic=periodic, dtype=dtype)

    def __call__(self, window_length: Any) -> Tensor:
        return tapers.blackman_window(window_length, self.periodic, dtype=self.dtype)


class HammingWindow(Primitive):
    def __init__(
        self,
        periodic: bool = True,
        alpha: float = 0.54,
        beta: float = 0.46,
        dtype: dtypes.DType = dtypes.float32,
    ) -> None:
        self._configure(periodic=periodic, alpha=alpha, beta=beta, dtype=dtype)

    def __call__(self, length: Any) -> Tensor:
        return tapers.hamming_window(length, self.periodic, self.alpha, self.beta, dtype=self.dtype)
