"""Reductions.

An axis argument is an int or a sequence of them; None and `()` both mean every axis. The functions whose
names end in `_method` are for `Tensor`, whose signatures differ from those in `ops`.
"""

from mycena.ops.reductions.axes import Axis
from mycena.ops.reductions.extremes import *
from mycena.ops.reductions.extremes import argmax_method, argmin_method, max_method, min_method
from mycena.ops.reductions.norms import *
from mycena.ops.reductions.spread import *
from mycena.ops.reductions.spread import std_method, var_method
from mycena.ops.reductions.sums import *
from mycena.ops.reductions.sums import all_method, any_method, mean_method, prod_method, sum_method
