"""LLVM behind one small interface: IR text in, addresses of machine code out."""

from __future__ import annotations

import gc
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import llvmlite.binding as llvm

from mycena.backends.cpu.target import Target
from mycena.runtime.emitter import Emitter, target_machine

compile_lock = threading.RLock()
"""Held while compiling, and across a fork: a child that inherited LLVM's own lock would hang."""

os.register_at_fork(
    before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
)


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the lock, and put off garbage collection, which would walk each pass's objects over and over."""
    with compile_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


class Library:
    """Loaded machine code. Its addresses are valid only while this object is alive."""

    def __init__(self, tracker: llvm.ResourceTracker, names: Iterable[str]) -> None:
        self._tracker = tracker
        self.addresses: dict[str, int] = {name: tracker[name] for name in names}


class Engine:
    """Compiles for one target and links into this process, with ORC since it reports missing symbols."""

    def __init__(self, target: Target) -> None:
        self.target = target
        description = target.triple, target.processor, target.flags
        self._emitter = Emitter(*description)
        # JITLink maps an object in one piece. The older linker can put constants out of the code's reach.
        machine = target_machine(*description)
        self._linker = llvm.create_lljit_compiler(machine, use_jit_link=True, suppress_errors=True)
        self._numbers = itertools.count()

    def assembly(self, text: str) -> str:
        with compile_lock:
            return self._emitter.assembly(text)

    def object_code(self, text: str) -> bytes:
        with compile_lock:
            return self._emitter.object_code(text)

    def link(self, code: bytes, names: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
        """Load object code and find `names` in it. `imports` gives addresses for what it only declares."""
        names = list(names)
        with compile_lock:
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            for name in names:
                builder.export_symbol(name)
            return Library(builder.link(self._linker, f"library{next(self._numbers)}"), names)

    def load(self, text: str, names: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
        """Compile a module and link it."""
        return self.link(self.object_code(text), names, imports)
