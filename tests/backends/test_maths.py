"""The maths library against wider arithmetic, on every instruction set that this processor can run."""

import ctypes
import functools
import itertools
import math

import mpmath
import numpy as np
import pytest

from mycena.backends import maths
from mycena.backends.cpu.target import host_target
from mycena.backends.llvm import Function, Module
from mycena.ir.dtypes import bfloat16, float16, float32, float64, from_numpy, uint16
from mycena.runtime.engine import Engine

TARGETS = pytest.mark.parametrize("target", ["host", "avx2", "sse2"])
FLOATS = pytest.mark.parametrize("dtype", [float32, float64], ids=str)
HALVES = pytest.mark.parametrize("half", [float16, bfloat16], ids=str)
COUNT = 20_000

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@functools.cache
def engine(target):
    return Engine(host_target(None if target == "host" else target))


def run(operation, arrays, target, lanes=None):
    """`operation` applied to the arrays by generated code, `lanes` elements at a time."""
    lanes = lanes or engine(target).target.machine.vector_bytes // max(4, arrays[0].itemsize)
    module = Module(engine(target).target.features)
    function = Function(module, "kernel", len(arrays) + 1)
    size = -(-len(arrays[0]) // lanes) * lanes
    buffers = [np.resize(array, size) for array in arrays]

    def body(position):
        *inputs, output = function.parameters
        pointers = [
            function.pointer(address, from_numpy(array.dtype)) for address, array in zip(inputs, arrays)
        ]
        result = operation(*(pointer.at(position).load(lanes) for pointer in pointers))
        function.pointer(output, result.dtype).at(position).store(result)
        buffers.append(np.empty(size, result.dtype.numpy))

    function.each(0, size, lanes, body)
    # The linker would find the C library's functions in this process, so their absence is checked here.
    if lanes == 1:
        assert "call" not in engine(target).assembly(str(module))
    library = engine(target).load(str(module), ["kernel"])
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(buffers))(library.addresses["kernel"])
    kernel(*(buffer.ctypes.data for buffer in buffers))
    return buffers[-1][: len(arrays[0])]


def erf_reference(name):
    """NumPy has no error function: Python's serves for float32, and mpmath's for float64."""

    def precise(x):
        rough = getattr(math, name)(x)
        if not 0 < abs(x) < 28:
            return rough
        with mpmath.workprec(80):
            return np.longdouble(mpmath.nstr(getattr(mpmath, name)(float(x)), 24))

    return lambda x: np.array(
        list(map(getattr(math, name) if x.dtype == np.float64 else precise, x)), x.dtype
    )


APPROXIMATE = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "erf": erf_reference("erf"),
    "erfc": erf_reference("erfc"),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan2": np.arctan2,
    "power": np.power,
}
EXACT = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round_even": np.rint, "fmod": np.fmod}


def with_neighbours(x):
    return np.concatenate([x, np.nextafter(x, x.dtype.type(np.inf)), np.nextafter(x, x.dtype.type(-np.inf))])


def edges(dtype):
    limits = np.finfo(dtype.numpy)
    extremes = [limits.smallest_subnormal, limits.tiny, limits.max]
    whole = 2.0**limits.nmant
    ordinary = [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 10, 2**20, 1e9, whole / 2, whole, 2 * whole, np.inf, np.nan]
    sizes = with_neighbours(np.array([*ordinary, *extremes, *np.abs(np.log(extremes))], dtype.numpy))
    return np.concatenate([sizes, -sizes])


def samples(random, dtype, count):
    """Numbers of every size, and more of those around which the functions change."""
    reach = -1.02 * np.log(np.finfo(dtype.numpy).smallest_subnormal)
    parts = [
        np.frombuffer(random.bytes(count * dtype.itemsize), dtype.numpy),
        random.choice([-1, 1], count) * 2 ** random.uniform(-30, 30, count),
        *(random.uniform(-limit, limit, count) for limit in (1.5, 5, math.sqrt(reach), reach)),
    ]
    return np.concatenate(parts, dtype=dtype.numpy)


def arguments(name, dtype, count=COUNT, seed=0):
    random = np.random.default_rng(seed)
    if name in ("erf", "erfc") and dtype is float64:
        count //= 40  # The reference is slow.
    x = samples(random, dtype, count)
    if name in ("sin", "cos", "tan"):
        quarter_turns = np.rint(2 ** random.uniform(0, 24, count)) * np.arccos(np.longdouble(0))
        # These come nearest of all float32 and float64 to a multiple of pi / 2.
        hardest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
        x = np.concatenate([x, quarter_turns, hardest], dtype=dtype.numpy)
    if name not in ("atan2", "power", "fmod"):
        return [np.concatenate([edges(dtype), x])]
    pairs = [np.array(list(itertools.product(edges(dtype), repeat=2))).T, (x, random.permutation(x))]
    if name == "power":
        reach = -np.log(np.finfo(dtype.numpy).smallest_subnormal)
        y = random.uniform(-reach, reach, len(x)) / np.log(abs(x))
        pairs.append((x, np.where(x < 0, np.rint(y), y)))
    else:
        pairs.append((x, x / random.integers(1, 5000, len(x))))
        pairs.append((x, x * random.uniform(-2, 2, len(x))))
    return [np.concatenate(column, dtype=dtype.numpy) for column in zip(*pairs)]


