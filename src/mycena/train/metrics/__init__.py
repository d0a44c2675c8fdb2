"""Metrics. They accumulate on the host, in 64 bits."""

from mycena.train.metrics import averages, base, classes, confusion, lookup, similarity, surfaces
from mycena.train.metrics.averages import *
from mycena.train.metrics.base import *
from mycena.train.metrics.classes import *
from mycena.train.metrics.confusion import *
from mycena.train.metrics.lookup import *
from mycena.train.metrics.similarity import *
from mycena.train.metrics.surfaces import *

__all__: list[str] = []
__all__ += averages.__all__
__all__ += base.__all__
__all__ += classes.__all__
__all__ += confusion.__all__
__all__ += lookup.__all__
__all__ += similarity.__all__
__all__ += surfaces.__all__
