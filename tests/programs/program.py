"""A generated program: source text and a description of its inputs."""

import itertools
import linecache
import sys
import types
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from programs import arrays, reference

REFERENCE_GLOBALS = {
    "ops": reference,
    "ms": types.SimpleNamespace(bool_="bool", **{name: name for name in arrays.FLOATS + arrays.INTEGERS}),
}
_MOST_LINES = 1500
_numbers = itertools.count()


def spelled(dtype):
    return "ms.bool_" if dtype == "bool" else f"ms.{dtype}"


@dataclass(frozen=True)
class Input:
    shape: tuple
    dtype: str
    view: str = ""
    """Source text that makes the argument from the tensor, as in `[::2]`."""
    bounds: tuple = (-9, 10)
    """The range of an integer's values."""
    is_parameter: bool = False
    """A Parameter is a global of the program, not an argument."""

    def draw(self, random):
        if self.dtype in arrays.FLOATS:
            values = random.standard_normal(self.shape)
        else:
            values = random.integers(*((0, 2) if self.dtype == "bool" else self.bounds), self.shape)
        return arrays.stored(np.asarray(values), self.dtype)

    def argument(self, tensor):
        return eval("tensor" + self.view, {"tensor": tensor})

    def source(self):
        if self.dtype in arrays.FLOATS:
            values = f"np.random.standard_normal({self.shape})"
        else:
            values = f"np.random.randint(*{(0, 2) if self.dtype == 'bool' else self.bounds}, {self.shape})"
        tensor = f"ms.Tensor({values}, {spelled(self.dtype)})"
        return f"ms.Parameter({tensor})" if self.is_parameter else tensor + self.view


@dataclass(frozen=True)
class Program:
    seed: int
    body: str
    """The statements of the function, which returns tensors in any nest of tuples, lists and dicts."""
    inputs: dict = field(default_factory=dict)
    order: int = 0
    """How many times it is differentiated."""
    by_parameters: bool = False
    """Whether the Parameters are differentiated by, as well as the arguments."""
    jit_inside: bool = False
    """Whether to take `grad(jit(f))` and not `jit(grad(f))`."""
    may_be_refused: bool = False
    """Whether `jit` may raise `CaptureError`, and so leave the function to run eagerly."""
    forced_tiles: bool = False
    instructions: str = ""
    """An older instruction set to compile for."""

    @property
    def arguments(self):
        return [name for name, input in self.inputs.items() if not input.is_parameter]

    @property
    def source(self):
        lines = "".join(f"    {line}\n" for line in self.body.splitlines())
        return f"def f({', '.join(self.arguments)}):\n{lines}"

    def function(self, namespace):
        """The function with these globals. Its source can be found, as `jit` needs."""
        source, file = self.source, f"program_{self.seed}_{next(_numbers)}.py"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        namespace = {"__name__": "program", **namespace}
        exec(compile(source, file, "exec"), namespace)
        return namespace["f"]

    def __str__(self):
        settings = {
            name: getattr(self, name)
            for name in ("order", "by_parameters", "jit_inside", "forced_tiles", "instructions")
        }
        heading = ", ".join(f"{name}={value}" for name, value in settings.items() if value)
        inputs = "".join(f"{name} = {input.source()}\n" for name, input in self.inputs.items())
        return f"# seed {self.seed} {heading}\n{inputs}{self.source}"


@contextmanager
def limited_steps():
    """Stops a program that runs for long, since shrinking can remove what ended a loop."""
    steps = itertools.count()

    def trace(frame, event, argument):
        if frame.f_globals.get("__name__") != "program":
            return None
        arrays.require(next(steps) < _MOST_LINES)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)
