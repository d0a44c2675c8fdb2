"""Descriptions of operators' inputs, outputs and dtypes, and the registry that holds them."""

from __future__ import annotations

import copy
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import DType

Registration = dict[str, Any]

_DTYPES = {
    "None": "", "BOOL": "bool", "BF16": "bfloat16", "C64": "complex64", "C128": "complex128",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
}  # fmt: skip
_FORMATS = {
    "None": "", "Default": "DefaultFormat", "5HD": "NC1HWC0", "FracZ": "FRACTAL_Z", "FracNZ": "FRACTAL_NZ",
    **{name: name for name in ("NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "DHWCN", "NDC1HWC0", "C1HWNCoC0")},
    "ChannelLast": "ChannelLast",
}  # fmt: skip


class DataType:
    """Pairs of a dtype and a format, such as `F32_Default`. `None` in either place allows any."""


for _short, _dtype in _DTYPES.items():
    for _suffix, _format in _FORMATS.items():
        setattr(DataType, f"{_short}_{_suffix}", (_dtype, _format))


class _RegOp:
    """Builds a description by chained calls."""

    def __init__(self, op_name: str, **fixed: str) -> None:
        if not isinstance(op_name, str) or not op_name.strip():
            raise self._refusal(ValueError, f"'op_name' must be a name, but got {op_name!r}.")
        self._info: Registration = {
            "op_name": op_name, "inputs": [], "outputs": [], "attr": [], "fusion_type": "",
            "dtype_format": [], **fixed,
        }  # fmt: skip

    def _refusal(self, kind: type[Exception], message: str) -> Exception:
        return bad_call(kind, type(self).__name__, message)

    def _given(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name, value in fields.items():
            expected = int if name == "index" else str
            if not isinstance(value, expected | None):
                raise self._refusal(TypeError, f"'{name}' must be {expected.__name__}, but got {value!r}.")
        return {name: value for name, value in fields.items() if value is not None}

    def _add(self, section: str, extra: dict[str, Any], **fields: Any) -> Self:
        self._info[section].append(self._given(fields) | extra)
        return self

    def fusion_type(self, fusion_type: str) -> Self:
        self._info.update(self._given({"fusion_type": fusion_type}))
        return self

    def dtype_format(self, *args: tuple[str, str]) -> Self:
        """Allow one combination: a `DataType` for each input, and then for each output."""
        count = len(self._info["inputs"]) + len(self._info["outputs"])
        if len(args) != count:
            raise self._refusal(ValueError, f"there are {count} inputs and outputs, but {len(args)} dtypes.")
        if not all(isinstance(pair, tuple) and list(map(type, pair)) == [str, str] for pair in args):
            raise self._refusal(ValueError, f"each dtype must be a member of DataType, but got {args!r}.")
        self._info["dtype_format"].append(args)
        return self

    def get_op_info(self) -> Registration:
        return copy.deepcopy(self._info)


class _AkgRegOp(_RegOp):
    processor: str

    def __init__(self, op_name: str) -> None:
        super().__init__(op_name, imply_type="AKG", processor=self.processor)

    def input(self, index: Any = None, name: Any = None, param_type: Any = None, **kwargs: Any) -> Self:
        return self._add("inputs", kwargs, index=index, name=name, paramType=param_type)

    def output(self, index: Any = None, name: Any = None, **kwargs: Any) -> Self:
        return self._add("outputs", kwargs, index=index, name=name)

    def attr(self, name: Any = None, param_type: Any = None, value_type: Any = None, **kwargs: Any) -> Self:
        return self._add("attr", kwargs, name=name, paramType=param_type, type=value_type)


class AkgGpuRegOp(_AkgRegOp):
    """Describes a generated kernel for GPUs."""

    processor = "CUDA"


class AkgAscendRegOp(_AkgRegOp):
    """Describes a generated kernel for Ascend processors."""

    processor = "AiCore"


class AkgCpuRegOp(_AkgRegOp):
    """Describes a generated kernel for CPUs."""

    processor = "CPU"


class CustomRegOp(_RegOp):
    """Describes a function that is given to `Custom`."""

    def __init__(self, op_name: str = "Custom") -> None:
        super().__init__(op_name)

    def input(self, index: Any = None, name: Any = None, param_type: Any = "required", **kwargs: Any) -> Self:
        return self._add("inputs", kwargs, index=index, name=name, paramType=param_type)

    def output(
        self, index: Any = None, name: Any = None, param_type: Any = "required", **kwargs: Any
    ) -> Self:
        return self._add("outputs", kwargs, index=index, name=name, paramType=param_type)

    def attr(
        self,
        name: Any = None,
        param_type: Any = None,
        value_type: Any = None,
        default_value: Any = None,
        **kwargs: Any,
    ) -> Self:
        fields = {"paramType": param_type, "type": value_type, "defaultValue": default_value}
        return self._add("attr", kwargs, name=name, **fields)

    def target(self, target: str | None = None) -> Self:
        """The device that the description is for: "CPU", "GPU" or "Ascend". Without one, it is for all."""
        self._info.update(self._given({"target": target}))
        return self


_registered: dict[tuple[str, str | None, str | None], Registration] = {}


def registrations(given: Any) -> list[Registration]:
    """Descriptions, from one or several, each a dict or its JSON."""
    if isinstance(given, list | tuple | None):
        return [info for each in given or () for info in registrations(each)]
    info = json.loads(given) if isinstance(given, str) else given
    if not isinstance(info, dict):
        message = f"a description must be a dict or its JSON, but got {type(info).__name__}."
        raise bad_call(TypeError, "reg_info", message)
    return [copy.deepcopy(info)]


def find_op(op_name: str, imply_type: str = "AKG", processor: str = "CPU") -> Registration | None:
    """What was registered for an operator, if anything was."""
    return _registered.get((op_name, imply_type, processor))


def op_info_register(op_info: Registration | str) -> Callable[[Any], Any]:
    """A decorator that registers a description. Of two with one name, type and processor, the first stays."""

    def register(function: Any) -> Any:
        kept = []
        for info in registrations(op_info):
            if not isinstance(info.get("op_name"), str):
                raise bad_call(ValueError, "op_info_register", "a description must have an 'op_name'.")
            key = info["op_name"], info.get("imply_type"), info.get("processor", info.get("target"))
            kept.append(_registered.setdefault(key, info))
            if kept[-1] is not info:
                message = "'{}' is already registered as {} for {}. The first registration stays."
                warnings.warn(message.format(*key), stacklevel=2)
        function.reg_info = [*getattr(function, "reg_info", ()), *kept]
        return function

    return register


def custom_info_register(*reg_info: Registration | str) -> Callable[[Any], Any]:
    """A decorator that attaches descriptions to a function, for `Custom` to use."""

    def attach(function: Any) -> Any:
        function.reg_info = registrations(reg_info)
        return function

    return attach


def check_dtypes(
    operator: str, infos: Sequence[Registration], arguments: Sequence[Any], results: Sequence[DType]
) -> None:
    """Refuse a call that no description allows. Those for other processors count if none is for the CPU."""
    local = [info for info in infos if info.get("processor", info.get("target")) in ("CPU", None)]
    rows = [[pair[0] for pair in row] for info in local or infos for row in info.get("dtype_format", ())]
    if not rows:
        return
    tensors = [x.dtype for x in arguments if isinstance(x, Tensor) and not x._data.type.weak]
    actual = [dtype.name for dtype in (*tensors, *results)]
    if not any(len(row) == len(actual) and all(x in ("", y) for x, y in zip(row, actual)) for row in rows):
        message = (
            f"the dtypes of the inputs and outputs are {actual}, but its registration lists only {rows}."
        )
        raise bad_call(TypeError, operator, message)
