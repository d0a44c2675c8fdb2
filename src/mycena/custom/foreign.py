"""Functions that compiled code calls but cannot look into: Python's on NumPy arrays, and native ones."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mycena.common import modes
from mycena.common.errors import bad_call
from mycena.ir.graph import TensorType


@dataclass(frozen=True)
class PythonCall:
    """Equal calls share their compiled code."""

    function: Callable[..., Any]
    are_numbers: tuple[bool, ...]
    results: tuple[TensorType, ...]

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        with modes.tracing(None):
            given = self.function(*(x.item() if number else x for x, number in zip(arrays, self.are_numbers)))
        results = [np.asarray(x) for x in (given if isinstance(given, tuple) else (given,))]
        shapes, declared = [x.shape for x in results], [like.shape for like in self.results]
        if shapes != declared:
            message = f"'out_shape' declares results of shapes {declared}, but the function gave {shapes}."
            raise bad_call(ValueError, "Custom", message)
        for result, like in zip(results, self.results):
            if not np.can_cast(result.dtype, like.dtype.numpy, "same_kind"):
                message = f"'out_dtype' declares {like.dtype}, but the function gave {result.dtype}."
                raise bad_call(TypeError, "Custom", message)
        return results


class NativeFunction:
    """A function in a shared library, named as "path:symbol", that has MindSpore's signature:

    int f(int count, void **data, int *ranks, int64_t **shapes, const char **dtypes,
          void *stream, void *extra)
    """

    def __init__(self, location: str) -> None:
        path, _, self.name = location.rpartition(":")
        if not path or not self.name:
            raise bad_call(ValueError, "Custom", f"'func' must be like 'file.so:Name', but got {location!r}.")
        try:
            library = ctypes.CDLL(os.path.abspath(path))
            self._function = library[self.name]
        except (OSError, AttributeError) as error:
            raise bad_call(ValueError, "Custom", f"{location!r} cannot be loaded: {error}") from None
        if hasattr(library, f"{self.name}Init"):
            message = f"'{self.name}Init' needs MindSpore's C++ class AotExtra. Pass settings as tensors."
            raise bad_call(ValueError, "Custom", message)
        self._function.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 6]

    def fill(self, arrays: list[np.ndarray]) -> None:
        count, shapes = len(arrays), [np.array(x.shape, np.int64) for x in arrays]
        status = self._function(
            count,
            (ctypes.c_void_p * count)(*(x.ctypes.data for x in arrays)),
            (ctypes.c_int * count)(*(x.ndim for x in arrays)),
            (ctypes.c_void_p * count)(*(shape.ctypes.data for shape in shapes)),
            (ctypes.c_char_p * count)(*(x.dtype.name.encode() for x in arrays)),
            None,
            None,
        )
        if status:
            raise bad_call(RuntimeError, "Custom", f"'{self.name}' failed with status {status}.")


@dataclass(frozen=True)
class NativeCall:
    function: NativeFunction
    results: tuple[TensorType, ...]

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        results = [np.zeros(tuple(map(int, like.shape)), like.dtype.numpy) for like in self.results]
        self.function.fill([*arrays, *results])
        return results
