"""What a record of an operator is, and how records are found.

Every module in `records/` has a list named `RECORDS`, and `test_records.py` derives all its tests from them:

    Record(
        ops.atan2,
        np.arctan2,
        samples=[call(normal(3, 4), normal(4))],
        edges=[call(SPECIAL, 1.0)],
        invalid=[raises(ValueError, "broadcast", normal(3), normal(4))],
    )

NumPy arrays among the arguments become tensors, also inside tuples and lists. In arguments and in a
reference's results, float64 stands for whichever float dtype is being tested; other dtypes mean themselves.
"""

import importlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import mycena as ms

SPECIAL = np.array(
    [0.0, -0.0, 1, -1, 0.5, -2.5, 1e-20, 30, -30, 89, -110, 1e30, -1e30, np.inf, -np.inf, np.nan]
)
AWKWARD_SHAPES = [(), (0, 3), (3, 1, 67)]
"""A scalar, nothing, and rows that end part of the way through a vector of any width."""


@dataclass
class Call:
    arguments: tuple
    keywords: dict

    def map(self, convert):
        """The call with `convert` applied to each array."""

        def visit(value):
            if isinstance(value, tuple | list):
                return type(value)(map(visit, value))
            return convert(value) if isinstance(value, np.ndarray) else value

        return Call(visit(self.arguments), {name: visit(value) for name, value in self.keywords.items()})

    def arrays(self):
        found = []
        self.map(found.append)
        return found

    def apply(self, function, values):
        """Call `function` with `values` in place of the arrays."""
        remaining = iter(values)
        filled = self.map(lambda _: next(remaining))
        return function(*filled.arguments, **filled.keywords)


@dataclass
class Invalid:
    error: type[Exception]
    match: str
    call: Call


@dataclass
class Record:
    function: Callable
    reference: Callable
    """The same in NumPy, with the same arguments. It must not use Mycena."""
    samples: Sequence[Call]
    """Calls where the operator is smooth. All check values and gradients; the first checks the rest."""
    edges: Sequence[Call] = ()
    """Calls that check only values and dtypes: special numbers, integers, empty and awkward shapes."""
    invalid: Sequence[Invalid] = ()
    name: str = ""
    tolerance: float = 1
    """A factor on the error that is allowed."""
    floor: float = 1
    """Errors are relative to a result's size, or to this if that is smaller."""

    def __post_init__(self):
        self.name = self.name or self.function.__name__


def call(*arguments, **keywords):
    return Call(arguments, keywords)


def raises(error, match, *arguments, **keywords):
    return Invalid(error, match, Call(arguments, keywords))


def generator(*identity):
    """A generator that depends on its arguments alone, so that adding a record changes no other's data."""
    return np.random.default_rng(zlib.crc32(repr(identity).encode()))


def normal(*shape, seed=0):
    """Normal numbers. Two arrays of one shape differ only if their seeds do."""
    return np.asarray(generator("normal", shape, seed).standard_normal(shape))


def uniform(low, high, *shape, seed=0):
    return np.asarray(generator("uniform", low, high, shape, seed).uniform(low, high, shape))


def integers(low, high, *shape, dtype=np.int32, seed=0):
    return np.asarray(generator("integers", low, high, shape, seed).integers(low, high, shape), dtype)


def booleans(*shape, seed=0):
    return np.asarray(normal(*shape, seed=seed) > 0)


def tensor(array, dtype=None):
    return ms.Tensor(np.array(array, dtype))


def discover():
    paths = sorted(Path(__file__).with_name("records").glob("*.py"))
    return [
        record for path in paths for record in importlib.import_module(f"ops.records.{path.stem}").RECORDS
    ]
