"""Element types. Each is a singleton, so they compare by identity."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "signed", "unsigned", "float", "complex", "string", "tape"]


def _ml_dtypes() -> Any:
    """Importing it takes longer than all the rest of the package, so that waits until bfloat16 is used."""
    return importlib.import_module("ml_dtypes")


class DType:
    """The type of a tensor's elements, such as `float32`."""

    def __init__(self, title: str, kind: Kind, bits: int) -> None:
        self.name = title.lower()
        self.title = title
        self.kind = kind
        self.bits = bits
        self.itemsize = bits // 8
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_complex = kind == "complex"
        self.is_half = self.is_float and bits == 16

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is bfloat16:
            return np.dtype(_ml_dtypes().bfloat16)
        return np.dtype({"string": "str", "tape": "int64"}.get(self.name, self.name))

    @property
    def part(self) -> DType:
        """The type of a complex number's two parts. Any other type is its own."""
        return _BY_NAME[f"float{self.bits // 2}"] if self.is_complex else self

    @property
    def float_info(self) -> Any:
        """NumPy's `finfo`, for any float."""
        return (_ml_dtypes() if self is bfloat16 else np).finfo(self.numpy)

    def __str__(self) -> str:
        return self.title

    def __repr__(self) -> str:
        return f"mindspore.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    @property
    def has_gradient(self) -> bool:
        return self.is_float or self.is_complex or self.kind == "tape"

    @property
    def limits(self) -> tuple[float, float]:
        """The least and greatest value, which for floats are the infinities."""
        if self.is_integer:
            return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)
        return (False, True) if self.kind == "bool" else (-np.inf, np.inf)

    def round(self, number: Any) -> Any:
        """The Python number that `number` becomes when stored as this type. Integers wrap."""
        if self.kind == "tape":
            return 0
        if self.is_integer:
            least = self.limits[0]
            return (int(number) - least) % (1 << self.bits) + least
        with np.errstate(over="ignore"):
            stored = self.numpy.type(float(number) if self.is_float else number)
        return float(stored) if self.is_float else stored.item()


class TapeType(DType):
    """The type of an immutable stack, on which a loop leaves its values for its gradient.

    A tape is a scalar: the address of its last record, or zero when empty. It lives only during one call.
    """

    def __init__(self, elements: tuple[Any, ...]) -> None:
        super().__init__("Tape", "tape", 64)
        self.elements = elements
        """The tensor types of each record."""


bool_ = DType("Bool", "bool", 8)
int8 = DType("Int8", "signed", 8)
int16 = DType("Int16", "signed", 16)
int32 = DType("Int32", "signed", 32)
int64 = DType("Int64", "signed", 64)
uint8 = DType("UInt8", "unsigned", 8)
uint16 = DType("UInt16", "unsigned", 16)
uint32 = DType("UInt32", "unsigned", 32)
uint64 = DType("UInt64", "unsigned", 64)
float16 = DType("Float16", "float", 16)
bfloat16 = DType("BFloat16", "float", 16)
float32 = DType("Float32", "float", 32)
float64 = DType("Float64", "float", 64)
complex64 = DType("Complex64", "complex", 64)
complex128 = DType("Complex128", "complex", 128)
string = DType("String", "string", 0)

_BY_NAME = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}
_PYTHON_TYPES = {bool: bool_, int: int64, float: float64, complex: complex128, str: string}


@functools.lru_cache(maxsize=256)
def from_numpy(numpy_type: np.dtype[Any]) -> DType:
    found = _BY_NAME.get(numpy_type.name)
    if found is not None and found.numpy == numpy_type:
        return found
    if numpy_type.kind == "U":
        return string
    raise TypeError(f"A tensor cannot hold elements of NumPy type '{numpy_type}'.")


def as_dtype(spelling: Any) -> DType:
    """The type meant by a dtype, its name, a Python type or a NumPy type."""
    if isinstance(spelling, DType):
        return spelling
    if isinstance(spelling, str) and spelling.lower() in _BY_NAME:
        return _BY_NAME[spelling.lower()]
    if isinstance(spelling, type) and spelling in _PYTHON_TYPES:
        return _PYTHON_TYPES[spelling]
    if isinstance(spelling, np.dtype) or (isinstance(spelling, type) and issubclass(spelling, np.generic)):
        return from_numpy(np.dtype(spelling))
    raise TypeError(f"Expected a dtype such as mindspore.float32, but got {spelling!r}.")


def integer(bits: int, *, signed: bool) -> DType:
    return _BY_NAME[f"int{bits}" if signed else f"uint{bits}"]


def complex_of(dtype: DType) -> DType:
    """The narrowest complex type that holds a float or complex type. For any other it is complex64."""
    return complex128 if dtype.part is float64 else complex64


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is carried out in: float32 for the half precisions."""
    return float32 if dtype.is_half else dtype