@functools.cache
def case(name, dtype):
    inputs = arguments(name, dtype)
    if name in EXACT:
        return inputs, EXACT[name](*inputs)
    wide = np.float64 if dtype is float32 else np.longdouble
    if np.finfo(wide).nmant <= np.finfo(dtype.numpy).nmant:
        pytest.skip("long double is no wider than float64 here")
    # Multiplying by one quietens signalling NaNs, of which C99 says nothing.
    return inputs, APPROXIMATE[name](*(x.astype(wide) * 1 for x in inputs))


def last_places(actual, expected):
    """The error in units in the last place. A wrong NaN, infinity or sign is infinitely wrong."""
    limits = np.finfo(actual.dtype)
    rounded = expected.astype(actual.dtype)
    _, exponent = np.frexp(np.maximum(abs(expected), limits.tiny))
    errors = abs(actual - expected) / np.ldexp(expected.dtype.type(limits.eps), exponent - 1)
    errors = np.where(np.isinf(rounded) | (expected == 0), np.where(actual == rounded, 0, np.inf), errors)
    errors = np.where(np.isnan(actual) | (np.signbit(actual) != np.signbit(expected)), np.inf, errors)
    return np.where(np.isnan(expected), np.where(np.isnan(actual), 0, np.inf), errors)


def check(name, dtype, target, lanes=None):
    inputs, expected = case(name, dtype)
    actual = run(getattr(maths, name), inputs, target, lanes)
    errors = last_places(actual, expected)
    worst = errors.argmax()
    assert errors[worst] <= (0 if name in EXACT else 4), (
        f"{name}{tuple(x[worst] for x in inputs)} gave {actual[worst]!r}, not {expected[worst]!r}"
    )


@TARGETS
@FLOATS
@pytest.mark.parametrize("name", [*APPROXIMATE, *EXACT])
def test_accuracy(name, dtype, target):
    check(name, dtype, target)


@pytest.mark.parametrize(
    ("target", "dtype", "lanes"),
    [
        ("sse2", float32, 1),
        ("sse2", float64, 1),
        ("avx2", float32, 2),
        ("host", float64, 16),
        ("sse2", float32, 8),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", [*APPROXIMATE, *EXACT])
def test_other_lane_counts(name, target, dtype, lanes):
    check(name, dtype, target, lanes)


@TARGETS
@FLOATS
def test_powers_that_are_floats_come_out_exactly(dtype, target):
    pairs = [(x, y) for x in range(-99, 100) for y in range(24) if abs(x) ** y < 2**24]
    x, y = np.array(pairs, dtype.numpy).T
    assert run(maths.power, [x, y], target).tolist() == [x**y for x, y in pairs]
    assert (run(maths.power, [x * x, np.full_like(x, 0.5)], target) == abs(x)).all()


@TARGETS
@FLOATS
@pytest.mark.parametrize(("name", "least"), [("tanh", -1), ("sigmoid", 0), ("erf", -1)])
def test_activations_reach_their_limits_and_never_pass_them(name, least, dtype, target):
    x = np.concatenate([[-np.inf, -1e9], np.linspace(-40, 40, 200_001), [1e9, np.inf]], dtype=dtype.numpy)
    y = run(getattr(maths, name), [x], target)
    assert [y.min(), *y[:2], *y[-2:], y.max()] == [least] * 3 + [1] * 3


@TARGETS
@HALVES
@pytest.mark.parametrize("lanes", [1, None])
def test_every_half_widens_exactly(half, target, lanes):
    bits = np.arange(1 << 16, dtype=np.uint16)
    actual = run(lambda value: maths.from_half_bits(value, half), [bits], target, lanes)
    assert actual.dtype == np.float32
    assert not last_places(actual, bits.view(half.numpy).astype(np.float32)).any()


@TARGETS
@HALVES
@FLOATS
@pytest.mark.parametrize("lanes", [1, None])
def test_narrowing_rounds_once_to_even(dtype, half, target, lanes):
    infinity = int(np.array(np.inf, half.numpy).view(np.uint16))
    grid = np.arange(infinity, dtype=np.uint16).view(half.numpy).astype(np.float64)
    ties = np.append((grid[:-1] + grid[1:]) / 2, grid[-1] + (grid[-1] - grid[-2]) / 2)
    sizes = with_neighbours(np.concatenate([grid, ties], dtype=dtype.numpy))
    # Cutting these short would leave an infinity, and rounding them up a zero.
    awkward_nans = np.array([np.inf, -0.0], dtype.numpy).view(f"u{dtype.itemsize}")
    awkward_nans = np.array([awkward_nans[0] + 1, awkward_nans[1] - 1]).view(dtype.numpy)
    x = np.concatenate([sizes, -sizes, awkward_nans, *arguments("narrow", dtype)])
    below, above = (np.searchsorted(ties, abs(x), side) for side in ("left", "right"))
    expected = np.where(below % 2 == 0, below, above) | np.signbit(x) << 15

    actual = run(lambda value: maths.to_half_bits(value, half), [x], target, lanes)
    assert actual.dtype == uint16.numpy
    assert np.isnan(actual[np.isnan(x)].view(half.numpy)).all()
    assert (actual == expected)[~np.isnan(x)].all()


@pytest.mark.parametrize("name", ["atan2", "power", "fmod"])
def test_a_scalar_operand_is_spread_over_the_lanes(name):
    operation, x = getattr(maths, name), edges(float32)
    threes = np.full_like(x, 3)
    right = run(lambda value: operation(value, value.function.constant(3, float32)), [x], "host")
    left = run(lambda value: operation(value.function.constant(3, float32), value), [x], "host")
    np.testing.assert_array_equal(right, run(operation, [x, threes], "host"))
    np.testing.assert_array_equal(left, run(operation, [threes, x], "host"))
