"""Layers, and the containers that networks are assembled from."""

from mycena.nn.layer.activations import *
from mycena.nn.layer.containers import *
from mycena.nn.layer.elementary import *
from mycena.nn.layer.norms import *
from mycena.nn.layer.spatial import *
