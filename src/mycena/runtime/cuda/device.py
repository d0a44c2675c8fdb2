"""A GPU as a device."""

from mycena.runtime.placement import ON_THE_CPU, Accelerator, DeviceError


def open_gpu(index: int) -> Accelerator:
    raise DeviceError(f"Mycena has no back end for GPU {index}. {ON_THE_CPU}")
