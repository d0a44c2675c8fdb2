"""Elementwise arithmetic, comparisons and logic.

Operands broadcast as in NumPy, and any of them may be a Python number. A function whose result is not an
integer, such as `sqrt` or `div`, turns integers into float32. In gradient rules `g` is the result's gradient
and `out` the result.
"""

from mycena.ops.elementwise.arithmetic import *
from mycena.ops.elementwise.arithmetic import add_method, real_div
from mycena.ops.elementwise.bits import *
from mycena.ops.elementwise.choosing import *
from mycena.ops.elementwise.choosing import where_method
from mycena.ops.elementwise.comparisons import *
from mycena.ops.elementwise.complexes import *
from mycena.ops.elementwise.complexes import complex_, view_as_complex
from mycena.ops.elementwise.powers import *
from mycena.ops.elementwise.rounding import *
from mycena.ops.elementwise.rounding import round_method
from mycena.ops.elementwise.trigonometry import *
