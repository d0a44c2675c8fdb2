"""Mixed precision, and the loss scaling that goes with it."""

from mycena import aliases as _aliases
from mycena.amp.precision import *
from mycena.amp.scalers import *
from mycena.ops.overflow import all_finite

_aliases.install()
