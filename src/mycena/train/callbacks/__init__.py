"""Callbacks: what `Model` does between steps."""

from mycena.train.callbacks.base import *
from mycena.train.callbacks.monitors import *
from mycena.train.callbacks.saving import *
from mycena.train.callbacks.steering import *
