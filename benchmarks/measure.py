"""Times one case in one framework, and prints the figures as a line of JSON. `run.py` starts this."""

import importlib
import json
import resource
import statistics
import sys
import time
from typing import NamedTuple

import numpy as np
from cases import CASES

CHECKED_CALLS = 3
"""The results of the first calls are reported. In training the later ones depend on the updates."""
_CHECKED_ELEMENTS = 509
_FEWEST_LAPS = 5
_QUEUED_CALLS = 10


class Column(NamedTuple):
    package: str
    layer: str
    compile: bool


COLUMNS = {
    "mycena": Column("mycena", "mindspore_api", True),
    "mycena-eager": Column("mycena", "mindspore_api", False),
    "torch": Column("torch", "torch_api", False),
    "torch-compile": Column("torch", "torch_api", True),
    "jax": Column("jax", "jax_api", True),
    "mindspore": Column("mindspore", "mindspore_api", True),
    "mindspore-eager": Column("mindspore", "mindspore_api", False),
    "numpy": Column("numpy", "numpy_api", False),
}


def measure(column, case, seconds, device):
    layer = importlib.import_module(f"frameworks.{column.layer}")
    framework = layer.Framework(column.package, column.compile)
    wait = framework.use_gpu() if device == "gpu" else None
    work = case(framework)

    def queued_lap():
        """A GPU's results stay on it, and its calls overlap as they do in a training loop."""
        start = time.perf_counter()
        results = [work() for _ in range(_QUEUED_CALLS)]
        wait()
        del results  # Kept until now, since a queued operator runs only if its result is still wanted.
        return ((time.perf_counter() - start) / _QUEUED_CALLS,)

    def lap():
        start = time.perf_counter()
        result = framework.array(work())
        return time.perf_counter() - start, result

    first, results = zip(*(lap() for _ in range(CHECKED_CALLS)))
    positions = np.linspace(0, results[0].size - 1, min(results[0].size, _CHECKED_ELEMENTS)).astype(int)
    values = [result.flat[positions].tolist() for result in results]
    del results
    laps, deadline = [], time.perf_counter() + seconds
    while len(laps) < _FEWEST_LAPS or time.perf_counter() < deadline:
        laps.append((queued_lap if wait else lap)()[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"first": first[0], "median": statistics.median(laps), "peak": peak, "values": values}


if __name__ == "__main__":
    column_name, case_name, duration, device_name = sys.argv[1:]
    print(json.dumps(measure(COLUMNS[column_name], CASES[case_name], float(duration), device_name)))
