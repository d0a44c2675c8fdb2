"""Each way of sharing a routine among threads, at sizes that call for it, against NumPy and through ptxas."""

import ml_dtypes
import numpy as np
import pytest
from gpu.fibres import EmulatedThreads
from gpu.suite import assemble, emulated, selected
from ops.harness import integers, normal

import mycena as ms
from mycena import ops
from mycena.runtime.cuda.device import Gpu


def floats(*shape, dtype=np.float32, seed=0):
    return normal(*shape, seed=seed).astype(dtype)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def normalised(axes):
    def function(x):
        centred = x - x.mean(axes, keep_dims=True)
        return centred / ops.sqrt((centred * centred).mean(axes, keep_dims=True) + 1e-5)

    return function


def added_at(x, rows, values):
    np.add.at(x := x.copy(), rows, values)
    return x


def stored_at(x, rows, values):
    x = x.copy()
    x[rows] = values
    return x


def same(function):
    return function, function


def has(**wanted):
    """Whether some stage's schedule has these fields. A callable stands for a test of the field."""

    def fits(schedule):
        pairs = ((getattr(schedule, name), value) for name, value in wanted.items())
        return all(value(field) if callable(value) else field == value for field, value in pairs)

    return lambda stages: any(fits(stage.schedule) for stage in stages)


def keeps(kind):
    return lambda stages: len(stages) > 1 and any(slot.kind == kind for each in stages for slot in each.slots)


BF16 = ml_dtypes.bfloat16
SUM_ROWS = (lambda x, rows, values: ops.tensor_scatter_add(x, rows[:, None], values), added_at)

# The function, its reference, the operands, and what the schedules must show for the case to mean anything.
CASES = {
    "vectors": (*same(lambda x, y: x * y + 1), [floats(50, 96), floats(96)], has(lanes=4)),
    "half vectors": (*same(lambda x: -x), [floats(40, 128, dtype=BF16)], has(lanes=8)),
    "wide vectors": (*same(lambda x: x * x), [floats(999, 2, dtype=np.float64)], has(lanes=2)),
    "mixed widths": (
        *same(lambda x, y: (x > 0) & (y > 3)),
        [floats(2048), integers(0, 9, 2048)],
        has(lanes=8),
    ),
    "odd length": (*same(lambda x: x + 1), [floats(70001)], has(lanes=1)),
    "shifted": (*same(lambda x: x[:, 1:65] - x[:, :64]), [floats(30, 68)], has(lanes=4)),
    "padded": (
        lambda x: ops.pad(x, (4, 4, 1, 1)),
        lambda x: np.pad(x, ((1, 1), (4, 4))),
        [floats(30, 64)],
        has(lanes=4),
    ),
    "short rows": (*same(lambda x: x.sum(1)), [floats(700, 5)], has(team=8, side_by_side=True)),
    "long rows": (*same(lambda x: x.sum(1)), [floats(9, 1500)], has(team=lambda size: size > 32)),
    "columns": (
        *same(lambda x: x.sum(0)),
        [floats(900, 136)],
        has(side_by_side=False, lanes=4, scratch=bool),
    ),
    "few columns": (*same(lambda x: x.max(axis=0)), [floats(3000, 3)], has(side_by_side=False, scratch=bool)),
    "everything": (*same(lambda x: x.sum()), [floats(300_001)], has(team=256)),
    "channels": (*same(lambda x: x.sum((0, 2))), [floats(20, 6, 100, dtype=np.float64)], has(scratch=bool)),
    "integers": (
        *same(lambda x: x.min(axis=1)),
        [integers(-99, 99, 7, 333, dtype=np.int8)],
        has(side_by_side=True),
    ),
    "flags": (*same(lambda x: (x > 3).any(1)), [floats(3, 999)], has(scratch=bool)),
    "argmax": (*same(lambda x: x.argmax(1)), [floats(33, 500)], has(side_by_side=True)),
    "softmax": (ops.softmax, softmax, [floats(70, 520)], keeps("shared")),
    "layer norm": (normalised(-1), lambda x: standardised(x, -1), [floats(45, 768)], keeps("shared")),
    "batch norm": (normalised((0, 1)), lambda x: standardised(x, (0, 1)), [floats(32, 49, 24)], has(lanes=4)),
    "transpose": (*same(lambda x: x.T + 0), [floats(130, 77)], has(transposed=bool)),
    "three transposes": (
        *same(lambda x, y, z: x.swapaxes(0, 2) * y.swapaxes(0, 2) + z),
        [floats(40, 3, 50, dtype=np.float64), floats(40, 3, 50), floats(50, 3, 40)],
        has(transposed=lambda loads: len(loads) == 2),
    ),
    "elementary functions": (
        lambda x: ops.sin(x * 1e3) + ops.log(x * x) ** 2 % 3 + ops.exp(x) / 7,
        lambda x: np.sin(x * 1e3) + np.log(x * x) ** 2 % 3 + np.exp(x) / 7,
        [floats(600, dtype=np.float64)],
        has(team=1),
    ),
    "gather": (*same(lambda x, rows: x[rows]), [floats(50, 64), integers(-50, 50, 90)], has(lanes=4)),
    "sum into rows": (
        *SUM_ROWS,
        [floats(40, 128), integers(0, 40, 700), floats(700, 128)],
        has(copies=lambda count: count > 1),
    ),
    "histogram": (*SUM_ROWS, [floats(9), integers(0, 9, 5000), floats(5000)], has(team=256)),
    "last write wins": (
        *same(stored_at),
        [floats(20, 6), integers(0, 20, 900), floats(900, 6)],
        has(team=lambda size: size > 1),
    ),
    "scan of rows": (*same(lambda x: x.cumsum(1)), [floats(300, 70)], has(team=32)),
    "long scan": (*same(lambda x: x.cumsum(0)), [floats(1300)], has(team=256)),
    "scan of columns": (*same(lambda x: x.cumsum(0)), [floats(5, 3000)], has(team=1)),
}


