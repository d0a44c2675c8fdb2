import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from dataset.pipelines import column, drained, encoded, filled, numbers, picture, rows

import mycena as ms
import mycena.dataset as ds
from mycena.dataset import vision
from mycena.dataset.pipeline import execution, watchdog


@pytest.fixture
def eager_threads(monkeypatch):
    """Every block counts as slow, and the machine as large."""
    monkeypatch.setattr(execution, "_SLOW_ROW", 0)
    monkeypatch.setattr(execution, "_SLOW_BLOCK", 0)
    monkeypatch.setattr(ds.config, "cores", lambda: 4)


def noisy(image):
    return image + np.uint8(random.randrange(9)) + np.random.randint(9, size=3, dtype=np.uint8)


def test_one_seed_gives_one_stream_however_it_is_run(tmp_path, eager_threads):
    filled(tmp_path, {f"{number % 2}/{number}.jpg": encoded(picture(number)) for number in range(14)})

    def run(workers, processes=False):
        ds.config.set_seed(5)
        steps = [
            vision.Decode(),
            vision.RandomResizedCrop(8),
            noisy,
            vision.RandomHorizontalFlip(),
            vision.ToTensor(),
        ]
        data = ds.ImageFolderDataset(tmp_path, num_parallel_workers=workers)
        data = data.map(steps, num_parallel_workers=workers, python_multiprocessing=processes)
        iterator = data.batch(2).create_tuple_iterator(output_numpy=True)
        return drained(iterator), drained(iterator)

    alone = run(1)
    assert alone == run(3) == run(2, True) == run(3, True)
    assert alone[0] != alone[1]


def test_rows_epochs_and_ranks_share_no_numbers(monkeypatch):
    def draws(**options):
        ds.config.set_seed(1)
        data = numbers(8, **options).map(lambda n: [random.random(), np.random.rand()])
        return np.ravel(column(data.repeat(2)))

    found = [draws(num_shards=2, shard_id=0), draws(num_shards=2, shard_id=1)]
    monkeypatch.setenv("RANK_ID", "1")
    found = np.concatenate([*found, draws()])
    assert len(set(found)) == len(found) == 64


@pytest.mark.parametrize("workers", [1, 3])
def test_a_function_that_starts_to_draw_late_is_still_seeded(workers, eager_threads):
    def run(batch_size):
        def late(n):
            n += 1
            return n + (np.random.rand() if n > 40 else 0.0)

        ds.config.set_seed(2)
        return np.ravel(column(numbers(48).map(late, num_parallel_workers=workers).batch(batch_size)))

    assert run(4).tolist() == run(48).tolist()


def test_the_programs_own_generators_are_left_alone():
    def noise():
        yield from (random.random() + np.random.rand() for _ in range(5))

    ds.config.set_seed(0)
    wanted = random.random(), np.random.rand()
    ds.config.set_seed(0)
    rows(ds.GeneratorDataset(noise, "x").map(lambda x: x + random.random() + np.random.rand()))
    assert (random.random(), np.random.rand()) == wanted


def test_no_row_is_lost_when_threads_come_and_go(monkeypatch):
    verdicts = random.Random(0)
    monkeypatch.setattr(execution._Segment, "wants_workers", lambda self: verdicts.random() < 0.7)
    assert column(numbers(500).batch(1)) == [[n] for n in range(500)]


def test_prefetching_is_bounded(eager_threads):
    pulled = itertools.count()
    ds.config.set_prefetch_size(3)
    data = ds.GeneratorDataset(lambda: pulled, "n").map(ds.transforms.TypeCast(float), num_parallel_workers=2)
    with data.create_tuple_iterator() as iterator:
        assert [next(iterator)[0].item() for _ in range(50)] == list(range(50))
    assert 50 < next(pulled) <= 50 + (2 + 3) * 16


def in_processes(function, count=40):
    return numbers(count).map(function, num_parallel_workers=2, python_multiprocessing=True)


def test_large_arrays_cross_from_processes():
    found = [row[0] for row in in_processes(lambda n: np.full((300, 300), n), 9).create_tuple_iterator()]
    assert [(each.min().item(), each.max().item()) for each in found] == [(n, n) for n in range(9)]
    assert not multiprocessing.active_children()


def test_processes_do_not_repeat_each_others_random_operators():
    ms.ops.rand(())
    assert len(set(column(in_processes(lambda n: ms.ops.rand(()), 16)))) == 16


def faulty(n):
    return 1 // (int(n) - 20)


def test_an_exception_arrives_in_its_turn_with_its_traceback():
    iterator = iter(in_processes(faulty).batch(1))
    assert len(list(itertools.islice(iterator, 20))) == 20
    with pytest.raises(RuntimeError, match=r"(?s)map\(faulty\).*ZeroDivisionError.*1 // \(int\(n\) - 20\)"):
        next(iterator)
    assert not multiprocessing.active_children()
    with pytest.raises(RuntimeError) as caught:
        rows(numbers(40).map(faulty))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_killed_worker_raises():
    with pytest.raises(RuntimeError, match="killed by signal 9"):
        rows(in_processes(lambda n: os.kill(os.getpid(), signal.SIGKILL) if n == 20 else n))


STUCK = """
import os, time, mycena.dataset as ds
def stuck(n):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(3600)
list(ds.NumpySlicesDataset(list(range(99))).map(stuck, num_parallel_workers=2, python_multiprocessing=True))
"""


def test_ctrl_c_ends_workers_that_are_stuck():
    def hear_interrupts():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STUCK], preexec_fn=hear_interrupts, **pipes) as program:
        workers = [int(program.stdout.readline()) for _ in range(2)]
        program.send_signal(signal.SIGINT)
        assert program.communicate(timeout=120)[1].count("KeyboardInterrupt") == 1
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


def test_a_late_batch_names_the_slow_stage(monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "PATIENCE", 0.02)
    monkeypatch.setattr(watchdog, "_watchdog", watchdog._Watchdog())

    def dawdling(n):
        while "dawdling" not in caplog.text and len(caplog.messages) < 3:
            time.sleep(0.01)
        return n

    rows(numbers(1).map(dawdling))
    assert "first batch" in caplog.messages[0]
    assert "The slow stage is map(dawdling)" in caplog.text


def test_quick_pipelines_start_no_threads(monkeypatch):
    monkeypatch.setattr(execution, "_SLOW_ROW", 60)
    before = set(threading.enumerate())
    for _ in numbers(100).batch(5):
        assert not [each for each in set(threading.enumerate()) - before if each.name == "mycena-data"]
