"""Slices of the other suites, on the GPU. `pytest --gpu emulated` runs the whole of them there."""

import importlib
from pathlib import Path

import pytest
import test_hazards
from gpu.emulator import Emulator
from gpu.suite import assemble, selected
from ops import test_records
from programs import test_programs

from mycena.runtime.cuda.device import Gpu

pytestmark = pytest.mark.usefixtures("gpu")

# Those that start a process would choose its device afresh.
vars().update(
    (name, test)
    for name, test in vars(test_hazards).items()
    if name.startswith("test_") and not hasattr(test, "__wrapped__")
)


@test_records.each(test_records.RECORDS[::25])
def test_records_agree(record):
    test_records.test_values(record)
    if record in test_records.DIFFERENTIABLE:
        test_records.test_compiled_gradients(record)


@pytest.mark.parametrize("first", [0, 10])
def test_random_programs_agree(first):
    test_programs.test_compiled_and_eager_programs_agree_with_numpy(first)


class Idle(Emulator):
    """Collects the kernels that a large GPU would be given, and runs none."""

    target = "idle"

    def compile(self, kernel):
        return repr(kernel).encode()

    def load(self, code):
        pass

    def launch(self, *arguments):
        pass

    def multiply(self, *arguments):
        pass

    def convolution(self, *arguments):
        return self.launch, 0


def test_the_benchmarks_kernels_assemble(monkeypatch, request):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cases, layer = map(importlib.import_module, ("cases", "frameworks.mindspore_api"))
    names = (
        cases.CASES if request.config.getoption("--ptxas") else ("train-mlp", "train-cnn", "fused-softmax")
    )
    if request.config.getoption("--gpu") == "real":
        pytest.skip("the driver assembles every kernel that runs")
    with selected(Gpu(Idle(1 << 36, processors=132), 0)) as device:
        for name in names:
            if name not in cases.LARGE:
                cases.CASES[name](layer.Framework("mycena", compile=True))()
    assert len(assemble(device._functions)) >= 2 * len(names)
