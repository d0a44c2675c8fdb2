"""Derive the constants of `mycena.backends.maths`, and write them to its `coefficients.py`.

Each polynomial is a minimax fit by Remez's exchange. Its weight turns an error in the polynomial into
the relative error of the function that is built from it. Run this from anywhere, without arguments.
"""

from __future__ import annotations

import itertools
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

mp.dps = 60

DESTINATION = Path(__file__).parents[1] / "src/mycena/backends/maths/coefficients.py"
SAMPLES = 600
FRACTION_BITS = 1196
"""Enough of 2/pi to reduce the largest float64."""

# A little wider than the exact intervals, since the multiple that a reduction removes is itself rounded.
HALF_LN2 = mp.ln2 / 2 * 1.0002
QUARTER_PI = mp.pi / 4 * 1.0002
LOG_RATIO = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * 1.0002


@dataclass(frozen=True)
class Fit:
    """The polynomial `P` for which `known(x) + factor(x) * P(variable(x))` is nearest to `function(x)`."""

    name: str
    formula: str
    terms: dict[int, int]
    """The number of coefficients for each width of float."""
    interval: tuple[mpf, mpf]
    function: Callable[[mpf], mpf]
    known: Callable[[mpf], mpf]
    factor: Callable[[mpf], mpf]
    variable: Callable[[mpf], mpf] = lambda x: x * x
    sensitivity: Callable[[mpf], mpf] = lambda x: 1
    """How much of a relative error in `function` reaches the final result."""


def same(x: mpf) -> mpf:
    return x


def one(_: mpf) -> mpf:
    return mpf(1)


def square(x: mpf) -> mpf:
    return x**2


def cube(x: mpf) -> mpf:
    return x**3


def log_of_ratio(s: mpf) -> mpf:
    return 2 * mp.atanh(s)


def scaled_erfc(x: mpf) -> mpf:
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erf_odds(x: mpf) -> mpf:
    return mp.sqrt(mp.pi) / 2 * mp.erf(x) / mp.erfc(x)


FITS = [
    Fit("EXP", "exp(r) = 1 + r P(r)", {32: 5, 64: 11}, (-HALF_LN2, HALF_LN2), mp.exp, one, same, same),
    Fit(
        "EXPM1",
        "exp(r) - 1 = r + r^2 P(r)",
        {32: 6, 64: 11},
        (-HALF_LN2, HALF_LN2),
        mp.expm1,
        same,
        square,
        same,
    ),
    Fit(
        "COTH",
        "r coth(r) = 1 + r^2 P(r^2)",
        {32: 2, 64: 5},
        (0, HALF_LN2 / 2),
        lambda r: r * mp.coth(r),
        one,
        square,
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        {32: 2, 64: 7},
        (0, LOG_RATIO),
        log_of_ratio,
        lambda s: 2 * s,
        cube,
    ),
    Fit(
        "LOG_TAIL",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        {32: 3, 64: 8},
        (0, LOG_RATIO),
        log_of_ratio,
        lambda s: 2 * s + 2 * s**3 / 3,
        lambda s: s**5,
    ),
    Fit("ERF", "erf(x) = x + x P(x^2)", {64: 12}, (0, 1), mp.erf, same, same),
    Fit(
        "ERF_ODDS",
        "sqrt(pi) / 2 * erf(x) / erfc(x) = x + x^2 P(x)^4",
        {32: 11},
        (0, 3.92),
        lambda x: mp.root((erf_odds(x) - x) / x**2, 4),
        lambda x: 0,
        one,
        same,
        lambda x: 4 * mp.erfc(x) * (1 - x / erf_odds(x)),
    ),
    *(
        Fit(
            "ERFC",
            "(1 + 2 x) exp(x^2) erfc(x) = 1 + t P(t - 1/2), where t = x / (x + 3)",
            {bits: terms},
            (0, mpf(largest) / (largest + 3)),
            lambda t: scaled_erfc(3 * t / (1 - t)),
            one,
            same,
            lambda t: t - 0.5,
        )
        for bits, terms, largest in ((32, 9, 10.1), (64, 22, 27.3))
    ),
    Fit("SIN", "sin(r) = r + r^3 P(r^2)", {32: 3, 64: 6}, (0, QUARTER_PI), mp.sin, same, cube),
    Fit("COS", "cos(r) = 1 + r^2 P(r^2)", {32: 4, 64: 7}, (0, QUARTER_PI), mp.cos, one, square),
    Fit("ATAN", "atan(t) = t + t^3 P(t^2)", {32: 8, 64: 20}, (0, 1), mp.atan, same, cube),
]


def peaks(errors: list[mpf], count: int) -> list[int]:
    """The positions of `count` extremes that alternate in sign, the greatest among them."""
    runs = itertools.groupby(range(len(errors)), key=lambda position: errors[position] > 0)
    found = [max(run, key=lambda position: abs(errors[position])) for _, run in runs]
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    return found


def minimax(fit: Fit, terms: int) -> tuple[list[mpf], mpf]:
    """The coefficients from the constant upwards, and the greatest relative error."""
    low, high = fit.interval
    points = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * SAMPLES)) ** 2 for i in range(SAMPLES)]
    variables = [fit.variable(x) for x in points]
    wanted = [(fit.function(x) - fit.known(x)) / fit.factor(x) for x in points]
    weights = [abs(fit.sensitivity(x) * fit.factor(x) / fit.function(x)) for x in points]
    chosen = [SAMPLES * (2 * i + 1) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(50):
        rows = [
            [*(variables[i] ** power for power in range(terms)), (-1) ** turn / weights[i]]
            for turn, i in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(rows, [wanted[i] for i in chosen])
        errors = [
            weight * (mp.fsum(c * variable**power for power, c in enumerate(coefficients)) - value)
            for variable, value, weight in zip(variables, wanted, weights)
        ]
        worst = max(map(abs, errors))
        if worst < 1.001 * abs(level):
            return coefficients, worst
        chosen = peaks(errors, terms + 1)
    raise ArithmeticError(f"The fit of {fit.name} with {terms} terms did not settle.")


def table(name: str, fits: list[Fit]) -> str:
    lines = [f"# {fits[0].formula}", f"{name} = {{"]
    for fit in fits:
        for bits, terms in fit.terms.items():
            coefficients, error = minimax(fit, terms)
            numbers = ", ".join(str(np.dtype(f"float{bits}").type(float(c))) for c in coefficients)
            lines += [f"# Relative error {float(error):.1e}", f"float{bits}: ({numbers}),"]
    return "\n".join([*lines, "}"])


def fixed_point(name: str, number: mpf, bits: int) -> str:
    digits = f"{int(number * 2**bits):x}"
    lines = "\n".join(f'"{digits[start : start + 100]}"' for start in range(0, len(digits), 100))
    return f"{name} = Fraction(int({lines}, 16), 2**{bits})"


def main() -> None:
    parts = [
        '"""Written by tools/fit_polynomials.py. Coefficients run from the constant term upwards."""',
        "from fractions import Fraction",
        "from mycena.ir.dtypes import float32, float64",
        *(table(name, list(fits)) for name, fits in itertools.groupby(FITS, key=lambda fit: fit.name)),
    ]
    with mp.workprec(FRACTION_BITS + 64):
        parts += [fixed_point("LN2", mp.ln2, 128), fixed_point("TWO_OVER_PI", 2 / mp.pi, FRACTION_BITS)]
    DESTINATION.write_text("\n\n".join(parts))
    subprocess.run([sys.executable, "-m", "ruff", "format", DESTINATION], check=True)


if __name__ == "__main__":
    main()
