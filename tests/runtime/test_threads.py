import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ir.graphs import cpu, graph_of
from runtime.isolation import own_process

import mycena as ms
from mycena import ops
from mycena.backends.cpu.pool import Pool
from mycena.runtime.device import available_threads
from mycena.runtime.program import Program


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def convolution_loss(x, kernel):
    y = ops.conv2d(x, kernel, pad_mode="same")
    return ops.max_pool2d(ops.tanh(y - y.mean((0, 2, 3), True)), 2).square().sum()


ROWS = np.random.default_rng(0).integers(0, 50, 3000)
CASES = {
    "reductions": (lambda x: (x.sum(), x.sum(0), x.exp().mean(1), x.max()), normal(1531, 517)),
    "deep product": (lambda a, b: a.T @ b, normal(9001, 24), normal(9001, 40)),
    "attention": (lambda x: ops.softmax(x @ x.transpose(0, 2, 1) / 8, -1) @ x, normal(7, 97, 40)),
    "convolution": (ms.grad(convolution_loss, (0, 1)), normal(9, 8, 20, 20), normal(24, 8, 3, 3) / 8),
    "scatter": (
        ms.grad(lambda table, rows, x: (table[rows] * x).sum()),
        normal(50, 200),
        ROWS,
        normal(3000, 200),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_results_have_the_same_bits_on_any_number_of_threads(name):
    function, *arrays = CASES[name]
    graph, results = graph_of(function, *arrays), set()
    for threads in (1, 2, 5):
        program = Program(graph, device=cpu(threads))
        assert any(np.prod(launch.counts) > 1 for launch in program.plan.launches)
        executable = program.bind()
        results.update(b"".join(result.tobytes() for result in executable(*arrays)) for _ in range(5))
        assert bool(program.device._pool[Pool.STARTED]) == (threads > 1)
    assert len(results) == 1


def at_once(work, count=4):
    barrier = threading.Barrier(count)

    def start(number):
        barrier.wait(30)
        return work(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(start, range(count)))


@own_process
def test_python_threads_may_share_an_executable():
    function, x = CASES["attention"]
    executable = Program(graph_of(function, x), device=cpu(5)).bind()
    inputs = [normal(*x.shape, seed=seed) for seed in range(4)]
    alone = [{executable(x)[0].tobytes()} for x in inputs]
    assert at_once(lambda number: {executable(inputs[number])[0].tobytes() for _ in range(50)}) == alone


def test_python_threads_may_compile_and_differentiate_at_once(mode):
    gradient = mode(ms.grad(lambda x: ops.sin(x @ x.T).sum()))

    def work(number):
        x = normal(40 + number // 2, 90, seed=number) / 9
        for _ in range(5):
            np.testing.assert_allclose(gradient(ms.Tensor(x)).asnumpy(), 2 * np.cos(x @ x.T) @ x, atol=1e-4)

    at_once(work)


def test_one_threads_index_error_is_not_anothers():
    table = normal(50, 200)
    executable = Program(graph_of(lambda table, rows: table[rows], table, ROWS), device=cpu(5)).bind()

    def work(number):
        for _ in range(20):
            if number % 2:
                with pytest.raises(IndexError, match=f"index {100 + number} "):
                    executable(table, np.append(ROWS[1:], 100 + number))
            else:
                np.testing.assert_array_equal(executable(table, ROWS)[0], table[ROWS])

    at_once(work)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@own_process
def test_a_child_forked_in_the_middle_of_a_call_can_run_and_compile():
    function, x = CASES["attention"]
    executable = Program(graph_of(function, x), device=cpu(5)).bind()
    (wanted,), stop = executable(x), threading.Event()
    inherited = executable(x)[0]
    # This also imports `np.testing` now: a child forked during another thread's import would hang.
    np.testing.assert_array_equal(inherited, wanted)

    def keep_busy():
        while not stop.is_set():
            np.testing.assert_array_equal(executable(x)[0], wanted)

    def in_child():
        np.testing.assert_array_equal(executable(x)[0], wanted)
        np.testing.assert_allclose(ops.cos(ms.Tensor(x)).asnumpy(), np.cos(x), atol=1e-6)
        inherited.fill(0)

    with ThreadPoolExecutor(1) as threads:
        busy = threads.submit(keep_busy)
        try:
            for _ in range(4):
                child = multiprocessing.get_context("fork").Process(target=in_child)
                child.start()
                child.join(30)
                status = child.exitcode
                child.kill()
                assert status == 0
        finally:
            stop.set()
        busy.result()
    np.testing.assert_array_equal(inherited, wanted)


def test_the_thread_count_can_be_set(monkeypatch):
    monkeypatch.setenv("MYCENA_NUM_THREADS", "7")
    assert available_threads() == 7
    for setting in ("0", "-1", "two", "1.5", "100000"):
        monkeypatch.setenv("MYCENA_NUM_THREADS", setting)
        with pytest.raises(ValueError, match="MYCENA_NUM_THREADS"):
            available_threads()
