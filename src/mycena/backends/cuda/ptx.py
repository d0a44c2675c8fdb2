"""From a kernel to PTX, which NVIDIA's driver compiles for whichever GPU is there."""

from __future__ import annotations

import functools

import llvmlite.binding as llvm

from mycena.backends.cuda.kernels import Kernel, kernel_module
from mycena.backends.cuda.threads import PtxThreads

_TRIPLE = "nvptx64-nvidia-cuda"
_ARCHITECTURES = (75, 80, 90)
MOST_WORDS = 4095
"""That a kernel can be given, from version 8.1 of PTX on."""


def architecture(capability: int) -> str:
    """What to write PTX for. A GPU runs that of any earlier one, and nothing later has anything we use."""
    return f"sm_{max(each for each in _ARCHITECTURES if each <= capability)}"


@functools.cache
def _machine(processor: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(processor, "+ptx81", opt=2)


def ptx_of(kernel: Kernel, processor: str) -> str:
    machine = _machine(processor)
    header = f'target triple = "{_TRIPLE}"\ntarget datalayout = "{machine.target_data}"\n'
    text = header + kernel_module(kernel, PtxThreads)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return str(machine.emit_assembly(module))
