"""`mycena doctor` and `mycena run --device`, with every GPU hidden."""

import sys

import pytest

MYCENA = sys.executable, "-m", "mycena"
HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}
SCRIPT = """
import sys, mindspore as ms
ms.set_context(device_target="Ascend")
ms.set_device("GPU", 1)
print(ms.get_context("device_target"), ms.Tensor([1.0]).move_to("GPU").device, sys.argv[1:])
"""


def test_doctor_passes_without_a_gpu(launch):
    status, output, _ = launch(*MYCENA, "doctor", **HIDDEN)
    found = {topic: text.strip() for topic, _, text in (line.partition(":") for line in output.splitlines())}
    assert status == 0 and found["CPU check"] == "passed" and found["GPU"].startswith("not available")
    assert {"CPU", "Threads", "Code cache", "Missing extras"} <= found.keys()


def test_doctor_fails_when_the_cpu_does(launch):
    status, output, _ = launch(*MYCENA, "doctor", MYCENA_NUM_THREADS="many", **HIDDEN)
    assert status == 1 and "MYCENA_NUM_THREADS must be" in output


@pytest.mark.parametrize("option", [("--device", "cpu"), ("--device=CPU",)])
def test_the_device_option_overrides_the_script(launch, option):
    status, output, _ = launch(*MYCENA, "run", *option, "-c", SCRIPT, "--device", "x")
    assert (status, output) == (0, "CPU CPU ['--device', 'x']\n")


def test_a_missing_or_unknown_device_is_refused(launch):
    status, _, error = launch(*MYCENA, "run", "--device", "gpu", "-c", "import mindspore", **HIDDEN)
    assert status == 1 and "NVIDIA" in error and "--device cpu" in error
    status, _, error = launch(*MYCENA, "run", "--device", "tpu", "-c", "pass")
    assert status == 2 and "invalid choice" in error
