"""Operators: each is defined once, with its gradient, and works eagerly and compiled."""

from mycena.ops.activations import *
from mycena.ops.classes import *
from mycena.ops.conversion import *
from mycena.ops.convolution import *
from mycena.ops.creation import *
from mycena.ops.elementwise import *
from mycena.ops.indexing import *
from mycena.ops.joining import *
from mycena.ops.linear import *
from mycena.ops.looping import *
from mycena.ops.normalization import *
from mycena.ops.pooling import *
from mycena.ops.probabilities import *
from mycena.ops.random import *
from mycena.ops.reductions import *
from mycena.ops.scattering import *
from mycena.ops.shapes import *
from mycena.ops.state import *
