"""The classes that describe, convert and make tensors."""

from __future__ import annotations

from mycena.ops import conversion, creation
from mycena.ops.classes.base import Primitive

__all__ = [
    "Cast", "DType", "Depend", "Eye", "Fill", "Identity", "Ones", "OnesLike", "Print", "Range", "Rank",
    "ScalarToTensor", "Shape", "Size", "StopGradient", "TupleToArray", "Zeros", "ZerosLike",
]  # fmt: skip


class Cast(Primitive):
    __call__ = staticmethod(conversion.cast)


class Depend(Primitive):
    __call__ = staticmethod(conversion.depend)


class Print(Primitive):
    __call__ = staticmethod(conversion.print_)


class DType(Primitive):
    __call__ = staticmethod(conversion.dtype)


class Identity(Primitive):
    __call__ = staticmethod(conversion.identity)


class Rank(Primitive):
    __call__ = staticmethod(conversion.rank)


class ScalarToTensor(Primitive):
    __call__ = staticmethod(conversion.scalar_to_tensor)


class Shape(Primitive):
    __call__ = staticmethod(conversion.shape)


class Size(Primitive):
    __call__ = staticmethod(conversion.size)


class StopGradient(Primitive):
    __call__ = staticmethod(conversion.stop_gradient)


class TupleToArray(Primitive):
    __call__ = staticmethod(conversion.tuple_to_array)


class Eye(Primitive):
    __call__ = staticmethod(creation.eye)


class Fill(Primitive):
    __call__ = staticmethod(creation.fill)


class Ones(Primitive):
    __call__ = staticmethod(creation.ones)


class OnesLike(Primitive):
    __call__ = staticmethod(creation.ones_like)


class Range(Primitive):
    __call__ = staticmethod(creation.arange)


class Zeros(Primitive):
    __call__ = staticmethod(creation.zeros)


class ZerosLike(Primitive):
    __call__ = staticmethod(creation.zeros_like)