def stages_of(compiled, monkeypatch, gpu):
    """Compile a function, and give the kernels that it needs with their stages."""
    kernels, function = [], gpu.function
    monkeypatch.setattr(gpu, "function", lambda kernel: (kernels.append(kernel), function(kernel))[1])
    result = compiled()
    return result, kernels, [stage for kernel in kernels for part, _ in kernel for stage in part.stages]


def check(result, reference, arrays):
    wanted = reference(*(array.astype(float) if array.dtype.kind in "fV" else array for array in arrays))
    scale = np.abs(np.asarray(wanted, float)).max()
    np.testing.assert_allclose(result.asnumpy().astype(float), wanted, rtol=1e-5, atol=2e-6 * scale)


@pytest.mark.parametrize("name", CASES)
def test_a_schedule_agrees_with_numpy_and_assembles(gpu, monkeypatch, request, name):
    function, reference, arrays, shows = CASES[name]
    compiled = ms.jit(function, fullgraph=True)
    result, kernels, stages = stages_of(lambda: compiled(*map(ms.Tensor, arrays)), monkeypatch, gpu)
    check(result, reference, arrays)
    check(function(*map(ms.Tensor, arrays)), reference, arrays)
    if request.config.getoption("--gpu") != "real":  # Another number of multiprocessors gives other tiles.
        assert shows(stages), [stage.schedule for stage in stages]
        assemble(kernels)


def one_tile(work, units, machine):
    return 10_000.0, units


def test_buffers_too_large_for_shared_memory_spill(gpu, monkeypatch):
    def by_rows(work, units, machine):
        return 10_000.0, (1, *units[1:])[: len(units)]

    def function(x):
        hidden = ops.tanh(ops.sin(x))
        return hidden[:, ::-1] / hidden.abs().sum(1, keepdim=True)

    def reference(x):
        hidden = np.tanh(np.sin(x))
        return hidden[:, ::-1] / np.abs(hidden).sum(1, keepdims=True)

    monkeypatch.setattr("mycena.passes.kernels.best_tiles", by_rows)
    x = floats(3, 20_000)
    result, kernels, stages = stages_of(lambda: ms.jit(function)(ms.Tensor(x)), monkeypatch, gpu)
    assert len(kernels) == 1 and len(stages) > 1 and not keeps("shared")(stages)
    check(result, reference, [x])


def test_a_long_sum_in_one_block_stays_accurate(gpu, monkeypatch):
    monkeypatch.setattr("mycena.passes.kernels.best_tiles", one_tile)
    x = ms.Tensor(np.full(1_000_003, 0.1, np.float32))
    result, _, stages = stages_of(lambda: ms.jit(lambda x: x.sum())(x), monkeypatch, gpu)
    assert has(is_long=True)(stages)
    assert result.item() == pytest.approx(1_000_003 * float(np.float32(0.1)), rel=3e-6)


def test_an_optimiser_updates_its_parameters_in_one_launch(emulator):
    arrays = [floats(64, 32 * (1 + at % 3), seed=at) for at in range(12)]
    weights = [ms.Parameter(array, f"w{at}") for at, array in enumerate(arrays)]
    gradients = tuple(ms.Tensor(array) for array in arrays)
    step = ms.jit(ms.nn.Momentum(weights, 0.5, 0.9), fullgraph=True)
    emulator.counts.clear()
    step(gradients)
    assert emulator.counts["launch"] == 1
    for weight, array in zip(weights, arrays):
        np.testing.assert_array_equal(weight.asnumpy(), array / 2)


def test_random_numbers_are_those_of_the_cpu(gpu):
    draws = []
    for target in ("CPU", "GPU"):
        ms.set_device(target)
        ms.set_seed(5)
        draws.append([ops.rand(3000), ms.jit(lambda: ops.randn(40, 50))()])
    for on_cpu, on_gpu in zip(*draws):
        assert (on_cpu.device, on_gpu.device) == ("CPU", "GPU:0")
        np.testing.assert_allclose(on_gpu.asnumpy(), on_cpu.asnumpy(), rtol=1e-6)


def test_the_emulator_notices_a_missing_barrier(monkeypatch):
    monkeypatch.setattr(EmulatedThreads, "barrier", lambda self: None)
    monkeypatch.setattr("mycena.runtime.cache.code_cache.enabled", False)
    monkeypatch.setattr("mycena.context.settings.enable_compile_cache", False)
    with selected(Gpu(type(emulated().driver)(), 0)):
        assert np.isnan(ms.Tensor(floats(5000)).sum().item())
