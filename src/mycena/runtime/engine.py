"""LLVM behind one small interface: IR text in, addresses of machine code out."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterable, Mapping

import llvmlite.binding as llvm

from mycena.backends.cpu.target import Target

compile_lock = threading.RLock()
"""Held while compiling, and across a fork: a child that inherited LLVM's own lock would hang."""

os.register_at_fork(
    before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
)


class Library:
    """Loaded machine code. Its addresses are valid only while this object is alive."""

    def __init__(self, tracker: llvm.ResourceTracker, names: Iterable[str]) -> None:
        self._tracker = tracker
        self.addresses: dict[str, int] = {name: tracker[name] for name in names}


class Engine:
    """Compiles for one target and links into this process, with ORC since it reports missing symbols."""

    def __init__(self, target: Target) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.target = target
        self._machine = self._target_machine()
        self._linker = llvm.create_lljit_compiler(self._target_machine(), suppress_errors=True)
        self._numbers = itertools.count()

    def _target_machine(self) -> llvm.TargetMachine:
        return llvm.Target.from_triple(self.target.triple).create_target_machine(
            self.target.processor, self.target.flags, opt=2, reloc="pic", codemodel="small"
        )

    def _parse(self, text: str, context: llvm.ContextRef) -> llvm.ModuleRef:
        header = (
            f'target triple = "{self.target.triple}"\ntarget datalayout = "{self._machine.target_data}"\n'
        )
        module = llvm.parse_assembly(header + text, context)
        module.verify()  # The code generator ends the process on invalid input.
        return module

    def assembly(self, text: str) -> str:
        with compile_lock, llvm.create_context() as context, self._parse(text, context) as module:
            return str(self._machine.emit_assembly(module))

    def load(self, text: str, names: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
        """Compile a module and find `names` in it. `imports` gives addresses for what it only declares."""
        names = list(names)
        with compile_lock:
            # A context never frees its types and constants, so each module gets its own.
            with llvm.create_context() as context, self._parse(text, context) as module:
                code = self._machine.emit_object(module)
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            for name in names:
                builder.export_symbol(name)
            return Library(builder.link(self._linker, f"library{next(self._numbers)}"), names)
