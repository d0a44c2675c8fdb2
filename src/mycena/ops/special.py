"""Special functions.

The gamma function's family and `erfinv` are compiled. The rest come from SciPy, in the extra "science".
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.common.dispatch import Composite, Definition, composite
from mycena.common.errors import bad_call
from mycena.ir.dtypes import float64
from mycena.ops import core, elementwise, reductions
from mycena.ops.core import converted, like, masked
from mycena.ops.elementwise.lifting import choose, smooth
from mycena.ops.host import on_host, scipy_special
from mycena.ops.parsing import integer
from mycena.ops.promotion import float_dtype, floating, widening
from mycena.primitives.base import require
from mycena.primitives.elementwise import broadcast_shapes

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "bessel_i0", "bessel_i0e", "bessel_i1", "bessel_i1e", "bessel_j0", "bessel_j1", "bessel_k0", "bessel_k0e",
    "bessel_k1", "bessel_k1e", "bessel_y0", "bessel_y1", "digamma", "erfinv", "i0", "igamma", "igammac",
    "lgamma", "mvlgamma", "polygamma", "zeta",
]  # fmt: skip

Unary = Callable[["Tensor"], Any]

_SHIFT = 10
"""Arguments are raised by this much, through a recurrence, to where the asymptotic series are exact."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""Bernoulli's numbers 2, 4, 6 and so on."""
_HIGHEST_ORDER = 100


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The coefficients start with the constant."""
    return functools.reduce(
        lambda total, next: total * x + next, coefficients[-2::-1], like(x, coefficients[-1])
    )


def _series(z: Tensor, weight: Callable[[int], float]) -> Tensor:
    """The sum of `bernoulli(k) * weight(k) / z ** k` over even `k`."""
    return _polynomial(
        [0, *(number * weight(2 * at) for at, number in enumerate(_BERNOULLI, 1))], 1 / (z * z)
    )


def _reflected(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """In float64, since the formulas cancel: `x`; `1 - x` if `x` is not positive; and `pi * x` reduced."""
    require(x.dtype.is_float, "complex numbers are not supported.", error=TypeError)
    x = converted(x, float64)
    return x, core.select(x <= 0, 1 - x, x), (x - core.round_even(x)) * math.pi


@smooth(lambda g, out, x: g * digamma(x))
def _lgamma(argument: Tensor) -> Tensor:
    x, y, angle = _reflected(argument)
    small = y < _SHIFT
    z = core.select(small, y + _SHIFT, y)
    rising = choose(~small, 1, functools.reduce(core.multiply, (y + step for step in range(_SHIFT))))
    stirling = (
        (z - 0.5) * (core.log(z) - 1)
        + (math.log(2 * math.pi) - 1) / 2
        + z * _series(z, lambda k: 1 / (k * (k - 1)))
    )
    # One logarithm serves both the recurrence and the reflection.
    rest = (
        core.log(core.select(x <= 0, core.absolute(core.sin(angle)) / (rising * math.pi), 1 / rising))
        + stirling
    )
    result = masked(core.select(x <= 0, -rest, rest), (x != 1) & (x != 2))
    return converted(choose(elementwise.isinf(x), math.inf, result), argument.dtype)


def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    return _lgamma(input)


def _cotangent_derivative(order: int) -> list[float]:
    """The derivative of `pi * cot(pi * x)`, as a polynomial in that cotangent."""
    polynomial = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        polynomial = polynomial.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    return list(map(float, polynomial.coef))


@smooth(lambda g, out, x, *, order: g * polygamma(order + 1, x))
def _polygamma(argument: Tensor, *, order: int) -> Tensor:
    x, y, angle = _reflected(argument)
    z = y + _SHIFT
    near = functools.reduce(core.add, ((1 / (y + step)) ** (order + 1) for step in range(_SHIFT)))
    series = 0.5 / z + _series(z, lambda k: math.comb(k + order, k) / (k + order))
    far = (series + 1 / order) * (1 / z) ** order if order else series - core.log(z)
    value = (near + far) * float((-1) ** (order + 1) * math.factorial(order))
    mirrored = value * (-1) ** order - _polynomial(_cotangent_derivative(order), 1 / core.tan(angle))
    # For an even order the two sides of a pole disagree, except that zero has a sign.
    at_pole = core.select(x == 0, -1 / x, like(x, math.nan)) if order % 2 == 0 else like(x, math.inf)
    return converted(core.select(x <= 0, core.select(angle == 0, at_pole, mirrored), value), argument.dtype)


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return _polygamma(input, order=0)


def polygamma(n: Any, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if not 0 <= (order := int(integer(n, "polygamma", "n"))) <= _HIGHEST_ORDER:
        raise bad_call(ValueError, "polygamma", f"'n' must be from 0 to {_HIGHEST_ORDER}, but got {order}.")
    return _polygamma(input, order=order)


@composite
@widening
def _mvlgamma(x: Tensor, *, dimension: int) -> Tensor:
    terms = _lgamma(core.reshape(x, (*x.shape, 1)) - core.iota(count=dimension, dtype=x.dtype) * 0.5)
    total = reductions.sum(terms, -1) + dimension * (dimension - 1) / 4 * math.log(math.pi)
    return choose(x <= (dimension - 1) / 2, math.nan, total)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of dimension `p`: NaN unless the input exceeds `(p - 1) / 2`."""
    if integer(p, "mvlgamma", "p") < 1:
        raise bad_call(ValueError, "mvlgamma", f"'p' must be positive, but got {p}.")
    return _mvlgamma(input, dimension=int(p))


