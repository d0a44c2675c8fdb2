"""The global seed."""

import numpy as np

from mycena.common import modes
from mycena.ops.random import checked_seed, streams

__all__ = ["get_seed", "set_seed"]


def set_seed(seed: int) -> None:
    """Make random operators, initialisers and NumPy's global generator repeatable from here on.

    Functions that are already compiled follow the new seed too.
    """
    seed = checked_seed("set_seed", seed)
    modes.refuse_in_capture("set_seed changes NumPy's generator, which a graph cannot do.")
    np.random.seed(seed)
    streams.restart(seed)


def get_seed() -> int | None:
    """The seed last given to `set_seed`, or None."""
    modes.refuse_in_capture("get_seed reads a setting that a graph would freeze.")
    return streams.seed
