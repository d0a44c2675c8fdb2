import errno
import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from ir.graphs import graph_of

from mycena import ops
from mycena.backends.cpu.target import host_target
from mycena.runtime import building, cache, workers
from mycena.runtime.cache import CodeCache, key_of
from mycena.runtime.device import Cpu
from mycena.runtime.program import Program

X = np.random.default_rng(0).standard_normal((9, 9), np.float32)
GRAPH = graph_of(lambda x: ops.tanh(x @ x).sum(0), X)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MS_COMPILER_CACHE_PATH", str(tmp_path))
    return tmp_path / "mycena-cache"


def key(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


def entries(folder):
    return sorted(folder.glob("*/*"))


def compiled_afresh(threads=1):
    """How many routines a new device compiles for a program, whose result must be right."""
    device = Cpu(host_target(), threads)
    program = Program(GRAPH, device=device)
    np.testing.assert_allclose(program.bind()(X)[0], np.tanh(X @ X).sum(0), atol=1e-5)
    return device.compiled


def test_a_warm_start_writes_no_ir(monkeypatch, folder):
    assert compiled_afresh() > 0
    monkeypatch.delattr(building, "routines_module")
    monkeypatch.delattr(building, "driver_module")
    assert compiled_afresh() == 0
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*")))


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-9] + bytes([old[-9] ^ 1]) + old[-8:]]
)
def test_damaged_code_is_compiled_again_and_replaced(folder, damage):
    count = compiled_afresh()
    for path in entries(folder):
        if path.stat().st_size > 100:
            path.write_bytes(damage(path.read_bytes()))
    assert (compiled_afresh(), compiled_afresh()) == (count, 0)


def test_an_entry_under_another_name_is_a_miss(folder):
    store = CodeCache()
    store.write("a" * 64, b"code")
    entries(folder)[0].rename(entries(folder)[0].with_name("a" * 63 + "b"))
    assert store.read("a" * 63 + "b") is None


def test_keys_depend_on_the_processor_and_the_compiler(monkeypatch):
    host = host_target()
    keys = {key_of(each, "") for each in (host, replace(host, flags=""), replace(host, second_cache=1))}
    monkeypatch.setattr(cache, "_compiler_digest", lambda: b"another")
    assert len(keys | {key_of(host, "")}) == 4


@pytest.mark.parametrize("fault", ["writable", "foreign"])
def test_a_folder_that_is_not_private_is_not_used(monkeypatch, folder, fault):
    store = CodeCache()
    store.write(key(0), b"code")
    assert store.read(key(0)) == b"code"
    if fault == "writable":
        folder.chmod(0o770)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="others can write"):
        assert store.read(key(0)) is None
    store.write(key(1), b"code")
    assert len(entries(folder)) == 1


@pytest.mark.parametrize(("call", "number"), [("mkdir", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_read_only_or_full_folder_only_costs_time(monkeypatch, folder, call, number):
    def fail(*arguments, **keywords):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, call, fail)
    assert compiled_afresh() == compiled_afresh() > 0
    assert not entries(folder)


def test_the_size_is_bounded_and_the_newest_stay(folder):
    store = CodeCache(most_bytes=1 << 20)
    for number in range(600):
        store.write(key(number), bytes(4000))
    assert sum(path.stat().st_size for path in entries(folder)) <= 1 << 20
    assert (store.read(key(0)), store.read(key(599))) == (None, bytes(4000))


def test_a_reader_never_sees_part_of_an_entry():
    def rewrite(filler):
        store = CodeCache()
        for _ in range(30):
            store.write(key(0), bytes([filler]) * 200_000)
            assert len(set(store.read(key(0)))) == 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(rewrite, range(4)))


@pytest.fixture
def started(monkeypatch):
    """The processes that are started, with even a small program shared among them."""
    processes, start = [], subprocess.Popen

    def record(*arguments, **keywords):
        processes.append(start(*arguments, **keywords))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record)
    monkeypatch.setattr(building, "_ROUTINES_PER_PROCESS", 1)
    monkeypatch.setattr(building, "_SHARED_BATCH", 1)
    return processes


def test_workers_build_and_are_gone_afterwards(monkeypatch, started):
    monkeypatch.setattr(workers, "_finished", lambda engine, text, future: future.result(60))
    assert compiled_afresh(threads=2) > 1
    assert len(started) == 1 and started[0].returncode is not None


@pytest.mark.parametrize("script", ["raise SystemExit", "print('noise')", "input()", None])
def test_this_process_does_what_a_worker_cannot(monkeypatch, tmp_path, started, script):
    if script is None:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    else:
        (tmp_path / "worker.py").write_text(script)
        monkeypatch.setattr(workers.emitter, "__file__", str(tmp_path / "worker.py"))
    monkeypatch.setattr(workers, "_PATIENCE", 0.2)
    assert compiled_afresh(threads=2) > 1
    assert [process.returncode is not None for process in started] == ([True] if script else [])