@smooth(lambda g, out, x: g * (math.sqrt(math.pi) / 2) * core.exp(out * out))
def _erfinv(x: Tensor) -> Tensor:
    # Winitzki's approximation is good to 0.2%, and each step of Halley's method triples the digits.
    size = core.absolute(x)
    tail = -(core.log1p(size) + core.log1p(-size))
    tail = core.select(size < 0.01, size * size, tail)
    middle = 2 / (math.pi * 0.147) - tail * 0.5
    root = core.sqrt(tail / (0.147 * (core.sqrt(middle * middle + tail / 0.147) + middle)))
    for _ in range(3 if x.dtype is float64 else 1):
        excess = core.select(size < 0.5, core.erf(root) - size, 1 - size - core.erfc(root))
        step = excess * (math.sqrt(math.pi) / 2) * core.exp(root * root)
        root = root - step / (1 + root * step)
    return elementwise.copysign(choose(size == 1, math.inf, root), x)


def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    return _erfinv(input)


# From SciPy


def _from_scipy(name: str, slope: Callable[..., Tensor]) -> Definition:
    """`slope(result, *operands)` is the derivative by the last operand. The others have none."""

    def on_arrays(*operands: np.ndarray) -> np.ndarray:
        return getattr(scipy_special, name)(*operands)

    on_arrays.__name__ = name
    function = on_host(lambda x, *others: [x])(on_arrays)

    def body(*operands: Tensor) -> Tensor:
        shape = broadcast_shapes(*(x.shape for x in operands))
        require(float_dtype(*operands).is_float, "complex numbers are not supported.", error=TypeError)
        return function(*(core.broadcast(x, shape=shape) for x in floating(*operands)))

    definition = Definition(Composite(name, body))

    @definition.selective_gradient
    def _(g: Tensor, out: Tensor, *operands: Tensor, needed: Sequence[bool]) -> tuple[Tensor | None, ...]:
        if any(needed[:-1]):
            raise bad_call(NotImplementedError, name, "only the last argument has a gradient.")
        return *[None] * (len(operands) - 1), g * slope(out, *floating(*operands))

    return definition


def _over(x: Tensor, y: Tensor) -> Tensor:
    """`y / x`, for a Bessel function of order one, which starts as `x / 2`."""
    return choose(x == 0, 0.5, y / choose(x == 0, 1, x))


def _bessel(name: str, summary: str, slope: Callable[..., Any]) -> Unary:
    definition = _from_scipy(name, slope)

    def function(x: Tensor) -> Tensor:
        return definition(x)

    function.__name__ = function.__qualname__ = f"bessel_{name}"
    function.__doc__ = f"{summary}, of order {name[1]}."
    return function


_FIRST, _SECOND = "Bessel's function of the first kind", "Bessel's function of the second kind"
_GROWING, _DECAYING = (f"The modified Bessel function of the {kind} kind" for kind in ("first", "second"))
_DAMPED, _RAISED = f"{_GROWING} times `exp(-abs(x))`", f"{_DECAYING} times `exp(x)`"

bessel_j0: Unary = _bessel("j0", _FIRST, lambda out, x: -bessel_j1(x))
bessel_j1: Unary = _bessel("j1", _FIRST, lambda out, x: bessel_j0(x) - _over(x, out))
bessel_y0: Unary = _bessel("y0", _SECOND, lambda out, x: -bessel_y1(x))
bessel_y1: Unary = _bessel("y1", _SECOND, lambda out, x: bessel_y0(x) - out / x)
bessel_i0: Unary = _bessel("i0", _GROWING, lambda out, x: bessel_i1(x))
bessel_i1: Unary = _bessel("i1", _GROWING, lambda out, x: bessel_i0(x) - _over(x, out))
bessel_k0: Unary = _bessel("k0", _DECAYING, lambda out, x: -bessel_k1(x))
bessel_k1: Unary = _bessel("k1", _DECAYING, lambda out, x: -bessel_k0(x) - out / x)
bessel_i0e: Unary = _bessel("i0e", _DAMPED, lambda out, x: bessel_i1e(x) - x.sign() * out)
bessel_i1e: Unary = _bessel("i1e", _DAMPED, lambda out, x: bessel_i0e(x) - _over(x, out) - x.sign() * out)
bessel_k0e: Unary = _bessel("k0e", _RAISED, lambda out, x: out - bessel_k1e(x))
bessel_k1e: Unary = _bessel("k1e", _RAISED, lambda out, x: out - bessel_k0e(x) - out / x)


def i0(input: Tensor) -> Tensor:
    """Another name for `bessel_i0`."""
    return bessel_i0(input)


def _gamma_density(out: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return core.exp(elementwise.xlogy(a - 1, x) - x - _lgamma(a))


_igamma = _from_scipy("gammainc", _gamma_density)
_igammac = _from_scipy("gammaincc", lambda *arguments: core.negative(_gamma_density(*arguments)))
_zeta: Definition = _from_scipy("zeta", lambda out, s, q: -s * _zeta(s + 1, q))


def igamma(input: Any, other: Any) -> Tensor:
    """The share of the gamma distribution of shape `input` that lies below `other`."""
    return _igamma(input, other)


def igammac(input: Any, other: Any) -> Tensor:
    """`1 - igamma(input, other)`, accurate in the tail."""
    return _igammac(input, other)


def zeta(input: Any, other: Any) -> Tensor:
    """Hurwitz's function: the sum of `(k + other) ** -input` over `k` from zero."""
    return _zeta(input, other)


def _beta_density(out: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    kernel = elementwise.xlogy(a - 1, x) + elementwise.xlogy(b - 1, 1 - x)
    return core.exp(kernel + _lgamma(a + b) - _lgamma(a) - _lgamma(b))


_betainc = _from_scipy("betainc", _beta_density)


def betainc(a: Any, b: Any, x: Any) -> Tensor:
    """The share of the beta distribution with shapes `a` and `b` that lies below `x`."""
    return _betainc(a, b, x)
