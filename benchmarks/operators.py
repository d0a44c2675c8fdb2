"""Times single operators eagerly, small and large, beside PyTorch if it is installed, as a Markdown table.

The exit status is 1 if any results disagree.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np
from operator_cases import FAMILIES
from run import KEEP_MEMORY

_FEWEST_LAPS = 5
_CHECKED_ELEMENTS = 101
_TOLERANCE = 1e-3
"""Relative to the largest value checked."""


def measure(package, case, size, seconds):
    """The median time of a call, and some of the numbers in its first result."""
    call = case.ours if package.__name__ == "mycena" else case.torch
    operands = list(map(package.tensor, case.operands(size)))
    call, operands = (call(package, size), operands) if case.layer else (call, [package, *operands])
    result = call(*operands)
    result = np.abs((result[0] if isinstance(result, tuple) else result).numpy()).ravel()
    values = result[:: len(result) // _CHECKED_ELEMENTS + 1].tolist()
    wait = package.runtime.synchronize if package.__name__ == "mycena" else lambda: None
    laps, deadline = [], time.perf_counter() + seconds
    while len(laps) < _FEWEST_LAPS or time.perf_counter() < deadline:
        start = time.perf_counter()
        # A queued operator runs only if its result is still wanted.
        result = call(*operands)
        wait()
        laps.append(time.perf_counter() - start)
        del result
    return statistics.median(laps), values


def measure_all(package_name, cases, seconds):
    package = importlib.import_module(package_name)
    if package_name == "torch":
        package.set_grad_enabled(False)
    return [[measure(package, case, size, seconds) for size in case.sizes] for _, _, case in cases]


def in_process_of_its_own(interpreter, package):
    """So that the two frameworks' threads never compete."""
    settings = os.environ | (KEEP_MEMORY if package == "torch" else {})
    command = [interpreter, __file__, *sys.argv[1:], "--measure", package]
    return json.loads(subprocess.check_output(command, env=settings).splitlines()[-1])


def agree(ours, theirs):
    return len(ours) == len(theirs) and np.allclose(ours, theirs, 0, _TOLERANCE * max(theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"families: {', '.join(FAMILIES)}")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a family or an operator, or its start")
    parser.add_argument("--python", metavar="PATH", help="another interpreter, which has PyTorch")
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent on each cell (default: 0.5)")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    starts = tuple(arguments.names) or ""
    cases = [
        (family, name, case)
        for family, members in FAMILIES.items()
        for name, case in members.items()
        if family.startswith(starts) or name.startswith(starts)
    ]
    if not cases:
        parser.error(f"no family or operator starts with {' or '.join(starts)}")
    if arguments.measure:
        print(json.dumps(measure_all(arguments.measure, cases, arguments.seconds)))
        return 0

    torch = arguments.python or (importlib.util.find_spec("torch") and sys.executable)
    ours = in_process_of_its_own(sys.executable, "mycena")
    theirs = in_process_of_its_own(torch, "torch") if torch else [None] * len(cases)
    columns = ["Family", "Operator", "Small, µs", "Large, ms"]
    columns += ["PyTorch small, µs", "PyTorch large, ms", "Large, over PyTorch"] if torch else []
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    status = 0
    for (family, name, case), own, peer in zip(cases, ours, theirs):
        cells = [family, name]
        for (small, _), (large, _) in filter(None, (own, peer)):
            cells += [f"{small * 1e6:.1f}", f"{large * 1e3:.2f}"]
        if peer:
            wrong = case.comparable and not all(agree(one[1], other[1]) for one, other in zip(own, peer))
            cells.append(f"{own[1][0] / peer[1][0]:.2f}" + " (results differ)" * wrong)
            status |= wrong
        print("|", " | ".join(cells), "|")
    return status


if __name__ == "__main__":
    sys.exit(main())
