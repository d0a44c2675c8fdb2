"""`mycena kernel`: compile, check and time one kernel from its description."""

import argparse
import sys
from collections.abc import Sequence

from mycena.debug import DescriptionError, decode
from mycena.debug.report import counted, duration, size
from mycena.debug.trial import MismatchError, try_alone

SUMMARY = "compile, check and time one kernel from its JSON description"


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="mycena kernel", description=f"{SUMMARY[0].upper()}{SUMMARY[1:]}.")
    parser.add_argument(
        "file", metavar="FILE.json", help="a description from Mycena, or an .info from MindSpore"
    )
    path = parser.parse_args(arguments).file
    try:
        graph = decode(path)
        trial = try_alone(graph)
    except DescriptionError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{path}: {error.strerror}.")
    except (MismatchError, MemoryError) as error:
        return _fail(f"{path}: {error}")
    except IndexError as error:
        return _fail(f"{path}: on random inputs: {error}")
    print(f"inputs    {', '.join(str(value.type) for value in graph.inputs) or 'none'}")
    print(f"outputs   {', '.join(str(value.type) for value in graph.outputs)}")
    print(f"compiled  {counted(trial.kernels, 'kernel')} in {duration(trial.compile_seconds)}")
    unfused = counted(trial.unfused_kernels, "unfused kernel")
    print(f"check     agrees with {unfused}, within {trial.difference:.3g}")
    print(f"time      {duration(trial.seconds)}, moving {size(trial.bytes)}")
    print(f"unfused   {duration(trial.unfused_seconds)}")
    return 0


def _fail(message: str) -> int:
    print(f"mycena kernel: {message.splitlines()[0]}", file=sys.stderr)
    return 1
