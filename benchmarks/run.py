"""Times Mycena beside the other frameworks that are installed, and prints a Markdown table.

Every cell is measured in a fresh process with an empty code cache. The exit status is 1 if Mycena fails or
any results disagree.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES, FUNCTIONS, LARGE, NETWORKS
from measure import COLUMNS

OURS = [name for name, column in COLUMNS.items() if column.package == "mycena"]
PEERS = [name for name in COLUMNS if name not in OURS]
TOLERANCE = 1e-4
"""Relative to the largest value checked."""

_CACHE_SETTINGS = ("XDG_CACHE_HOME", "MS_COMPILER_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR")
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
"""The peers are much quicker when the C library does not hand large blocks back to the system."""
_MEASURE = Path(__file__).resolve().with_name("measure.py")
_VERSIONS = """
import importlib.metadata, importlib.util, json, sys
names = filter(importlib.util.find_spec, sys.argv[1:])
print(json.dumps({name: importlib.metadata.version(name) for name in names}))
"""


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"cases: {', '.join(CASES)}")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="a name or its start (default: all)")
    parser.add_argument(
        "--python",
        action="append",
        type=lambda name: os.path.abspath(shutil.which(name) or name),
        default=[],
        metavar="PATH",
        help="another interpreter to look for frameworks in; may be repeated",
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS,
        metavar="PEER",
        help=f"any of {', '.join(PEERS)} (default: those installed, without torch-compile)",
    )
    parser.add_argument(
        "--compile", action="store_true", help="add torch-compile, which needs a C++ compiler"
    )
    parser.add_argument(
        "--device",
        choices=("cpu", "gpu"),
        default="cpu",
        help="with gpu, the peers are torch and torch-compile, and the default cases are the large ones",
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="time spent on each cell (default: 1.5)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds before a cell is given up")
    arguments = parser.parse_args()

    for start in arguments.cases:
        if not any(name.startswith(start) for name in CASES):
            parser.error(f"no case starts with '{start}'; the cases are {', '.join(CASES)}")
    on_gpu = arguments.device == "gpu"
    usual_cases = list(LARGE if on_gpu else FUNCTIONS | NETWORKS)
    arguments.cases = [name for name in CASES if name.startswith(tuple(arguments.cases))] or usual_cases
    try:
        arguments.installed = find_packages([sys.executable, *arguments.python])
    except (OSError, subprocess.CalledProcessError) as error:
        parser.error(f"cannot run an interpreter: {error}")
    usual = [
        name for name in PEERS if name != "torch-compile" and COLUMNS[name].package in arguments.installed
    ]
    if on_gpu:
        usual = [
            name for name in PEERS if COLUMNS[name].package == "torch" and "torch" in arguments.installed
        ]
        if any(COLUMNS[name].package != "torch" for name in arguments.peers or ()):
            parser.error("on a GPU the peers are torch and torch-compile")
    wanted = OURS + (usual if arguments.peers is None else arguments.peers)
    wanted += ["torch-compile"] if arguments.compile else []
    arguments.columns = [name for name in COLUMNS if name in wanted]
    for name in arguments.columns:
        if COLUMNS[name].package not in arguments.installed:
            parser.error(f"{COLUMNS[name].package} is not installed; name its interpreter with --python")
    return arguments


def find_packages(interpreters):
    """For each framework, the first interpreter that has it, and its version there."""
    packages = dict.fromkeys(column.package for column in COLUMNS.values())
    found = {}
    for interpreter in interpreters:
        versions = json.loads(subprocess.check_output([interpreter, "-c", _VERSIONS, *packages]))
        for package, version in versions.items():
            found.setdefault(package, (interpreter, version))
    return found


def run_cell(column, case, arguments):
    """The figures from `measure.py`, or None after saying what went wrong."""
    interpreter = arguments.installed[COLUMNS[column].package][0]
    command = [interpreter, str(_MEASURE), column, case, str(arguments.seconds), arguments.device]
    try:
        # MindSpore leaves files in the working directory.
        with tempfile.TemporaryDirectory() as folder:
            settings = os.environ | dict.fromkeys(_CACHE_SETTINGS, folder)
            settings |= {} if column in OURS else KEEP_MEMORY
            child = subprocess.run(
                command, cwd=folder, env=settings, capture_output=True, timeout=arguments.timeout, check=True
            )
    except subprocess.SubprocessError as error:
        output = (error.stderr or b"").decode(errors="replace")
        print(f"{case} in {column}: {error}\n{output[-2000:]}", file=sys.stderr)
        return None
    return json.loads(child.stdout.splitlines()[-1])


def disagreeing(cells):
    """The columns whose results are not those of the median column, element by element."""
    values = {name: np.array(cell["values"]) for name, cell in cells.items()}
    usual = np.median(list(values.values()), axis=0)
    allowed = TOLERANCE * np.abs(usual).max()
    return [name for name, own in values.items() if not np.abs(own - usual).max() <= allowed]


def speedups(cells):
    """For each of Mycena's columns, the best peer's time over its own."""
    peers = [cell["median"] for name, cell in cells.items() if cell and name in PEERS]
    return {name: min(peers) / cells[name]["median"] for name in OURS if peers and cells[name]}


def table_row(case, columns, cells):
    """The row's entries, and whether all is well with it."""
    measured, gains = {name: cell for name, cell in cells.items() if cell}, speedups(cells)

    def timing(name):
        if name not in measured:
            return "failed" if name in cells else "-"
        return f"{cells[name]['median'] * 1e3:.3g} ({cells[name]['first']:.2f}, {cells[name]['peak']:.0f})"

    entries = [
        case,
        *map(timing, columns),
        *(f"{gains[name]:.2f}" if name in gains else "-" for name in OURS),
    ]
    if len(measured) < 2:
        return [*entries, "unchecked"], False
    odd = disagreeing(measured)
    verdict = f"differ: {', '.join(odd)}" if odd else "agree"
    return [*entries, verdict], not odd and all(name in measured for name in OURS)


def print_row(entries):
    print(f"| {' | '.join(entries)} |", flush=True)


def main():
    arguments = parse_arguments()
    columns = arguments.columns
    packages = dict.fromkeys(COLUMNS[name].package for name in columns)
    print(", ".join(f"{package} {arguments.installed[package][1]}" for package in packages) + ".")
    print("Median milliseconds a call (seconds for the first call, peak megabytes).\n")
    print_row(["case", *columns, *(f"best peer / {name}" for name in OURS), "results"])
    print_row(["---", *["---:"] * (len(columns) + len(OURS)), "---"])
    status, gains = 0, []
    for case in arguments.cases:
        able = [name for name in columns if name != "numpy" or case in FUNCTIONS]
        cells = {name: run_cell(name, case, arguments) for name in able}
        entries, sound = table_row(case, columns, cells)
        gains.append(speedups(cells))
        print_row(entries)
        status |= not sound
    for name in OURS:
        if ratios := [row[name] for row in gains if name in row]:
            print(f"\n{name}: {statistics.geometric_mean(ratios):.2f} times the best peer in geometric mean.")
    return status


if __name__ == "__main__":
    sys.exit(main())
