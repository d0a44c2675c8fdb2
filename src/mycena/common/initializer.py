"""Ways to give a parameter its first value."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import DType, float32

__all__ = [
    "initializer",
    "Initializer",
    "Constant",
    "Zero",
    "One",
    "Identity",
    "Dirac",
    "Uniform",
    "Normal",
    "TruncatedNormal",
    "XavierUniform",
    "XavierNormal",
    "HeUniform",
    "HeNormal",
    "VarianceScaling",
    "Orthogonal",
    "Sparse",
]


class Initializer:
    """Fills the NumPy array that it is called with. A subclass defines `_initialize(self, arr)`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, arr: np.ndarray) -> None:
        self._initialize(arr)

    def _initialize(self, arr: np.ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define '_initialize'.")

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise bad_call(ValueError, type(self).__name__, message)

    def _require_choice(self, name: str, value: str, choices: Sequence[str]) -> None:
        self._require(value in choices, f"'{name}' must be one of {list(choices)}, but got {value!r}.")


def _generator() -> np.random.Generator:
    # As in MindSpore, each tensor takes one number from NumPy's global stream, whatever its size.
    return np.random.default_rng(np.random.randint(2**63, dtype=np.int64))


def _draw_dtype(arr: np.ndarray) -> Any:
    return np.float64 if arr.dtype == np.float64 else np.float32


def _fill_uniform(arr: np.ndarray, bound: float) -> None:
    arr[...] = _generator().random(arr.shape, _draw_dtype(arr)) * (2 * bound) - bound


def _fill_normal(arr: np.ndarray, sigma: float, mean: float = 0.0) -> None:
    arr[...] = _generator().standard_normal(arr.shape, _draw_dtype(arr)) * sigma + mean


def _calculate_fan_in_and_fan_out(shape: Sequence[int]) -> tuple[int, int]:
    """How many inputs feed an output and outputs an input, for a weight of shape (out, in, *kernel)."""
    if len(shape) < 2:
        message = f"fan-in and fan-out need at least two axes, but the shape is {tuple(shape)}."
        raise bad_call(ValueError, "initializer", message)
    return shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:])


def _fan(arr: np.ndarray, mode: str) -> float:
    fan_in, fan_out = _calculate_fan_in_and_fan_out(arr.shape)
    return max(1, {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode])


def _calculate_correct_fan(shape: Sequence[int], mode: str) -> int:
    return _calculate_fan_in_and_fan_out(shape)[("fan_in", "fan_out").index(mode.lower())]


def _calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    return HeNormal(0.01 if param is None else param, nonlinearity=nonlinearity)._gains()[nonlinearity]


def _assignment(arr: np.ndarray, num: Any) -> np.ndarray:
    """Users' own initialisers import this and the `_calculate` functions, as MindSpore's do."""
    arr[...] = num
    return arr


class Constant(Initializer):
    """One value everywhere."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _initialize(self, arr: np.ndarray) -> None:
        arr[...] = self.value.asnumpy() if isinstance(self.value, Tensor) else self.value


class Zero(Initializer):
    """Zeros."""

    def _initialize(self, arr: np.ndarray) -> None:
        arr.fill(0)


class One(Initializer):
    """Ones."""

    def _initialize(self, arr: np.ndarray) -> None:
        arr.fill(1)


class Identity(Initializer):
    """A matrix with ones on its diagonal."""

    def _initialize(self, arr: np.ndarray) -> None:
        self._require(arr.ndim == 2, f"the shape must have two axes, but got {arr.shape}.")
        arr[...] = np.eye(*arr.shape)


class Dirac(Initializer):
    """The weight of a convolution that passes on as many channels of each group as fit."""

    def __init__(self, groups: int = 1) -> None:
        super().__init__(groups=groups)
        self._require(groups > 0, f"'groups' must be positive, but got {groups}.")
        self.groups = groups

    def _initialize(self, arr: np.ndarray) -> None:
        self._require(3 <= arr.ndim <= 5, f"the shape must have three to five axes, but got {arr.shape}.")
        outputs, left_over = divmod(arr.shape[0], self.groups)
        self._require(not left_over, f"{self.groups} groups do not divide {arr.shape[0]} output channels.")
        arr.fill(0)
        centre = arr[(..., *(extent // 2 for extent in arr.shape[2:]))]
        centre[...] = np.tile(np.eye(outputs, arr.shape[1]), (self.groups, 1))


class Uniform(Initializer):
    """Uniform between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _initialize(self, arr: np.ndarray) -> None:
        _fill_uniform(arr, self.scale)


