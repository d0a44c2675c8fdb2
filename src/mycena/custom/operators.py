"""`ops.Custom`: an operator made of a user's function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from mycena.autodiff.interventions import _with_bprop
from mycena.common import modes
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.common.trees import leaves
from mycena.custom.foreign import NativeCall, NativeFunction, PythonCall
from mycena.custom.kernels import Kernel
from mycena.custom.registry import check_dtypes, registrations
from mycena.ir.dtypes import DType, as_dtype
from mycena.ir.graph import TensorType
from mycena.ops import core
from mycena.ops.classes import Primitive
from mycena.ops.control import as_tuple


def _no_gradient(*arguments: Any) -> None:
    raise bad_call(RuntimeError, "Custom", "a gradient is needed, but no 'bprop' was given.")


def _is_number(argument: Any) -> bool:
    return not isinstance(argument, Tensor) or argument._data.type.weak


class Custom(Primitive):
    """An operator that `func` computes.

    With `func_type` "pyfunc" that is a function of NumPy arrays, with "hybrid" an `@ops.kernel`, and with
    "aot" a native function named as "file.so:Name". `out_shape` and `out_dtype` are values, or functions of
    the inputs' shapes and dtypes; a kernel needs neither. `bprop(*inputs, out, dout)` gives the gradients.
    """

    def __init__(
        self,
        func: Any,
        out_shape: Any = None,
        out_dtype: Any = None,
        func_type: str = "pyfunc",
        bprop: Callable[..., Any] | None = None,
        reg_info: Any = None,
    ) -> None:
        self._configure(func_type=func_type)
        if func_type not in ("pyfunc", "hybrid", "aot"):
            raise self._refusal(
                f"'func_type' cannot be {func_type!r}. Use 'hybrid' for loops under @ops.kernel, "
                "'aot' for a compiled library, or 'pyfunc' for a function of NumPy arrays."
            )
        if not (isinstance(func, str) if func_type == "aot" else callable(func)):
            wanted = "a string" if func_type == "aot" else "a function"
            raise bad_call(TypeError, "Custom", f"with {func_type!r}, 'func' must be {wanted}, not {func!r}.")
        if bprop is not None and not callable(bprop):
            raise bad_call(TypeError, "Custom", f"'bprop' must be a function, but got {bprop!r}.")
        self.reg_info = registrations(reg_info or getattr(func, "reg_info", None))
        if func_type == "aot":
            func = NativeFunction(func)
        elif func_type == "hybrid" and not isinstance(func, Kernel):
            func = Kernel(func)
        if not isinstance(func, Kernel) and (out_shape is None or out_dtype is None):
            raise bad_call(
                TypeError, "Custom", f"with {func_type!r}, 'out_shape' and 'out_dtype' are needed."
            )
        self.func, self.out_shape, self.out_dtype, self.bprop = func, out_shape, out_dtype, bprop

    def __call__(self, *arguments: Any) -> Any:
        is_kernel, mode = isinstance(self.func, Kernel), modes.state.mode
        compute = self._compiled if is_kernel else self._on_host
        bprop = self.bprop or (None if is_kernel else _no_gradient)
        if bprop is None or not (mode.tapes or mode.tracer):
            return compute(*arguments)
        return _with_bprop(SimpleNamespace(bprop=bprop), compute, *arguments)

    def _compiled(self, *arguments: Any) -> Any:
        result = self.func(*arguments)
        shapes, dtypes = [x.shape for x in as_tuple(result)], [x.dtype for x in as_tuple(result)]
        if self.out_shape is not None and (declared := self._shapes(arguments)) != shapes:
            raise self._refusal(f"'out_shape' declares {declared}, but the kernel gives {shapes}.")
        if self.out_dtype is not None and self._dtypes(arguments) != dtypes:
            raise self._refusal(
                f"'out_dtype' declares {self._dtypes(arguments)}, but the kernel gives {dtypes}."
            )
        check_dtypes("Custom", self.reg_info, arguments, dtypes)
        return result

    def _on_host(self, *arguments: Any) -> Any:
        is_native = isinstance(self.func, NativeFunction)
        for each in arguments:
            if _is_number(each) if is_native else not isinstance(each, Tensor | int | float):
                wanted = "a Tensor" if is_native else "a Tensor or a number"
                raise bad_call(
                    TypeError, "Custom", f"each input must be {wanted}, not {type(each).__name__}."
                )
        shapes, dtypes = self._shapes(arguments), self._dtypes(arguments)
        if len(shapes) != len(dtypes):
            raise self._refusal(f"there are {len(shapes)} output shapes, but {len(dtypes)} dtypes.")
        check_dtypes("Custom", self.reg_info, arguments, dtypes)
        results = tuple(map(TensorType, dtypes, shapes))
        numbers = tuple(map(_is_number, arguments))
        call = NativeCall(self.func, results) if is_native else PythonCall(self.func, numbers, results)
        return core.host_call(*arguments, function=call, results=results)

    def _shapes(self, arguments: Sequence[Any]) -> list[tuple[int, ...]]:
        given = self.out_shape
        if callable(given):
            given = modes.call_user(given, *([] if _is_number(x) else list(x.shape) for x in arguments))
        if not isinstance(given, tuple | list):
            raise bad_call(TypeError, "Custom", f"'out_shape' must be a tuple or a list, but got {given!r}.")
        several = given if given and isinstance(given[0], tuple | list) else [given]
        shapes = [tuple(map(operator.index, shape)) for shape in several]
        if any(extent < 0 for shape in shapes for extent in shape):
            raise self._refusal(f"'out_shape' must be known in full, but got {given!r}.")
        return shapes

    def _dtypes(self, arguments: Sequence[Any]) -> list[DType]:
        given = self.out_dtype
        if callable(given) and not isinstance(given, type):
            dtypes = (x.dtype if isinstance(x, Tensor) else as_dtype(type(x)) for x in arguments)
            given = modes.call_user(given, *dtypes)
        return list(map(as_dtype, given if isinstance(given, tuple | list) else [given]))


class PyFunc(Custom):
    """`Custom` for a function of NumPy arrays, under an older signature. It runs at every call.

    The inputs' dtypes and shapes are taken from the tensors given, so `in_types` and `in_shapes` are hints.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        in_types: Sequence[DType],
        in_shapes: Sequence[Sequence[int]],
        out_types: Sequence[DType],
        out_shapes: Sequence[Sequence[int]],
        stateful: bool = True,
    ) -> None:
        super().__init__(fn, list(out_shapes), list(out_types))

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        return as_tuple(super().__call__(*leaves(arguments)))
