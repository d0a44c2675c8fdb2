"""Losses."""

from mycena.nn.loss.base import *
from mycena.nn.loss.classes import *
from mycena.nn.loss.margins import *
from mycena.nn.loss.pointwise import *