class Normal(Initializer):
    """Normal. The deviation comes first, then the mean."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        super().__init__(sigma=sigma, mean=mean)
        self._require(sigma >= 0, f"'sigma' must not be negative, but got {sigma}.")
        self.sigma = sigma
        self.mean = mean

    def _initialize(self, arr: np.ndarray) -> None:
        _fill_normal(arr, self.sigma, self.mean)


class TruncatedNormal(Initializer):
    """Normal, restricted to values from `a` to `b`. These are absolute, not multiples of `sigma`."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0) -> None:
        super().__init__(sigma=sigma, mean=mean, a=a, b=b)
        self._require(sigma > 0, f"'sigma' must be positive, but got {sigma}.")
        self._require(a < b, f"'a' must be less than 'b', but got {a} and {b}.")
        self.sigma = sigma
        self.mean = mean
        self.a = a
        self.b = b

    def _initialize(self, arr: np.ndarray) -> None:
        generator, normal = _generator(), NormalDist(self.mean, self.sigma)
        low, high = normal.cdf(self.a), normal.cdf(self.b)
        self._require(high - low > 1e-12, "the range from 'a' to 'b' holds next to none of the distribution.")
        values = generator.normal(self.mean, self.sigma, arr.size)
        outside = (values < self.a) | (values > self.b)
        # Inverting the distribution is slow, but unlike drawing again it ends however narrow the range is.
        quantiles = generator.uniform(max(low, 1e-300), high, np.count_nonzero(outside))
        values[outside] = np.clip([normal.inv_cdf(quantile) for quantile in quantiles], self.a, self.b)
        arr[...] = values.reshape(arr.shape)


class _Xavier(Initializer):
    def __init__(self, gain: float = 1) -> None:
        super().__init__(gain=gain)
        self.gain = gain

    def _deviation(self, arr: np.ndarray) -> float:
        return self.gain / math.sqrt(_fan(arr, "fan_avg"))


class XavierUniform(_Xavier):
    """Uniform with deviation `gain * sqrt(2 / (fan_in + fan_out))` (Glorot and Bengio, 2010)."""

    def _initialize(self, arr: np.ndarray) -> None:
        _fill_uniform(arr, math.sqrt(3) * self._deviation(arr))


class XavierNormal(_Xavier):
    """Normal with the deviation of `XavierUniform`."""

    def _initialize(self, arr: np.ndarray) -> None:
        _fill_normal(arr, self._deviation(arr))


class _He(Initializer):
    def __init__(
        self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
    ) -> None:
        super().__init__(negative_slope=negative_slope, mode=mode, nonlinearity=nonlinearity)
        self.negative_slope = negative_slope
        self.mode = mode.lower()
        self.nonlinearity = nonlinearity
        self._require_choice("mode", self.mode, ["fan_in", "fan_out"])
        self._require_choice("nonlinearity", nonlinearity, list(self._gains()))

    def _gains(self) -> dict[str, float]:
        convolutions = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
        return {
            "leaky_relu": math.sqrt(2 / (1 + self.negative_slope**2)),
            "relu": math.sqrt(2),
            "tanh": 5 / 3,
            **dict.fromkeys(["sigmoid", "linear", *convolutions], 1),
        }

    def _deviation(self, arr: np.ndarray) -> float:
        return self._gains()[self.nonlinearity] / math.sqrt(_fan(arr, self.mode))


class HeUniform(_He):
    """Uniform with deviation `gain / sqrt(fan)`, where the gain suits `nonlinearity` (He et al., 2015)."""

    def _initialize(self, arr: np.ndarray) -> None:
        _fill_uniform(arr, math.sqrt(3) * self._deviation(arr))


class HeNormal(_He):
    """Normal with the deviation of `HeUniform`."""

    def _initialize(self, arr: np.ndarray) -> None:
        _fill_normal(arr, self._deviation(arr))


