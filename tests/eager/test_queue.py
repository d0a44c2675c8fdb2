"""The queue of eager operators changes when they run, and nothing else."""

import os
import subprocess
import sys
import threading
import weakref
from unittest import mock

import numpy as np
import pytest
from queueing import WAYS, running

import mycena as ms
from mycena import nn, ops
from mycena.common import queue as queueing
from mycena.common import sequences
from mycena.common.dispatch import composite
from mycena.common.eager import Entry
from mycena.common.queue import queue
from mycena.common.sequences import memory
from mycena.runtime.device import default_cpu
from mycena.runtime.program import Executable

SIZE = 1 << 16


@pytest.fixture(params=WAYS)
def way(request):
    with running(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _no_history():
    ms.runtime.synchronize()
    memory.__init__()


def large(value=1.0):
    return ms.Tensor(np.full(SIZE, value, np.float32))


def first(tensor):
    return tensor.asnumpy().flat[0]


def test_large_operators_wait_until_a_value_is_needed():
    result = ops.exp(large(0) * 2) + 1
    assert queue.log and result.shape == (SIZE,) and result.is_contiguous() and queue.log
    assert first(result) == 2 and not queue.log


@pytest.mark.parametrize(
    "switch", [ms.runtime.launch_blocking, lambda: ms.set_context(pynative_synchronize=True)]
)
def test_the_queue_can_be_turned_off(switch):
    try:
        switch()
        result = large() * 2
        assert not queue.log and first(result) == 2
    finally:
        ms.set_context(pynative_synchronize=False)


@pytest.mark.parametrize("size", [SIZE, 2 << 20], ids=["copied", "too large to copy"])
@pytest.mark.parametrize("lend", ["asnumpy", "view of asnumpy", "from_numpy", "dlpack"])
@pytest.mark.cpu_only
def test_writing_through_numpy_does_not_reach_an_earlier_operator(way, lend, size):
    array = np.ones(size, np.float32)
    x = ms.from_numpy(array) if lend == "from_numpy" else ms.Tensor(array)
    if lend != "from_numpy":
        array = {"asnumpy": x.asnumpy, "view of asnumpy": lambda: x.asnumpy()[:][:]}.get(
            lend, lambda: np.from_dlpack(x)
        )()
    before = x * 2
    array[...] = 5
    after = x * 2
    x.copy_(after + 1)
    assert array[0] == 11 and (first(before), first(after)) == (2, 10)


def test_a_loan_ends_with_the_last_array():
    x = large()
    x.asnumpy()[::2].sum()
    result = x * 2
    assert any(data is x._data for data in queue.log) and first(result) == 2


def test_writes_keep_their_place_among_reads(way):
    x = large()
    view, results = x[1:], []
    for _ in range(4):
        results += x * 1, view * 1
        x.copy_(x * 2)
        results.append(x * 1)
    assert list(map(first, results)) == [1, 1, 2, 2, 2, 4, 4, 4, 8, 8, 8, 16]


def test_a_view_of_a_waiting_result_shares_its_memory(way):
    for _ in range(2):
        base = large() + 1
        view = base.reshape(-1, 4).T[1:]
        doubled = view * 2
        assert not view.is_contiguous()
        view.fill_(7)
        assert base.asnumpy()[:3].tolist() == [2, 7, 7] and first(doubled) == 4


def test_swapping_two_tensors(way):
    x, y = large(1), large(2)
    old = x * 1
    x.copy_(y), y.copy_(old)
    assert (first(x), first(y)) == (2, 1)


def test_a_compiled_function_sees_waiting_writes(way):
    weight = ms.Parameter(large())
    read = ms.jit(lambda: weight + 0)
    for expected in (2, 4):
        weight.set_data(weight * 2)
        assert first(read()) == expected


def test_a_gradient_keeps_a_value_that_is_overwritten_later(way):
    def function(x):
        hidden = x * 2
        square = hidden * hidden
        ms.Parameter(large()).set_data(square)
        hidden.fill_(0)
        return square.sum()

    assert first(ms.grad(function)(large(3))) == 24


@pytest.mark.parametrize("indices_wait", [False, True])
def test_an_index_out_of_range_raises_at_the_call(way, indices_wait):
    table, unaffected = large().reshape(-1, 2) * 3, large() + 1
    indices = ms.Tensor(np.full(SIZE, SIZE, np.int32))
    with pytest.raises(IndexError, match=r"(?s)out of range.*ops.gather\(table"):
        ops.gather(table, indices + 0 if indices_wait else indices, 0)
    assert (first(table), first(unaffected)) == (3, 2)


def test_a_failure_spoils_only_what_depends_on_it():
    fine, failing = large() + 1, ops.sqrt(large())
    dependent, run = failing + 1, Entry.run

    def without_memory(entry, *arrays):
        if entry.operator.name == "sqrt":
            raise MemoryError("none left")
        return run(entry, *arrays)

    with mock.patch.object(Entry, "run", without_memory), pytest.raises(MemoryError):
        ms.runtime.synchronize()
    assert first(fine) == 2
    for read in (failing.asnumpy, dependent.asnumpy, lambda: dependent + 1):
        with pytest.raises(MemoryError, match="none left"):
            read()


@pytest.mark.parametrize(
    ("way", "owner", "name"), [("queued", Entry, "run"), ("fused", Executable, "call_and_note")]
)
def test_after_ctrl_c_each_write_happens_once(way, owner, name):
    original = getattr(owner, name)

    def interrupted(*arguments):
        original(*arguments)
        raise KeyboardInterrupt

    with running(way):
        x = large()
        x.copy_(x * 2 + 1)
        result = x + 1
        with mock.patch.object(owner, name, interrupted), pytest.raises(KeyboardInterrupt):
            ms.runtime.synchronize()
        assert (first(x * 1), first(result)) == (3, 4)


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start(), thread.join()
    return results[0]


def test_another_thread_waits_only_for_what_it_touches():
    x, unrelated = large(), large(5)
    result = x * 2
    x.copy_(result + 1)
    assert in_thread(lambda: first(unrelated * 2)) == 10 and queue.log
    assert in_thread(lambda: first(x + 1)) == 4 and not queue.log
    result = x * 2
    in_thread(lambda: x.fill_(0))
    assert first(result) == 6


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.cpu_only
def test_a_fork_inherits_what_waits():
    x = large()
    x.copy_(x + 1)
    if not (child := os.fork()):
        os._exit(int(first(x * 3)))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6 and first(x) == 2


def train(steps):
    ms.set_seed(0)
    layers = nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout(p=0.2), nn.Dropout(p=0.1)
    network = nn.SequentialCell(*layers, nn.Flatten(), nn.Dense(16 * 12 * 12, 5)).set_train()
    optimizer = nn.Momentum(network.trainable_params(), 1e-3, 0.9)
    differentiate = ms.value_and_grad(
        lambda x, y: ops.cross_entropy(network(x), y), None, optimizer.parameters
    )
    generator = np.random.default_rng(0)
    for _ in range(steps):
        images = ms.Tensor(generator.standard_normal((32, 4, 12, 12), np.float32))
        optimizer(differentiate(images, ms.Tensor(generator.integers(0, 5, 32)))[1])
    return np.concatenate([parameter.asnumpy().ravel() for parameter in network.get_parameters()])


@pytest.mark.cpu_only  # On a GPU, an operator that checks indices ends a sequence.
def test_a_training_step_becomes_one_program_that_stores_no_temporary():
    with running("blocking"):
        expected = train(8)
    with mock.patch.object(sequences, "_OPTIMISM", 1e6):
        np.testing.assert_allclose(train(8), expected, rtol=1e-4, atol=1e-6)
    schedules = [each for pattern in memory.patterns.values() for each in pattern.schedules.values()]
    (fused,) = [schedule for schedule in schedules if schedule.fused]
    assert fused.runs >= 5 and not fused.fused.outputs and len(fused.steps) > 20


def test_a_rerun_gives_the_same_bits_from_a_cold_cache_and_a_warm_one(tmp_path):
    script = "from eager.test_queue import *; print(train(120).tobytes().hex(), memory.fusions)"
    settings = os.environ | {"MS_COMPILER_CACHE_PATH": str(tmp_path)}
    tests = os.path.dirname(os.path.dirname(__file__))
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", script], cwd=tests, env=settings) for _ in "12"
    )
    assert cold == warm and int(cold.split()[1]) == 1


