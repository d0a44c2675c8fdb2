"""NumPy's functions, on tensors. Where NumPy would choose a 64-bit dtype, these choose one of 32 bits."""

import math as _math

from mycena import aliases as _aliases
from mycena.numpy import fft
from mycena.numpy.algebra import *
from mycena.numpy.calculus import *
from mycena.numpy.conversion import *
from mycena.numpy.creation import *
from mycena.numpy.dtypes import *
from mycena.numpy.elementwise import *
from mycena.numpy.histograms import *
from mycena.numpy.padding import *
from mycena.numpy.reductions import *
from mycena.numpy.selection import *
from mycena.numpy.shapes import *

inf, nan, pi = _math.inf, _math.nan, _math.pi
PINF, NINF = inf, -inf

_aliases.install()