class VarianceScaling(Initializer):
    """Variance `scale / fan`, also after 'truncated_normal' has been cut at two sigma."""

    def __init__(
        self, scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal"
    ) -> None:
        super().__init__(scale=scale, mode=mode, distribution=distribution)
        self._require(scale > 0, f"'scale' must be positive, but got {scale}.")
        self._require_choice("mode", mode, ["fan_in", "fan_out", "fan_avg"])
        self._require_choice(
            "distribution", distribution, ["uniform", "truncated_normal", "untruncated_normal"]
        )
        self.scale = scale
        self.mode = mode
        self.distribution = distribution

    def _initialize(self, arr: np.ndarray) -> None:
        deviation = math.sqrt(self.scale / _fan(arr, self.mode))
        if self.distribution == "uniform":
            _fill_uniform(arr, math.sqrt(3) * deviation)
        elif self.distribution == "untruncated_normal":
            _fill_normal(arr, deviation)
        else:
            sigma = deviation / _DEVIATION_WITHIN_TWO_SIGMA
            TruncatedNormal(sigma, a=-2 * sigma, b=2 * sigma)(arr)


_DEVIATION_WITHIN_TWO_SIGMA = math.sqrt(1 - 4 * NormalDist().pdf(2) / math.erf(math.sqrt(2)))


class Orthogonal(Initializer):
    """`gain` times a matrix of orthonormal rows, or columns if they are fewer. Trailing axes count as one."""

    def __init__(self, gain: float = 1.0) -> None:
        super().__init__(gain=gain)
        self.gain = gain

    def _initialize(self, arr: np.ndarray) -> None:
        rows, columns = _calculate_fan_in_and_fan_out(arr.shape)[0], arr.shape[0]
        basis, triangle = np.linalg.qr(_generator().standard_normal((max(rows, columns), min(rows, columns))))
        # Without these signs the result would not be uniform over orthogonal matrices (Mezzadri, 2007).
        basis *= np.sign(np.diagonal(triangle))
        arr[...] = self.gain * (basis.T if rows > columns else basis).reshape(arr.shape)


class Sparse(Initializer):
    """A normal matrix in which the fraction `sparsity` of each column, rounded up, is zero."""

    def __init__(self, sparsity: float, sigma: float = 0.01) -> None:
        super().__init__(sparsity=sparsity, sigma=sigma)
        self._require(0 <= sparsity <= 1, f"'sparsity' must be from 0 to 1, but got {sparsity}.")
        self.sparsity = sparsity
        self.sigma = sigma

    def _initialize(self, arr: np.ndarray) -> None:
        self._require(arr.ndim == 2, f"the shape must have two axes, but got {arr.shape}.")
        generator = _generator()
        values = generator.normal(0, self.sigma, arr.shape)
        values[: math.ceil(self.sparsity * len(arr))] = 0
        arr[...] = generator.permuted(values, axis=0)


_BY_NAME: dict[str, type[Initializer]] = {
    "zeros": Zero,
    "ones": One,
    **{
        kind.__name__.lower(): kind
        for kind in (
            *(Zero, One, Identity, Dirac, Uniform, Normal, TruncatedNormal),
            *(XavierUniform, XavierNormal, HeUniform, HeNormal, VarianceScaling, Orthogonal),
        )
    },
}


def initializer(init: Any, shape: int | Sequence[int] | None = None, dtype: DType = float32) -> Tensor:
    """A tensor filled as `init` says.

    Args:
        init: An `Initializer`; the name of one, such as 'zeros' or 'he_normal'; a number; or a tensor of
            the right shape, which is returned as it is.
        shape: The result's shape.
        dtype: The result's dtype, unless `init` is a tensor.
    """
    if isinstance(shape, int | np.integer):
        shape = (int(shape),)
    if isinstance(init, Tensor) and (shape is None or init.shape == tuple(shape)):
        return init
    if isinstance(init, Tensor):
        message = f"the tensor 'init' must have the shape {shape}, but has {init.shape}."
        raise bad_call(ValueError, "initializer", message)
    if shape is None:
        raise bad_call(TypeError, "initializer", "'shape' is needed unless 'init' is a Tensor.")
    return Tensor(shape=shape, dtype=dtype, init=_as_initializer(init))


def _as_initializer(init: Any) -> Initializer:
    if isinstance(init, Initializer):
        return init
    if isinstance(init, numbers.Number):
        return Constant(init)
    if not isinstance(init, str):
        message = (
            f"'init' must be an Initializer, a name, a number or a Tensor, but got {type(init).__name__}."
        )
        raise bad_call(TypeError, "initializer", message)
    kind = _BY_NAME.get(init.lower().replace("_", ""))
    if kind is None:
        raise bad_call(ValueError, "initializer", f"{init!r} is not one of {sorted(_BY_NAME)}.")
    return kind()