def test_new_shapes_and_numbers_compile_nothing():
    def work(length):
        return first(ops.tanh(ms.Tensor(np.ones((length, 256), np.float32)) * (1 / length)).sum(1) + 1)

    work(300)
    compiled = default_cpu().compiled
    for length in range(301, 400):
        assert work(length) == pytest.approx(256 * np.tanh(1 / length) + 1, rel=1e-5)
    assert default_cpu().compiled == compiled and not memory.fusions


def test_a_float_is_not_taken_for_an_extent():
    above = composite(lambda x, *, limit: x > limit)
    assert [above(ms.Tensor([2.2, 2.7]), limit=limit).tolist() for limit in (2.5, 2.0)] == [[0, 1], [1, 1]]


def test_compiling_that_does_not_pay_stops():
    with mock.patch.multiple(sequences, _OPTIMISM=1e6, _MOST_DEBT=1e8):
        for length in range(SIZE, SIZE + 20):
            for _ in range(3):
                first(ops.ones(length) * 2 + 1)
    assert 1 <= memory.fusions <= 3


def test_remembered_sequences_are_bounded():
    with mock.patch.object(sequences, "_MOST_STEPS", 500):
        for length in range(SIZE, SIZE + 100):
            first(ops.ones(length) + 1)
    assert len(memory.patterns) < 30


def test_the_queue_does_not_hoard_inputs():
    total, alive = ops.zeros(1 << 20), []
    for _ in range(60):
        term = ms.Tensor(np.ones(1 << 20, np.float32))
        alive.append(weakref.ref(term._data.array))
        total = total + term
        assert sum(each() is not None for each in alive) * term.nbytes < 96 << 20
    assert first(total) == 60


def test_an_endless_loop_is_cut_into_equal_parts():
    x = large()
    with mock.patch.object(queueing, "LONG", 50):
        for _ in range(200):
            x = ops.tanh(x * 0.5 + 1)
            assert len(queue.log) < 200
    assert len(memory.patterns) == 1
