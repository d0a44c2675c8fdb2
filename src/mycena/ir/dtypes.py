"""Element types. Each is a singleton, so they compare by identity."""

from __future__ import annotations

from typing import Any, Literal

import ml_dtypes
import numpy as np

Kind = Literal["bool", "signed", "unsigned", "float", "complex", "string", "tape"]

_BY_NAME: dict[str, DType] = {}
_BY_NUMPY: dict[np.dtype[Any], DType] = {}


class DType:
    """The type of a tensor's elements, such as `float32`."""

    __slots__ = ("name", "title", "kind", "numpy", "itemsize", "bits", "is_float", "is_integer", "is_half")

    def __init__(self, title: str, kind: Kind, numpy_type: Any) -> None:
        self.name = title.lower()
        self.title = title
        self.kind = kind
        self.numpy: np.dtype[Any] = np.dtype(numpy_type)
        self.itemsize = self.numpy.itemsize
        self.bits = 8 * self.itemsize
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_half = self.is_float and self.bits == 16
        _BY_NAME[self.name] = _BY_NUMPY[self.numpy] = self

    def __str__(self) -> str:
        return self.title

    def __repr__(self) -> str:
        return f"mindspore.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    @property
    def has_gradient(self) -> bool:
        return self.is_float or self.kind == "tape"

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

    __slots__ = ("elements",)

    def __init__(self, elements: tuple[Any, ...]) -> None:
        self.name, self.title, self.kind = "tape", "Tape", "tape"
        self.numpy, self.itemsize, self.bits = np.dtype(np.int64), 8, 64
        self.is_float = self.is_integer = self.is_half = False
        self.elements = elements
        """The tensor types of each record."""


bool_ = DType("Bool", "bool", np.bool_)
int8 = DType("Int8", "signed", np.int8)
int16 = DType("Int16", "signed", np.int16)
int32 = DType("Int32", "signed", np.int32)
int64 = DType("Int64", "signed", np.int64)
uint8 = DType("UInt8", "unsigned", np.uint8)
uint16 = DType("UInt16", "unsigned", np.uint16)
uint32 = DType("UInt32", "unsigned", np.uint32)
uint64 = DType("UInt64", "unsigned", np.uint64)
float16 = DType("Float16", "float", np.float16)
bfloat16 = DType("BFloat16", "float", ml_dtypes.bfloat16)
float32 = DType("Float32", "float", np.float32)
float64 = DType("Float64", "float", np.float64)
complex64 = DType("Complex64", "complex", np.complex64)
complex128 = DType("Complex128", "complex", np.complex128)
string = DType("String", "string", np.str_)

_PYTHON_TYPES = {bool: bool_, int: int64, float: float64, complex: complex128, str: string}


def from_numpy(numpy_type: np.dtype[Any]) -> DType:
    found = _BY_NUMPY.get(numpy_type)
    if found is not None:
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


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is carried out in: float32 for the half precisions."""
    return float32 if dtype.is_half else dtype
