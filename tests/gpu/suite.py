"""Puts tests on a GPU: a few by the `gpu` fixture, or all of them by `pytest --gpu`."""

import functools
import importlib.metadata
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import mycena as ms
from mycena.runtime import placement

ARCHITECTURES = ("sm_80", "sm_90")
_INEXACT = re.compile(r"\.approx|\.ftz|div\.full|\b(add|sub|mul)\.f(32|64)")
"""Without a rounding mode, `ptxas` would be free to fuse a product and a sum."""


@functools.cache
def emulated(index=0, **options):
    """Imported here so that tests which need no GPU do not load its back end."""
    emulator = importlib.import_module("gpu.emulator")
    return importlib.import_module("mycena.runtime.cuda.device").Gpu(emulator.Emulator(**options), index)


@contextmanager
def selected(device):
    """Make `device` the GPU of its index, and select it."""
    opened, earlier = dict(placement.opened), ms.get_current_device()
    placement.opened[device.index] = device
    ms.set_device("GPU", device.index)
    try:
        yield device
        ms.runtime.synchronize()
    finally:
        placement.opened.clear()
        placement.opened.update(opened)
        ms.set_device(*earlier)


def assemble(kernels, architectures=ARCHITECTURES):
    """Check the kernels' PTX, and have NVIDIA's assembler accept it. Gives what that reports."""
    ptx, reports = importlib.import_module("mycena.backends.cuda.ptx"), []
    ptxas = next(
        file for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas"
    ).locate()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        for kernel in dict.fromkeys(kernels):
            for architecture in architectures:
                text = ptx.ptx_of(kernel, architecture)
                assert not _INEXACT.search(text), _INEXACT.search(text)
                assert ".local" not in text and ".extern .func" not in text
                source.write_text(text)
                command = ptxas, "-v", f"-arch={architecture}", source, "-o", source.with_suffix(".cubin")
                done = subprocess.run(command, capture_output=True, text=True)
                assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
                reports.append(done.stderr)
    return reports


class WholeSuite:
    def __init__(self, choice, assembles):
        if choice == "emulated":
            placement.opened[0] = emulated()
        # For the tests that run in a process of their own.
        os.environ["PYTEST_ADDOPTS"] = f"--gpu={choice}"
        self.assembles, self.assembled = assembles and choice == "emulated", 0
        ms.set_device("GPU")
        # The tests' tolerances are for float32.
        ms.set_context(gpu_config={"conv_allow_tf32": False})

    @pytest.fixture(autouse=True)
    def _on_the_gpu(self, request):
        if request.node.get_closest_marker("cpu_only"):
            pytest.skip("concerns the CPU itself")
        ms.set_device("GPU")
        yield
        ms.runtime.synchronize()
        if self.assembles:
            kernels = emulated().driver.kernels
            start, self.assembled = self.assembled, len(kernels)
            assemble(kernels[start:])

    def pytest_terminal_summary(self, terminalreporter):
        if self.assembled:
            terminalreporter.write_line(
                f"{self.assembled} kernels assembled for {' and '.join(ARCHITECTURES)}"
            )
