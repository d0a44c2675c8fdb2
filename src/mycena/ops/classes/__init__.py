"""Operators as classes, one module to a family. `ops` gathers their names."""

from mycena.ops.classes.base import Primitive
