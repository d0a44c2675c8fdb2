"""Process-wide settings, under MindSpore's names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mycena.common.errors import bad_call
from mycena.common.modes import Observed, refuse_in_capture

__all__ = ["GRAPH_MODE", "PYNATIVE_MODE", "get_context", "set_context", "set_device"]

GRAPH_MODE = 0
PYNATIVE_MODE = 1


@dataclass
class Settings(Observed):
    mode: int = PYNATIVE_MODE
    device_target: str = "CPU"
    device_id: int = 0
    deterministic: str = "ON"
    # Hints that cannot change a result. Fusion is always on, and eager calls always finish before returning.
    enable_graph_kernel: bool = True
    jit_config: dict[str, str] | None = None
    pynative_synchronize: bool = False
    max_call_depth: int = 1000
    max_device_memory: str = ""


settings = Settings()
_CHOICES = {"mode": (GRAPH_MODE, PYNATIVE_MODE), "device_target": ("CPU",), "deterministic": ("ON", "OFF")}


def _check_name(function: str, name: str) -> None:
    if name not in vars(settings):
        raise bad_call(
            ValueError, function, f"'{name}' is not a setting. They are: {', '.join(vars(settings))}."
        )


def set_context(**kwargs: Any) -> None:
    """Change settings. If any is wrong, none is changed.

    With `mode=GRAPH_MODE`, calling a cell compiles it, as `jit` does a function.
    """
    refuse_in_capture("set_context changes how everything after it runs.")
    for name, value in kwargs.items():
        _check_name("set_context", name)
        kind = dict if name == "jit_config" else type(getattr(Settings, name))
        if type(value) is not kind:
            raise bad_call(
                TypeError, "set_context", f"'{name}' must be of type {kind.__name__}, but got {value!r}."
            )
        if name in _CHOICES and value not in _CHOICES[name]:
            choices = " or ".join(map(repr, _CHOICES[name]))
            raise bad_call(ValueError, "set_context", f"'{name}' must be {choices}, but got {value!r}.")
    vars(settings).update(kwargs)


def get_context(attr_key: str) -> Any:
    """The present value of a setting."""
    _check_name("get_context", attr_key)
    return getattr(settings, attr_key)


def set_device(device_target: str, device_id: int | None = None) -> None:
    """Choose where to compute. The only device is "CPU"."""
    set_context(device_target=device_target, device_id=device_id or 0)
