"""Optimisers."""

from mycena.nn.optim.adaptive import *
from mycena.nn.optim.base import *
from mycena.nn.optim.descent import *
from mycena.nn.optim.rates import *
from mycena.nn.optim.schedules import *
