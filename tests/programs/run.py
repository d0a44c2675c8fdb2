"""Checks random programs, and prints each failure shrunk: `python tests/programs/run.py 0 5000`."""

import argparse
import collections
import faulthandler
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from programs.compare import Difference, cases_of, compare
from programs.generate import generate
from programs.shrink import shrink

_SECONDS_TO_HANG = 1200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to run")
    parser.add_argument("--shrink", type=int, default=3, help="how many failures of each kind to shrink")
    parser.add_argument("--step", type=int, default=1, help="2 keeps to even (straight-line) or odd seeds")
    options = parser.parse_args()
    faulthandler.enable()
    failures, skipped = collections.defaultdict(list), 0
    for seed in range(options.first, options.first + options.count * options.step, options.step):
        # After a crash or a hang in generated code, this is the last thing shown.
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(_SECONDS_TO_HANG, exit=True)
        program = generate(seed)
        if not (cases := cases_of(program)):
            skipped += 1
            continue
        try:
            compare(program, cases)
        except Difference as difference:
            failures[difference.kind].append(seed)
            if len(failures[difference.kind]) <= options.shrink:
                print(*shrink(program, difference), "", sep="\n", flush=True)
    for kind, seeds in failures.items():
        print(f"{len(seeds)} x {kind}: seeds", *seeds[:10])
    failed = sum(map(len, failures.values()))
    clean = options.count - skipped - failed
    print(f"{clean} agreed, {failed} failed, {skipped} had no input with a definite answer")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
