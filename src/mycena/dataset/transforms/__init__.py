"""Transforms for any kind of data."""

from mycena.dataset.transforms.base import not_random
from mycena.dataset.transforms.general import *
