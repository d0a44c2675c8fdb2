"""NVIDIA GPUs: how many can be used, and how precisely they multiply float32."""

from mycena.context import get_context, set_context
from mycena.runtime import placement


def device_count() -> int:
    """Zero without the `cuda` extra or a driver, and under `mycena run --device cpu`."""
    return 0 if placement.forced_target() == "CPU" else placement.gpu_count()


def is_available() -> bool:
    return device_count() > 0


def matmul_allow_tf32(value: bool) -> None:
    """Whether matrix products may round float32 operands to 11 bits, for tensor cores. By default not."""
    set_context(gpu_config=get_context("gpu_config") | {"matmul_allow_tf32": value})


def conv_allow_tf32(value: bool) -> None:
    """The same for convolutions, which by default may."""
    set_context(gpu_config=get_context("gpu_config") | {"conv_allow_tf32": value})
