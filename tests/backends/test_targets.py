"""The same programs on this processor, on older ones that it can stand in for, and compiled for AArch64."""

import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from backends.kernels import KERNELS, graph
from ir.graphs import cpu
from runtime.isolation import own_process

import mycena as ms
from mycena.backends.cpu.driver import driver_module
from mycena.backends.cpu.routines import routines_module
from mycena.backends.cpu.target import Target, host_target
from mycena.passes.pipeline import plan_graph
from mycena.runtime.device import default_cpu
from mycena.runtime.engine import Engine
from mycena.runtime.program import Program


def assembly(target, *names):
    plans = [plan_graph(graph(name), target.machine) for name in names]
    routines = dict.fromkeys(
        call.routine for plan in plans for launch in plan.launches for call in launch.calls
    )
    module = routines_module({f"routine{number}": routine for number, routine in enumerate(routines)}, target)
    return Engine(target).assembly(module)


def require_instructions(limit):
    if limit and not host_target(limit).has(limit):
        pytest.skip(f"this processor cannot run {limit}")


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("limit", [None, "avx2", "sse2"])
def test_results_match_numpy(limit, name):
    require_instructions(limit)
    kernel = KERNELS[name]
    kernel.check(Program(graph(name), device=cpu(2, limit)).bind()(*kernel.arrays))


@pytest.mark.parametrize(
    ("limit", "used", "unused"), [("avx2", "%ymm", "%zmm"), ("sse2", "mulps", "%ymm|vfmadd")]
)
def test_a_limit_keeps_newer_instructions_out(limit, used, unused):
    require_instructions(limit)
    text = assembly(host_target(limit), "product", "maths")
    assert used in text
    assert not re.search(unused, text)


def test_an_unknown_limit_is_refused(monkeypatch):
    monkeypatch.setenv("MYCENA_MAX_ISA", "avx3")
    with pytest.raises(ValueError, match="MYCENA_MAX_ISA must be one of"):
        host_target()


@pytest.mark.cpu_only
@own_process  # LLVM ends the process on what it cannot compile.
def test_everything_compiles_for_aarch64(monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    default_cpu()  # Capture needs the real linker, which no foreign target has.
    monkeypatch.setattr(llvm, "create_lljit_compiler", lambda *arguments, **options: None)
    target = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
    text = assembly(target, *KERNELS)
    assert re.search(r"fmla\s+v\d+\.4s", text)
    called, defined = (set(re.findall(pattern, text, re.M)) for pattern in (r"\bbl\s+(\w+)", r"^(\w+):"))
    assert called - defined <= {"memcpy", "memset"}
    assert "python_entry:" in Engine(target).assembly(driver_module(target))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.uint8, np.bool_])
@pytest.mark.parametrize(("count", "length"), [(2, 33), (3, 70), (4, 17)])
def test_a_short_last_axis_is_woven_from_whole_vectors(dtype, count, length):
    array = np.random.default_rng(0).integers(0, 3, (2, count, length)).astype(dtype)
    woven = ms.jit(lambda x: x.permute(0, 2, 1).contiguous(), fullgraph=True)(ms.Tensor(array))
    np.testing.assert_array_equal(woven.asnumpy(), array.transpose(0, 2, 1))
